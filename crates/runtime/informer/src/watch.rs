//! One shared watch: its cache, and the task that feeds it for as long as anyone holds it.

use std::{
    any::Any,
    sync::{Arc, Mutex},
};

use client::{Client, History};
use model::{Decoded, Meta, Record};
use tokio::{sync::Notify, task::AbortHandle};

use crate::{
    MetadataEvent, Query, WatchId,
    cache::{Cache, Outlet, SubscriberId},
    feed::Feed,
    mailbox::Mailbox,
    probe,
    query::Scope,
    reflector,
    table::Key,
};

/// Dropping the last reference stops the watch and frees its records.
pub(crate) struct Watch<T> {
    pub(crate) feed: Arc<Feed<Cache<T>>>,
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
            format: T::FORMAT,
            cache: Mutex::new(cache),
            restart_wanted: Notify::new(),
            attempt_wanted: Notify::new(),
            probe_wanted: Notify::new(),
        });
        Self { task: spawn(feed.clone(), streaming_lists), feed }
    }

    pub(crate) fn join(&self, outlet: Outlet<T>, query: &Query) -> SubscriberId {
        self.widen_unless(query.narrowing);
        if matches!(outlet, Outlet::Records(_, parts, _) if self.feed.cache().add_parts(parts)) {
            self.feed.restart_wanted.notify_one();
        }
        self.feed.attempt_wanted.notify_one();
        self.feed.cache().join(outlet, query.need)
    }
}

fn spawn(feed: Arc<Feed>, streaming_lists: bool) -> AbortHandle {
    tokio::spawn(async move { tokio::join!(reflector::run(&feed, streaming_lists), probe::run(&feed)) }).abort_handle()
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
    fn metadata_with_version(&self, key: Key<'_>) -> Option<Decoded<Meta>>;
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

    fn metadata_with_version(&self, key: Key<'_>) -> Option<Decoded<Meta>> {
        let cache = self.feed.cache();
        let (record, version) = cache.objects.table.get_with_version(key)?;
        Some(Decoded { record: record.meta().clone(), resource_version: version.to_string().into() })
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
