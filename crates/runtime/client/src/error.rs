//! The one error type, and what each kind proves.

use std::{fmt, sync::Arc, time::Duration};

use crate::{Path, status::Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// A 404 that names the object asked for. No other kind proves absence.
    NotFound,
    /// Any other 404: the resource or version is not served, or a create's namespace is missing.
    UnknownPath,
    /// 409: a precondition or resourceVersion did not hold.
    Conflict,
    /// 409 from a create.
    AlreadyExists,
    /// 401: the credentials were refused.
    Unauthorized,
    /// 403. The server's message names the user, verb and resource.
    Forbidden,
    /// 410, or a resourceVersion that the server has not reached: list again.
    Expired,
    /// 415, as for a strategic merge patch on a custom resource.
    UnsupportedMediaType,
    /// 400 or 422: the same request will fail again.
    Invalid,
    /// 429, even after retries.
    Throttled,
    /// 5xx. Unless admission refused it, a write may or may not have happened.
    Server,
    /// Any other status.
    Other,
    /// The name cannot appear in a path, so no such object can exist. Nothing was sent.
    InvalidName,
    /// No connection or no credentials. Nothing was sent.
    Unreachable,
    /// A write under `--shadow`. Nothing was sent.
    Shadow,
    /// A write without a current Lease. Nothing was sent.
    NotLeading,
    /// The request timed out or its connection broke. A write may or may not have happened.
    NoAnswer,
    /// The server reported success, but its reply could not be read.
    Undecodable,
}

/// A failed request. It displays as the method, the address and the cause, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    request: String,
    message: String,
    code: Option<u16>,
    retry_after: Option<Duration>,
    continue_token: Option<String>,
    /// The reasons of the status's causes.
    causes: Vec<String>,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The HTTP status, if the server refused the request.
    pub fn code(&self) -> Option<u16> {
        self.0.code
    }

    /// The cause alone: for a refusal, the server's own words. Suits conditions and events.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How long the server asked us to wait.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// What the server offers in place of an expired continue token: the rest of the list, at a newer version.
    pub fn continue_token(&self) -> Option<&str> {
        self.0.continue_token.as_deref()
    }

    /// Whether the server said that this very object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.kind() == ErrorKind::NotFound
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.0.causes.iter().any(|cause| cause == "NamespaceTerminating")
    }

    pub fn is_conflict(&self) -> bool {
        self.kind() == ErrorKind::Conflict
    }

    /// Whether a write that failed this way may have taken effect all the same, or may yet.
    pub fn may_have_happened(&self) -> bool {
        match self.kind() {
            ErrorKind::Server => !self.is_from_admission(),
            kind => matches!(kind, ErrorKind::NoAnswer | ErrorKind::Undecodable),
        }
    }

    /// Admission comes before storage. Only the wording tells its 5xx from that of a write that etcd may have taken.
    pub(crate) fn is_from_admission(&self) -> bool {
        let cause = self.message().trim_start_matches("Internal error occurred: ");
        cause.starts_with("failed calling webhook \"") || cause.starts_with("admission webhook \"")
    }

    /// Whether the same request may well succeed later: the server was busy, broken or away.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind(), Throttled | Server | Unreachable | NoAnswer | Unauthorized | NotLeading)
    }

    pub(crate) fn new(kind: ErrorKind, request: &dyn fmt::Display, cause: impl fmt::Display) -> Self {
        let (request, message) = (request.to_string(), format!("{cause:#}"));
        Self(Arc::new(Details {
            kind,
            request,
            message,
            code: None,
            retry_after: None,
            continue_token: None,
            causes: Vec::new(),
        }))
    }

    pub(crate) fn refused(request: &dyn fmt::Display, path: &Path, status: Status) -> Self {
        let details = status.details.unwrap_or_default();
        let kind = match status.code {
            _ if details.causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge") => ErrorKind::Expired,
            400 | 422 => ErrorKind::Invalid,
            401 => ErrorKind::Unauthorized,
            403 => ErrorKind::Forbidden,
            404 if status.reason == "NotFound" && path.names(&details.name) => ErrorKind::NotFound,
            404 => ErrorKind::UnknownPath,
            409 if status.reason == "AlreadyExists" => ErrorKind::AlreadyExists,
            409 => ErrorKind::Conflict,
            410 => ErrorKind::Expired,
            415 => ErrorKind::UnsupportedMediaType,
            429 => ErrorKind::Throttled,
            500.. => ErrorKind::Server,
            _ => ErrorKind::Other,
        };
        Self(Arc::new(Details {
            kind,
            request: request.to_string(),
            message: status.message,
            continue_token: status.metadata.map(|list| list.continue_token).filter(|token| !token.is_empty()),
            causes: details.causes.into_iter().map(|cause| cause.reason).collect(),
            code: u16::try_from(status.code).ok(),
            retry_after: u64::try_from(details.retry_after_seconds).ok().filter(|s| *s > 0).map(Duration::from_secs),
        }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, request, message, code, .. } = &*self.0;
        match (kind, code) {
            (ErrorKind::Unauthorized, _) => write!(f, "{request}: the server refused the credentials: {message} (401)"),
            (_, Some(code)) => write!(f, "{request}: {message} ({code})"),
            (_, None) => write!(f, "{request}: {message}"),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhooks_5xx_is_a_certain_refusal() {
        let may_have_happened = |message: &str| {
            let status = Status { code: 500, message: message.into(), ..Status::default() };
            Error::refused(&"POST", &Path::new("", "v1", "pods"), status).may_have_happened()
        };
        assert!(!may_have_happened(r#"Internal error occurred: failed calling webhook "a.test": no endpoints"#));
        assert!(!may_have_happened(r#"admission webhook "a.test" denied the request: broken"#));
        assert!(may_have_happened("etcdserver: request timed out"));
    }

    #[test]
    fn only_a_404_that_names_the_object_proves_absence() {
        let pod = Path::new("", "v1", "pods").namespace("team").name("web");
        let kind = |body: serde_json::Value| {
            let status = crate::wire::refusal(404, model::Encoding::Json, body.to_string().into());
            Error::refused(&"GET", &pod, status).kind()
        };
        let status = |name| json!({"reason": "NotFound", "message": "not found", "details": {"name": name}});
        assert_eq!(kind(status("web")), ErrorKind::NotFound);
        assert_eq!(kind(status("team")), ErrorKind::UnknownPath);
        assert_eq!(kind(json!({"reason": "NotFound", "details": {}})), ErrorKind::UnknownPath);
        assert_eq!(kind(json!("404 page not found")), ErrorKind::UnknownPath);
    }
}
