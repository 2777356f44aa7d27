//! Bringing discovery and the watches up to the present, and telling what could not be.

use std::time::Duration;

use informer::{MetadataWatches, WatchId};
use tokio::time::Instant;

use super::{GraphBuilder, Watched, definitions};
use crate::Scope;

/// These compute their answers and store no objects.
const STATELESS_GROUPS: [&str; 3] = ["metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"];
/// A CRD accepts objects a moment before discovery lists it. One that stays unlisted for this long is not served.
const CRD_LISTED_WITHIN: Duration = Duration::from_secs(30);

/// The latest demand to catch up.
#[derive(Default)]
pub(super) struct CatchUp {
    pub(super) token: u64,
    cluster_wide: bool,
}

impl CatchUp {
    fn awaits(&self, watched: &Watched) -> bool {
        let resource = &watched.resource;
        watched.caught_up < self.token && (self.cluster_wide || resource.namespaced || definitions::is_crds(resource))
    }

    /// A watch is asked once at a time, so that calls do not pile up behind one that is failing.
    pub(super) fn ask(&self, watches: &MetadataWatches, id: WatchId, watched: &mut Watched) {
        if self.awaits(watched) && !std::mem::replace(&mut watched.asked, true) {
            watches.catch_up(id, self.token);
        }
    }
}

impl GraphBuilder {
    /// Starts to catch up with everything written before now: in namespaced resources, or in all.
    pub(crate) fn catch_up(&mut self, cluster_wide: bool) {
        self.catch_up = CatchUp { token: self.catch_up.token + 1, cluster_wide };
        self.schedule.expect_change(Instant::now());
        for (&id, watched) in &mut self.watched {
            watched.failing = false;
            self.catch_up.ask(&self.watches, id, watched);
        }
    }

    /// Whether everything that can be read has caught up.
    pub(crate) fn has_caught_up(&self) -> bool {
        let is_behind = |watched: &Watched| self.catch_up.awaits(watched) && watched.synced && !watched.failing;
        self.discovered == Some(self.catch_up.token) && !self.watched.values().any(is_behind)
    }

    /// What has yet to catch up. That is unknown until discovery has.
    pub(crate) fn unread(&self) -> Option<Vec<Scope>> {
        let watches = self.watched.values().filter(|watched| self.catch_up.awaits(watched));
        let groups = self.served.failed_groups.iter().filter(|group| !STATELESS_GROUPS.contains(&group.as_str()));
        let unlisted = self.new_crds.keys().filter(|scope| !self.served.healthy.contains(scope)).cloned();
        let unread = watches.map(|watched| Scope::resource(&*watched.resource));
        let unread = unread.chain(groups.map(|group| Scope::group(group))).chain(unlisted);
        (self.discovered == Some(self.catch_up.token)).then(|| unread.collect())
    }

    pub(crate) fn has_read(&self, scope: &Scope) -> bool {
        self.serves(scope, |watched| watched.caught_up == self.catch_up.token)
    }

    /// Whether catching up with this scope is likely to succeed.
    pub(crate) fn can_read(&self, scope: &Scope) -> bool {
        self.serves(scope, |watched| watched.synced && !watched.asked)
    }

    pub(super) fn forget_old_crds(&mut self) {
        self.new_crds.retain(|_, changed| changed.elapsed() < CRD_LISTED_WITHIN);
    }

    fn serves(&self, scope: &Scope, ready: impl Fn(&Watched) -> bool) -> bool {
        self.served.healthy.contains(scope)
            && self.watched.values().all(|watched| ready(watched) || !Scope::around(&watched.resource).contains(scope))
    }
}
