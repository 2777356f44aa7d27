//! Lists and rewrites objects, and judges what each answer proves.

use client::{ErrorKind, Method, lock};
use model::{Format, Header};
use serde_json::Value;

use super::{Resource, find, managed_fields};
use crate::plan::{Cause, Fault, Listing, Object, OldManagers, Outcome, Page};

pub(super) const PAGE_SIZE: u32 = 500;

/// The server applies it to whatever is stored, and stores the result if the bytes differ. So it needs no
/// precondition, and cannot create. It also costs the server less than a merge patch or an apply.
const NO_OPERATIONS: &str = "[]";
/// Fails on every object, after the server has read it and before admission.
const FAILING_TEST: &str = r#"[{"op":"test","path":"/metadata/name","value":""}]"#;
/// How often an object that keeps changing is read again at once, before its retries are spaced out.
const MAX_CONFLICTS: u32 = 5;

impl Resource {
    pub(super) async fn list(&self, token: Option<String>) -> Result<Listing, Fault> {
        let call = self.engine.client.get(&self.collection()).query("limit", PAGE_SIZE);
        let mut items = match call.query("continue", token.as_deref().unwrap_or_default()).items(Format::Metadata).await
        {
            Err(error) if token.is_some() && is_unusable_token(&error) => {
                return Ok(Listing::Expired(error.continue_token().map(Into::into)));
            }
            items => items?,
        };
        let (mut objects, versions) = (Vec::new(), lock(&self.crd_versions).clone());
        while let Some(bytes) = items.next().await? {
            let Header { namespace, name, resource_version, .. } = Header::decode(items.encoding(), &bytes)?;
            let mut old_managers = None;
            if let Some(versions) = &versions {
                let entries = managed_fields::decode(items.encoding(), &bytes)?;
                old_managers = versions.has_old(&entries).then(|| match versions.by_webhook {
                    true => OldManagers::Unread,
                    false => OldManagers::Patch(versions.patch(entries, &resource_version)),
                });
            }
            objects.push(Object { namespace, name, revision: resource_version.parse().ok(), old_managers });
        }
        let meta = items.list_meta();
        Ok(Listing::Page(Page {
            objects,
            revision: meta.resource_version.parse().ok(),
            next: Some(meta.continue_token.clone()).filter(|token| !token.is_empty()),
            remaining: meta.remaining_item_count.and_then(|count| count.try_into().ok()),
        }))
    }

    /// Has the server read one object from etcd, and returns whether it did. A list comes from the watch cache, and
    /// Kubernetes' role for the migrator may not get. A dry run always reads etcd.
    pub(super) async fn read_from_etcd(&self) -> Result<bool, Fault> {
        let client = &self.engine.client;
        let mut items = client.get(&self.collection()).query("limit", 1).items(Format::Metadata).await?;
        let Some(bytes) = items.next().await? else { return Ok(false) };
        let Header { namespace, name, .. } = Header::decode(items.encoding(), &bytes)?;
        let call = client.request(Method::PATCH, &self.collection().namespace(&namespace).name(&name));
        match call.body("application/json-patch+json", FAILING_TEST.to_owned()).query("dryRun", "All").discard().await {
            Err(error) if error.code() == Some(422) => Ok(true),
            Err(error) => Err(error.into()),
            Ok(()) => Ok(false),
        }
    }

