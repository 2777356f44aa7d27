//! The shared state of one watch.

use std::sync::{Mutex, MutexGuard};

use client::{Call, Client, History, lock};
use model::Record;
use tokio::sync::Notify;

use crate::{
    cache::{Cache, Restart},
    query::Scope,
};

/// What the task and the subscribers share.
pub(crate) struct Feed<T> {
    pub(crate) client: Client,
    /// `None` if this resource may be stored elsewhere, so that its failures say nothing of the history.
    pub(crate) history: Option<History>,
    pub(crate) scope: Scope,
    pub(crate) cache: Mutex<Cache<T>>,
    /// `cache.restart` was set.
    pub(crate) restart_wanted: Notify,
    /// Someone waits for an answer, so a long pause between attempts should end.
    pub(crate) attempt_wanted: Notify,
    /// A `catch_up` call was made, or a list ended.
    pub(crate) probe_wanted: Notify,
}

impl<T: Record> Feed<T> {
    pub(crate) fn cache(&self) -> MutexGuard<'_, Cache<T>> {
        lock(&self.cache)
    }

    /// A request for the watched collection.
    pub(crate) fn request(&self) -> Call {
        self.scope.request(&self.client, self.cache().narrowing)
    }

    pub(crate) fn restart(&self, why: Restart) {
        let restart = &mut self.cache().restart;
        *restart = Some(why).max(*restart);
        self.restart_wanted.notify_one();
    }
}
