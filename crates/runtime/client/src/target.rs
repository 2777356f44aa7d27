//! Whom a request goes to, and what for.

use std::fmt;

use http::Method;

use crate::{Client, Error, ErrorKind, Path, measure::Meter, status::Status};

/// Names a request in its errors.
pub(crate) struct Target {
    pub(crate) client: Client,
    pub(crate) method: Method,
    pub(crate) path: Path,
    pub(crate) secret: Option<Box<str>>,
}

impl Target {
    pub(crate) fn meter(&self) -> &Meter {
        self.client.transport().meters.of(&self.method)
    }

    pub(crate) fn error(&self, kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error::new(kind, self, self.conceal(format!("{cause:#}")))
    }

    pub(crate) fn refused(&self, status: Status) -> Error {
        let message = if self.writes_a_secret() { without_admissions_words(status.message) } else { status.message };
        Error::refused(self, &self.path, Status { message: self.conceal(message), ..status })
    }

    /// Webhooks and policies are shown the Secret, and may quote it in a refusal or a warning.
    pub(crate) fn writes_a_secret(&self) -> bool {
        let rest = self.path.as_str().strip_prefix("/api/v1/namespaces/");
        !self.method.is_safe() && rest.is_some_and(|rest| rest.split('/').nth(1) == Some("secrets"))
    }

    fn conceal(&self, message: String) -> String {
        match &self.secret {
            Some(secret) => message.replace(&**secret, "[secret]"),
            None => message,
        }
    }
}

/// Keeps the server's own words, which name the webhook or the policy.
fn without_admissions_words(message: String) -> String {
    let introductions = ["denied the request", "denied request", "failed calling webhook"];
    let start = introductions.iter().filter_map(|words| message.find(words)).min();
    match start.and_then(|start| Some(start + message[start..].find(':')?)) {
        Some(end) => format!("{}: [withheld, as it may quote the Secret]", &message[..end]),
        None => message,
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.client.server(), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_words_of_a_webhook_or_a_policy_are_withheld() {
        for own in [
            r#"admission webhook "a.test" denied the request"#,
            r#"secrets "s" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request"#,
            r#"Internal error occurred: failed calling webhook "a.test""#,
        ] {
            let shown = without_admissions_words(format!("{own}: hunter2 denied the request: again"));
            assert_eq!(shown, format!("{own}: [withheld, as it may quote the Secret]"));
        }
        let forbidden = r#"secrets "s" is forbidden: User "u" cannot update resource "secrets""#;
        assert_eq!(without_admissions_words(forbidden.into()), forbidden);
    }
}
