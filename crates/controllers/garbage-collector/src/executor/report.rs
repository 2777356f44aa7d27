//! Logs and events.

use std::mem::{Discriminant, discriminant};
use std::sync::LazyLock;

use client::{ErrorKind, Event, ObjectRef, Recorder};
use model::{OwnerRef, Shared, Text, Uid};

use crate::log_limiter::LogLimiter;
use crate::{Coordinates, Notice, ObjectId, Reply, Request, ResourceType, Scope, Target, Unresolvable, Verb};

const COMPONENT: &str = "garbage-collector-controller";

static WRITES: LazyLock<metrics::Counters<1>> = LazyLock::new(|| {
    metrics::counters("sternpost_garbage_collector_writes_total", "Objects that were deleted or patched", ["verb"])
});

#[derive(PartialEq, Eq, Hash)]
enum Cause {
    Reference {
        api_version: Text,
        kind: Text,
        cause: Unresolvable,
    },
    Request(Shared<ResourceType>, Discriminant<Verb>, ErrorKind),
    /// No kind means that the request was never made.
    Record(Option<ErrorKind>),
    NotAwaited(Scope),
}

pub(super) struct Reporter {
    recorder: Recorder,
    log_limiter: LogLimiter<Cause>,
    deleted: metrics::Counter,
    patched: metrics::Counter,
}

impl Reporter {
    pub(super) fn new(recorder: Recorder) -> Self {
        let [deleted, patched] = ["delete", "patch"].map(|verb| WRITES.with([verb]));
        Self { recorder, log_limiter: LogLimiter::default(), deleted, patched }
    }

    pub(super) fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::InvalidNamespace { dependent, uid, reference } => {
                let (OwnerRef { api_version, kind, name, uid: owner, .. }, namespace) =
                    (reference, &dependent.namespace);
                let message = format!(
                    "ownerRef [{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {owner}] \
                     does not exist in namespace {namespace:?}"
                );
                self.warn(&dependent, uid, "OwnerRefInvalidNamespace", message);
            }
            Notice::Unresolvable { owner: Coordinates { api_version, kind, namespace, name }, cause } => {
                let key = Cause::Reference { api_version: api_version.clone(), kind: kind.clone(), cause };
                if self.log_limiter.is_new(key) {
                    let message = "cannot look up an owner, so its dependents are kept";
                    tracing::warn!(?api_version, ?kind, ?namespace, ?name, "{message}: {cause}");
                }
            }
        }
    }

    pub(super) fn answered(&mut self, Request { target, verb }: &Request, result: &client::Result<Reply>) {
        match (verb, result) {
            (Verb::Delete(_, propagation), Ok(Reply::Deleted)) => {
                self.deleted.inc();
                tracing::debug!(?propagation, "deleted {target}");
            }
            (Verb::Patch(_, edits), Ok(Reply::Found(_))) => {
                self.patched.inc();
                tracing::debug!(?edits, "patched {target}");
            }
            (_, Ok(_)) => {}
            (_, Err(error)) => {
                if self.log_limiter.is_new(Cause::Request(target.resource.clone(), discriminant(verb), error.kind())) {
                    tracing::warn!(resource = %*target.resource, "will retry: {error}");
                } else {
                    tracing::debug!(resource = %*target.resource, "will retry: {error}");
                }
            }
        }
    }

    /// `unread` is unknown if discovery has not answered since the election.
    pub(super) fn took_over(&self, unread: Option<&[Scope]>) {
        let behind = unread.map_or_else(|| "discovery".to_owned(), list);
        if !behind.is_empty() {
            tracing::warn!(%behind, "leading before everything has caught up; garbage there is collected later");
        }
    }

    pub(super) fn not_awaited(&mut self, scope: Scope) {
        if self.log_limiter.is_new(Cause::NotAwaited(scope.clone())) {
            tracing::warn!(%scope, "this has been unreadable for too long, so foreground deletions end without it");
        }
    }

    pub(super) fn recorded(&self, owners: &[(ObjectId, Target)], unread: &[Scope]) {
        if let Some((_, first)) = owners.first() {
            let (owners, unread) = (owners.len(), list(unread));
            tracing::info!(owners, %first, %unread, "recorded orphan deletions against what cannot be read");
        }
    }

    pub(super) fn record_failed(&mut self, owners: &[(ObjectId, Target)], unread: &[Scope], error: &anyhow::Error) {
        if self.log_limiter.is_new(Cause::Record(error.downcast_ref().map(client::Error::kind))) {
            tracing::warn!("cannot use the record of orphan deletions: {error:#}");
        }
        for (id, owner) in owners {
            let message = format!("Cannot look for dependents in {}, nor record that: {error:#}", list(unread));
            self.warn(owner, id.uid.clone(), "OrphanDeletionDelayed", message);
        }
    }

    fn warn(&self, object: &Target, uid: Uid, reason: &'static str, message: String) {
        let Target { resource, namespace, name } = object.clone();
        let (api_version, kind) = (resource.api_version().into(), resource.kind.clone());
        let regarding = ObjectRef { api_version, kind, namespace, name, uid };
        self.recorder.core(COMPONENT, Event::warning(regarding, reason, message));
    }
}

fn list(scopes: &[Scope]) -> String {
    let mut names: Vec<_> = scopes.iter().map(Scope::to_string).collect();
    names.sort();
    names.join(", ")
}
