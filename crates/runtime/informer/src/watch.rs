//! One shared watch: its cache, and the task that feeds it for as long as anyone holds it.

use std::{
    any::Any,
    sync::{Arc, Mutex, MutexGuard},
};

use client::{Call, Client, History, lock};
use model::Record;
use tokio::{sync::Notify, task::AbortHandle};

use crate::{
    MetadataEvent, Query, WatchId,
    cache::{Cache, Outlet, Restart, SubscriberId},
    mailbox::Mailbox,
    probe,
    query::Scope,
    reflector,
};

/// What the task and the subscribers share.
pub(crate) struct Feed<T> {
    pub(crate) client: Client,
    /// `None` if this resource may be stored elsewhere, so that its failures say nothing of the history.
    pub(crate) history: Option<History>,
    pub(crate) scope: Scope,
    cache: Mutex<Cache<T>>,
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

/// Dropping the last reference stops the watch and frees its records.
pub(crate) struct Watch<T> {
    pub(crate) feed: Arc<Feed<T>>,
    task: AbortHandle,
}

impl<T: Record> Watch<T> {
    pub(crate) fn start(client: Client, history: History, query: &Query, streaming_lists: bool) -> Self {
        let cache = Cache::new(query.scope.clone(), query.narrowing);
        let history = query.scope.in_main_storage().map(|collection| {
            history.follow(collection, &cache.progress);
            history
        });
        let feed = Arc::new(Feed {
            client,
            history,
            scope: query.scope.clone(),
            cache: Mutex::new(cache),
            restart_wanted: Notify::new(),
            attempt_wanted: Notify::new(),
            probe_wanted: Notify::new(),
        });
        let task = tokio::spawn({
            let feed = feed.clone();
            async move { tokio::join!(reflector::run(&feed, streaming_lists), probe::run(&feed)) }
        });
        Self { feed, task: task.abort_handle() }
    }

    pub(crate) fn join(&self, outlet: Outlet<T>, query: &Query) -> SubscriberId {
        self.widen_unless(query.narrowing);
        if matches!(outlet, Outlet::Records(_, parts) if self.feed.cache().add_parts(parts)) {
            self.feed.restart_wanted.notify_one();
        }
        self.feed.attempt_wanted.notify_one();
        self.feed.cache().join(outlet, query.need)
    }
}

impl<T> Drop for Watch<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A watch of any record type.
pub(crate) trait AnyWatch: Any + Send + Sync {
    fn scope(&self) -> &Scope;
    fn widen_unless(&self, acceptable: Option<&str>);
    fn join_for_metadata(&self, mailbox: Arc<Mailbox<MetadataEvent>>, id: WatchId, query: &Query) -> SubscriberId;
    fn catch_up(&self, subscriber: SubscriberId, token: u64);
    fn is_syncing(&self, subscriber: SubscriberId) -> bool;
    fn leave(&self, subscriber: SubscriberId);
}

impl<T: Record> AnyWatch for Watch<T> {
    fn scope(&self) -> &Scope {
        &self.feed.scope
    }

    fn widen_unless(&self, acceptable: Option<&str>) {
        if self.feed.cache().widen_unless(acceptable) {
            self.feed.restart_wanted.notify_one();
        }
    }

    fn join_for_metadata(&self, mailbox: Arc<Mailbox<MetadataEvent>>, id: WatchId, query: &Query) -> SubscriberId {
        self.join(Outlet::Metadata(mailbox, id), query)
    }

    fn catch_up(&self, subscriber: SubscriberId, token: u64) {
        self.feed.cache().subscribers.ask(subscriber, token);
        self.feed.probe_wanted.notify_one();
        self.feed.attempt_wanted.notify_one();
    }

    fn is_syncing(&self, subscriber: SubscriberId) -> bool {
        self.feed.cache().subscribers.is_syncing(subscriber)
    }

    fn leave(&self, subscriber: SubscriberId) {
        self.feed.cache().subscribers.leave(subscriber);
    }
}
