//! Logs, events and metrics.

use std::collections::BTreeSet;

use controller::{Error, ErrorKind, Event, ObjectRef};
use metrics::LogLimiter;
use model::{OwnerRef, Shared, Text, Uid};

use super::Cx;
use crate::action::Action;
use crate::catalog::{Address, Coordinates, ResourceType, Unresolvable};
use crate::collector::ReferenceWarning;
use crate::graph::ObjectId;
use crate::ledger::{Ledger, Scope, list};
use crate::metrics::WRITES;

#[derive(PartialEq, Eq, Hash)]
enum Cause {
    /// With the reference's `apiVersion` and kind.
    Reference(Text, Text, Unresolvable),
    Request(Shared<ResourceType>, &'static str, ErrorKind),
    /// No kind means that the request was never made.
    Ledger(Option<ErrorKind>),
    NotAwaited(Scope),
}

pub(super) struct Reporter {
    log: LogLimiter<Cause>,
    deleted: metrics::Counter,
    patched: metrics::Counter,
}

impl Reporter {
    pub(super) fn new() -> Self {
        let [deleted, patched] = ["delete", "patch"].map(|verb| WRITES.with([verb]));
        Self { log: LogLimiter::default(), deleted, patched }
    }

    pub(super) fn wrote(&self, action: &Action) {
        let counter = if matches!(action, Action::Delete(_)) { &self.deleted } else { &self.patched };
        counter.inc();
    }

    pub(super) fn request_failed(&self, address: &Address, verb: &'static str, error: &Error) {
        let is_race = error.is_conflict() || error.is_not_found();
        if !is_race && self.log.allows(Cause::Request(address.resource.clone(), verb, error.kind())) {
            tracing::warn!(resource = %*address.resource, "will retry: {error}");
        } else {
            tracing::debug!(resource = %*address.resource, "{error}");
        }
    }

    pub(super) fn bad_reference(&self, cx: &Cx, warning: ReferenceWarning) {
        match warning {
            ReferenceWarning::InvalidNamespace { dependent, uid, reference } => {
                let (OwnerRef { api_version, kind, name, uid: owner, .. }, namespace) =
                    (reference, &dependent.namespace);
                let message = format!(
                    "ownerRef [{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {owner}] \
                     does not exist in namespace {namespace:?}"
                );
                warn(cx, &dependent, &uid, "OwnerRefInvalidNamespace", message);
            }
            ReferenceWarning::Unresolvable { owner: Coordinates { api_version, kind, namespace, name }, cause } => {
                if self.log.allows(Cause::Reference(api_version.clone(), kind.clone(), cause)) {
                    let message = "cannot look up an owner, so its dependents are kept";
                    tracing::warn!(?api_version, ?kind, ?namespace, ?name, "{message}: {cause}");
                }
            }
        }
    }

    /// The `held` owners go on waiting for the `writable` part of what is unread.
    pub(super) fn foreground_round_gave_up<'a>(
        &self,
        cx: &Cx,
        unread: &BTreeSet<Scope>,
        writable: &[Shared<ResourceType>],
        held: impl Iterator<Item = &'a (ObjectId, Address)>,
    ) {
        for scope in unread.iter().filter(|scope| self.log.allows(Cause::NotAwaited((*scope).clone()))) {
            let message = "this has been unreadable for too long, so foreground deletions end without it";
            tracing::warn!(%scope, "{message}, unless it was seen to block an owner of their kind and namespace");
        }
        for (id, owner) in held {
            let resources: BTreeSet<_> = writable.iter().map(|resource| Scope::resource(&**resource)).collect();
            let message = format!("Cannot look for blocking dependents in {}", list(&resources));
            warn(cx, owner, &id.uid, "ForegroundDeletionDelayed", message);
        }
    }

    pub(super) fn recorded(&self, owners: &[(ObjectId, Address)], entries: &Ledger) {
        let mut recorded = owners.iter().filter(|(id, _)| entries.lists(&id.uid));
        if let Some((_, first)) = recorded.next() {
            let (owners, unread) = (1 + recorded.count(), list(entries.scopes()));
            tracing::info!(owners, %first, %unread, "recorded orphan deletions against what cannot be read");
        }
    }

    pub(super) fn ledger_failed(&self, error: &anyhow::Error) {
        if self.log.allows(Cause::Ledger(error.downcast_ref().map(Error::kind))) {
            tracing::warn!("cannot use the record of orphan deletions: {error:#}");
        }
    }

    pub(super) fn orphans_delayed(
        &self,
        cx: &Cx,
        owners: &[(ObjectId, Address)],
        entries: &Ledger,
        error: &anyhow::Error,
    ) {
        for (id, owner) in owners.iter().filter(|(id, _)| entries.lists(&id.uid)) {
            let message =
                format!("Cannot look for dependents in {}, nor record that: {error:#}", list(entries.scopes()));
            warn(cx, owner, &id.uid, "OrphanDeletionDelayed", message);
        }
    }
}

fn warn(cx: &Cx, object: &Address, uid: &Uid, reason: &'static str, message: String) {
    let Address { resource, namespace, name } = object.clone();
    let (api_version, kind) = (resource.api_version().into(), resource.kind.clone());
    cx.event(Event::warning(ObjectRef { api_version, kind, namespace, name, uid: uid.clone() }, reason, message));
}
