//! Bringing discovery and the watches up to the present, and telling what could not be.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use client::ErrorKind;
use informer::{Event, MetadataWatches, WatchId};
use tokio::time::Instant;

use super::{GraphBuilder, Watched};
use crate::{Ledger, Scope};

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
    /// When the unanswered call was made.
    asked_at: Option<Instant>,
    /// A read has failed since then.
    failing: bool,
}

impl Progress {
    /// Whether to call `catch_up` now. A watch is asked once at a time, so that calls do not pile up behind one that is
    /// failing.
    pub(super) fn begin_asking(&mut self, wanted: u64) -> bool {
        let is_due = self.caught_up < wanted && self.asked_at.is_none();
        if is_due {
            (self.asked_at, self.failing) = (Some(Instant::now()), false);
        }
        is_due
    }

    pub(super) fn follow<T: ?Sized>(&mut self, event: &Event<T>) {
        match event {
            Event::Synced => (self.synced, self.failing) = (true, false),
            Event::CaughtUp(token) => (self.caught_up, self.asked_at, self.failing) = (*token, None, false),
            Event::Failed(error) => self.failing |= error.kind() != ErrorKind::Throttled,
            Event::Added(_) | Event::Updated { .. } | Event::Deleted(_) => {}
        }
    }
}

/// A scope that has yet to catch up.
pub(crate) struct Unread {
    pub(crate) scope: Scope,
    /// `None` if it is merely behind, or if the whole API server is away.
    pub(crate) failing_since: Option<Instant>,
}

impl Unread {
    pub(crate) fn has_failed_for(&self, time: Duration, now: Instant) -> bool {
        self.failing_since.is_some_and(|since| now >= since + time)
    }
}

impl GraphBuilder {
    /// Starts to catch up with everything written before now: in namespaced resources, or in all.
    pub(crate) fn catch_up(&mut self, cluster_wide: bool) -> CatchUp {
        let token = self.tokens.any + 1;
        self.tokens = Tokens { any: token, cluster_wide: if cluster_wide { token } else { self.tokens.cluster_wide } };
        self.schedule.expect_change(Instant::now());
        self.definitions.catch_up(token);
        for (&id, watched) in &mut self.watched {
            watched.ask(&self.watches, id, self.tokens);
        }
        CatchUp { token, cluster_wide }
    }

    /// Whether everything that can be read has caught up.
    pub(crate) fn has_caught_up(&self, call: CatchUp) -> bool {
        self.discovered >= Some(call.token) && self.behind(call).all(|(_, watch)| !watch.synced || watch.failing)
    }

    /// What has yet to catch up. That is unknown until discovery has. A scope may come twice.
    pub(crate) fn unread(&self, call: CatchUp) -> Option<impl Iterator<Item = Unread>> {
        let watches = self.behind(call).map(|(scope, watch)| (scope, watch.asked_at.filter(|_| watch.failing)));
        let unlisted = self.served.unlisted(&self.definitions.defined).map(|scope| {
            let since = self.unlisted_since.get(&scope).copied();
            (scope, since)
        });
        let unread = watches.chain(unlisted).map(|(scope, since)| Unread {
            scope,
            failing_since: since.zip(self.discovering_since).map(|(failing, answering)| failing.max(answering)),
        });
        (self.discovered >= Some(call.token)).then_some(unread)
    }

    /// The same, with each scope once.
    pub(crate) fn unread_scopes(&self, call: CatchUp) -> Option<Vec<Scope>> {
        Some(Vec::from_iter(self.unread(call)?.map(|unread| unread.scope).collect::<BTreeSet<_>>()))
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
        self.scopes(|watch| watch.synced && watch.asked_at.is_none())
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