    pub(super) async fn rewrite(&self, object: &Object) -> Result<Outcome, Fault> {
        let mut known = match &object.old_managers {
            None => Some(NO_OPERATIONS.to_owned()),
            Some(OldManagers::Patch(patch)) => Some(patch.clone()),
            Some(OldManagers::Unread) => None,
        };
        let mut conflicts = 0;
        loop {
            let Rewrite { patch, obstacle } = match known.take() {
                Some(patch) => Rewrite { patch: Some(patch), obstacle: None },
                None => self.read_managers(object).await?,
            };
            let Some(patch) = patch else { return Ok(Outcome::Refused(obstacle.unwrap_or_default())) };
            match self.patch(object, patch).await {
                Ok(_) if obstacle.is_some() => return Ok(Outcome::Refused(obstacle.unwrap_or_default())),
                Ok(reply) => {
                    let header = Header::decode(reply.encoding, &reply.object)?;
                    return Ok(Outcome::Current(header.resource_version.parse().ok()));
                }
                Err(error) if error.is_conflict() && object.old_managers.is_some() && conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                }
                Err(error) => return self.settle(error, object).await,
            }
        }
    }

    async fn patch(&self, object: &Object, patch: String) -> client::Result<client::Reply> {
        let path = self.collection().namespace(&object.namespace).name(&object.name);
        let call = self.engine.client.request(Method::PATCH, &path).body("application/json-patch+json", patch);
        let call = call.query("fieldValidation", "Ignore");
        let call = if self.engine.settings.dry_run { call.query("dryRun", "All") } else { call };
        call.raw(Format::Metadata).await
    }

    /// Plans a rewrite from the object as it is now.
    async fn read_managers(&self, object: &Object) -> Result<Rewrite, Fault> {
        let plain = Rewrite { patch: Some(NO_OPERATIONS.to_owned()), obstacle: None };
        let collection = self.collection().namespace(&object.namespace);
        let live: Option<Value> = find(&self.engine.client, &collection, &object.name).await?;
        let Some((live, versions)) = live.zip(lock(&self.crd_versions).clone()) else { return Ok(plain) };
        let entries = managed_fields::of_json(&live)?;
        if !versions.has_old(&entries) {
            return Ok(plain);
        }
        Ok(match versions.obstacle(&entries, &live) {
            // The stored form can still move, unless the write would erase the owners.
            obstacle @ Some(_) => Rewrite { patch: plain.patch.filter(|_| versions.can_convert(&entries)), obstacle },
            None => {
                let resource_version = live["metadata"]["resourceVersion"].as_str().unwrap_or_default();
                Rewrite { patch: Some(versions.patch(entries, resource_version)), obstacle: None }
            }
        })
    }

    async fn settle(&self, error: client::Error, object: &Object) -> Result<Outcome, Fault> {
        let outcome = judge(error.kind(), error.code(), error.message(), object);
        // A server that is starting forbids everything until it has read the roles.
        if error.kind() == ErrorKind::Forbidden && !self.engine.is_ready().await {
            return Err(Fault { cause: Cause::Outage, ..error.into() });
        }
        outcome.ok_or_else(|| error.into())
    }
}

struct Rewrite {
    patch: Option<String>,
    /// Why the object's managers cannot move.
    obstacle: Option<String>,
}

/// A token that is malformed, or from before an etcd restore, is no better than an expired one.
fn is_unusable_token(error: &client::Error) -> bool {
    matches!(error.kind(), ErrorKind::Expired | ErrorKind::Invalid) || error.message().contains("future revision")
}

/// What a failed rewrite proves, if anything.
fn judge(kind: ErrorKind, code: Option<u16>, message: &str, object: &Object) -> Option<Outcome> {
    // Admission answers with any code it likes, and with a 404 for an object whose namespace is gone.
    let by_admission = message.contains("denied the request")
        || (!object.namespace.is_empty() && message.starts_with("namespaces \""));
    // etcd's limit, and that of the server's connection to it. Both come back as a 500.
    let is_too_large = message.contains("request is too large") || message.contains("message larger than max");
    match (kind, code) {
        _ if is_too_large => Some(Outcome::Refused(message.to_owned())),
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
        Self { message: format!("unreadable reply: {error}"), cause: Cause::Request }
    }
}

#[cfg(test)]
mod tests {
    use ErrorKind::*;

    use super::*;

    #[test]
    fn only_the_objects_own_absence_settles_it_without_a_write() {
        let object = Object { namespace: "web".into(), name: "web".into(), revision: None, old_managers: None };
        let denied = r#"admission webhook "a.example.test" denied the request: no"#;
        assert_eq!(judge(NotFound, Some(404), r#"secrets "web" not found"#, &object), Some(Outcome::Gone));
        for (kind, code, message) in [
            (NotFound, Some(404), r#"namespaces "web" not found"#),
            (Conflict, Some(409), denied),
            (Forbidden, Some(403), "forbidden"),
            (Invalid, Some(422), "invalid"),
            (Other, Some(413), "too large"),
            (Server, Some(500), "etcdserver: request is too large"),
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
