//! Lists and rewrites objects, and judges what each answer proves.

use client::{ErrorKind, Patch};
use model::{Format, Header};

use super::Resource;
use crate::plan::{Fault, Listing, Object, Outcome, Page};

pub(super) const PAGE_SIZE: u32 = 500;

/// The server applies it to whatever is stored, and stores the result if the bytes differ. So it needs no
/// precondition, and cannot create. It also costs the server less than a merge patch or an apply.
const NO_OPERATIONS: [(); 0] = [];

impl Resource {
    pub(super) async fn list(&self, token: Option<String>) -> Result<Listing, Fault> {
        let call = self.engine.client.get(&self.collection()).query("limit", PAGE_SIZE);
        let mut items = match call.query("continue", token.as_deref().unwrap_or_default()).items(Format::Metadata).await
        {
            // A saved token that the server cannot parse is no better than an expired one.
            Err(error) if token.is_some() && matches!(error.kind(), ErrorKind::Expired | ErrorKind::Invalid) => {
                return Ok(Listing::Expired(error.continue_token().map(Into::into)));
            }
            items => items?,
        };
        let mut objects = Vec::new();
        while let Some(bytes) = items.next().await? {
            let Header { namespace, name, resource_version, .. } = Header::decode(items.encoding(), &bytes)?;
            objects.push(Object { namespace, name, revision: resource_version.parse().ok() });
        }
        let meta = items.list_meta();
        Ok(Listing::Page(Page {
            objects,
            revision: meta.resource_version.parse().ok(),
            next: Some(meta.continue_token.clone()).filter(|token| !token.is_empty()),
            remaining: meta.remaining_item_count.and_then(|count| count.try_into().ok()),
        }))
    }

    pub(super) async fn rewrite(&self, object: &Object) -> Result<Outcome, Fault> {
        let path = self.collection().namespace(&object.namespace).name(&object.name);
        let call = self.engine.client.patch(&path, Patch::Json, &NO_OPERATIONS).query("fieldValidation", "Ignore");
        let call = if self.engine.settings.dry_run { call.query("dryRun", "All") } else { call };
        match call.raw(Format::Metadata).await {
            Ok(reply) => {
                Ok(Outcome::Current(Header::decode(reply.encoding, &reply.object)?.resource_version.parse().ok()))
            }
            Err(error) => judge(error.kind(), error.code(), error.message(), object).ok_or_else(|| error.into()),
        }
    }
}

/// What a failed rewrite proves, if anything.
fn judge(kind: ErrorKind, code: Option<u16>, message: &str, object: &Object) -> Option<Outcome> {
    // Admission answers with any code it likes, and with a 404 for an object whose namespace is gone.
    let by_admission = message.contains("denied the request")
        || (!object.namespace.is_empty() && message.starts_with("namespaces \""));
    match (kind, code) {
        (_, Some(408 | 429 | 500..)) => None,
        _ if by_admission => Some(Outcome::Refused(message.to_owned())),
        (ErrorKind::NotFound, _) => Some(Outcome::Gone),
        (ErrorKind::UnknownPath | ErrorKind::Conflict | ErrorKind::Unauthorized, _) => None,
        (ErrorKind::InvalidName, _) | (_, Some(400..)) => Some(Outcome::Refused(message.to_owned())),
        _ => None,
    }
}

impl From<model::DecodeError> for Fault {
    fn from(error: model::DecodeError) -> Self {
        Self { message: format!("unreadable reply: {error}"), lasting: false }
    }
}

#[cfg(test)]
mod tests {
    use ErrorKind::*;

    use super::*;

    #[test]
    fn only_the_objects_own_absence_settles_it_without_a_write() {
        let object = Object { namespace: "web".into(), name: "web".into(), revision: None };
        let denied = r#"admission webhook "a.example.test" denied the request: no"#;
        assert_eq!(judge(NotFound, Some(404), r#"secrets "web" not found"#, &object), Some(Outcome::Gone));
        for (kind, code, message) in [
            (NotFound, Some(404), r#"namespaces "web" not found"#),
            (Conflict, Some(409), denied),
            (Forbidden, Some(403), "forbidden"),
            (Invalid, Some(422), "invalid"),
            (Other, Some(413), "too large"),
            (InvalidName, None, "not a valid name"),
        ] {
            assert_eq!(judge(kind, code, message, &object), Some(Outcome::Refused(message.into())));
        }
        for (kind, code, message) in [
            (UnknownPath, Some(404), "the server could not find the requested resource"),
            (Conflict, Some(409), "try again"),
            (Unauthorized, Some(401), "expired"),
            (Throttled, Some(429), denied),
            (Server, Some(503), "unavailable"),
            (NoAnswer, None, "reset"),
        ] {
            assert_eq!(judge(kind, code, message, &object), None, "{message}");
        }
    }
}
