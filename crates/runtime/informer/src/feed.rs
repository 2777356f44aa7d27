//! The shared state of one watch.

use std::sync::{Mutex, MutexGuard};

use client::{Call, Client, History, lock};
use model::Format;
use tokio::sync::Notify;

use crate::{
    cache::{AnyCache, Restart},
    query::Scope,
};

/// What the task and the subscribers share.
pub(crate) struct Feed<C: ?Sized = dyn AnyCache> {
    pub(crate) client: Client,
    /// `None` if this resource may be stored elsewhere, so that its failures say nothing of the history.
    pub(crate) history: Option<History>,
    pub(crate) scope: Scope,
    pub(crate) format: Format,
    /// `cache.restart` was set.
    pub(crate) restart_wanted: Notify,
    /// Someone waits for an answer, so a long pause between attempts should end.
    pub(crate) attempt_wanted: Notify,
    /// A `catch_up` call was made, or a list ended.
    pub(crate) probe_wanted: Notify,
    pub(crate) cache: Mutex<C>,
}

impl<C: ?Sized> Feed<C> {
    pub(crate) fn cache(&self) -> MutexGuard<'_, C> {
        lock(&self.cache)
    }
}

impl Feed {
    /// A request for the watched collection.
    pub(crate) fn request(&self) -> Call {
        self.scope.request(&self.client, self.cache().narrowing())
    }

    pub(crate) fn restart(&self, why: Restart) {
        let mut cache = self.cache();
        *cache.restart() = Some(why).max(*cache.restart());
        self.restart_wanted.notify_one();
    }
}
