//! Bringing discovery and the watches up to the present, and telling what could not be.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use client::ErrorKind;
use informer::{Event, MetadataWatches, WatchId};
use model::Shared;
use tokio::time::Instant;

use super::{GraphBuilder, Watched};
use crate::catalog::ResourceType;
use crate::ledger::{Ledger, Scope};

/// One call to catch up. Any number can be open at once.
#[derive(Clone, Copy)]
pub(crate) struct CatchUp {
    token: u64,
    cluster_wide: bool,
}

/// The tokens of the latest calls.
#[derive(Clone, Copy, Default)]
pub(super) struct Tokens {
    pub(super) any: u64,
    cluster_wide: u64,
}

impl Watched {
    pub(super) fn ask(&mut self, watches: &MetadataWatches, id: WatchId, tokens: Tokens) {
        if self.progress.begin_asking(if self.resource.namespaced { tokens.any } else { tokens.cluster_wide }) {
            watches.catch_up(id, tokens.any);
        }
    }
}

/// How far one watch is.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) synced: bool,
    /// The token of the last `catch_up` call that was answered.
    caught_up: u64,
    /// A call is unanswered.
    is_asked: bool,
    /// The first read that failed since that call.
    failing_since: Option<Instant>,
}

impl Progress {
    /// Whether to call `catch_up` now. A watch is asked once at a time, so that calls do not pile up behind one that is
    /// failing.
    pub(super) fn begin_asking(&mut self, wanted: u64) -> bool {
        let is_due = self.caught_up < wanted && !self.is_asked;
        if is_due {
            (self.is_asked, self.failing_since) = (true, None);
        }
        is_due
    }

    /// Whether it has listed, and answered every call to catch up.
    pub(super) fn is_current(&self) -> bool {
        self.synced && !self.is_asked
    }

    pub(super) fn follow<T: ?Sized>(&mut self, event: &Event<T>) {
        match event {
            Event::Synced => (self.synced, self.failing_since) = (true, None),
            Event::CaughtUp(token) => (self.caught_up, self.is_asked, self.failing_since) = (*token, false, None),
            Event::Failed(error) if error.kind() != ErrorKind::Throttled => {
                self.failing_since.get_or_insert_with(Instant::now);
            }
            Event::Failed(_) | Event::Added(_) | Event::Updated { .. } | Event::Deleted(_) => {}
        }
    }
}

impl GraphBuilder {
    /// Starts to catch up with everything written before now: in namespaced resources, or in all.
    pub(crate) fn catch_up(&mut self, cluster_wide: bool) -> CatchUp {
        let token = self.tokens.any + 1;
        self.tokens = Tokens { any: token, cluster_wide: if cluster_wide { token } else { self.tokens.cluster_wide } };
        self.schedule.expect_change();
        self.definitions.catch_up(token);
        for (&id, watched) in &mut self.watched {
            watched.ask(&self.watches, id, self.tokens);
        }
        CatchUp { token, cluster_wide }
    }

    /// Whether everything that can be read has caught up.
    pub(crate) fn has_caught_up(&self, call: CatchUp) -> bool {
        self.discovered >= Some(call.token)
            && self.behind(call).all(|(_, watch)| !watch.synced || watch.failing_since.is_some())
    }

    /// What has yet to catch up. That is unknown until discovery has.
    pub(crate) fn unread(&self, call: CatchUp) -> Option<BTreeSet<Scope>> {
        let unread = self.behind(call).map(|(scope, _)| scope).chain(self.served.unlisted(&self.definitions.defined));
        (self.discovered >= Some(call.token)).then(|| unread.collect())
    }

    /// The same, once all of it has failed for `wait`. Time in which the whole API server was away does not count.
    pub(crate) fn given_up(&self, call: CatchUp, wait: Duration) -> Option<BTreeSet<Scope>> {
        let has_failed = |since: Option<Instant>| {
            since
                .zip(self.discovering_since)
                .is_some_and(|(failing, answering)| failing.max(answering).elapsed() >= wait)
        };
        let mut unlisted = self.served.unlisted(&self.definitions.defined);
        let is_over = self.behind(call).all(|(_, watch)| has_failed(watch.failing_since))
            && unlisted.all(|scope| has_failed(self.unlisted_since.get(&scope).copied()));
        is_over.then(|| self.unread(call))?
    }

    /// Those of the unread resources that discovery lists as healthy, and others can therefore write.
    pub(crate) fn writable(&self, unread: &BTreeSet<Scope>) -> Vec<Shared<ResourceType>> {
        let is_writable = |scope: Scope| unread.contains(&scope) && self.served.healthy.contains(&scope);
        let watches = self.watched.values().filter(|watched| is_writable(Scope::resource(&*watched.resource)));
        watches.flat_map(|watched| watched.replaces.iter().chain([&watched.resource])).cloned().collect()
    }

    /// Whether a CRD defines this scope, and discovery omits it.
    pub(crate) fn is_omitted_crd(&self, scope: &Scope) -> bool {
        self.unlisted_since.contains_key(scope) && self.definitions.defined.resources.contains(scope)
    }

    /// A deleted CRD matters only while the ledger has entries for it.
    pub(crate) fn forget_deleted_crds(&mut self, ledger: &Ledger) {
        self.definitions.defined.deleted.retain(|scope| ledger.has_scope(scope));
    }

    /// The scopes that have caught up with this call. That of a deleted CRD has nothing left to read.
    pub(crate) fn read(&self, call: CatchUp) -> HashSet<Scope> {
        self.scopes(|watch| watch.caught_up >= call.token)
    }

    /// The scopes with which catching up is likely to succeed.
    pub(crate) fn readable(&self) -> HashSet<Scope> {
        self.scopes(|watch| watch.synced && !watch.is_asked)
    }

    fn behind(&self, call: CatchUp) -> impl Iterator<Item = (Scope, &Progress)> {
        let is_behind = move |watch: &Progress| watch.caught_up < call.token;
        let wanted = self.watched.values().filter(move |watched| call.cluster_wide || watched.resource.namespaced);
        let watches = wanted.filter(move |watched| is_behind(&watched.progress));
        let watches = watches.map(|watched| (Scope::resource(&*watched.resource), &watched.progress));
        watches.chain(self.definitions.watches().into_iter().filter(move |(_, watch)| is_behind(watch)))
    }

    fn scopes(&self, is_ready: impl Fn(&Progress) -> bool) -> HashSet<Scope> {
        let late = self.watched.values().filter(|watched| !is_ready(&watched.progress));
        let late = late.flat_map(|watched| Scope::around(&watched.resource));
        let mut missing: HashSet<_> = late.chain(self.served.unlisted(&self.definitions.defined)).collect();
        let definitions = self.definitions.watches();
        let is_defined = definitions.iter().all(|(_, watch)| is_ready(watch));
        // While definitions were unread, any resource could have been hidden, so their scopes stand for all of them.
        if !is_defined || !missing.is_empty() {
            missing.extend(definitions.map(|(scope, _)| scope));
        }
        let listed = self.served.healthy.difference(&missing);
        let gone = self.served.gone(&self.definitions.defined).filter(|scope| is_defined && !missing.contains(scope));
        listed.filter(|scope| is_defined || !scope.is_group()).chain(gone).cloned().collect()
    }
}
