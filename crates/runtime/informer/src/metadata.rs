//! Metadata of any set of resources, chosen at run time, through one queue.

use std::{future::poll_fn, sync::Arc};

use hashbrown::HashMap;
use model::{Decoded, Meta};

use crate::{
    Event, HasMeta, Query, cache::SubscriberId, context::Watches, mailbox::Mailbox, table::Key, watch::AnyWatch,
};

/// Names one started watch. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WatchId(pub(crate) u32);

pub type MetadataEvent = (WatchId, Event<dyn HasMeta>);

/// A changing set of watches whose events arrive in one queue, in order for each watch. Every method is cancel-safe.
///
/// Where the process already watches a resource, its records are shared. An `Updated` may then leave the metadata as
/// it was; keep its `new` all the same, or the old record stays in memory.
pub struct MetadataWatches {
    watches: Arc<Watches>,
    mailbox: Arc<Mailbox<MetadataEvent>>,
    started: HashMap<WatchId, Membership>,
    last_id: u32,
}

struct Membership {
    watch: Arc<dyn AnyWatch>,
    subscriber: SubscriberId,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.watch.leave(self.subscriber);
    }
}

impl MetadataWatches {
    pub(crate) fn new(watches: Arc<Watches>) -> Self {
        Self { watches, mailbox: Arc::default(), started: HashMap::new(), last_id: 0 }
    }

    /// Starts to watch a discovered `&ApiResource`, or a [`Query`].
    pub fn start(&mut self, query: impl Into<Query>) -> WatchId {
        let query = query.into();
        self.last_id += 1;
        let (id, watch) = (WatchId(self.last_id), self.watches.for_metadata(&query));
        let subscriber = watch.join_for_metadata(self.mailbox.clone(), id, &query);
        self.started.insert(id, Membership { watch, subscriber });
        id
    }

    /// No more events come from this watch, not even queued ones. Its objects get no `Deleted`, as they may live on.
    pub fn stop(&mut self, id: WatchId) {
        self.started.remove(&id);
        self.mailbox.retain(|(from, _)| *from != id);
    }

    /// The object as the watch last showed it, with a resource version at which it was so.
    pub fn get(&self, id: WatchId, namespace: &str, name: &str) -> Option<Decoded<Meta>> {
        self.started.get(&id)?.watch.metadata_with_version(Key { namespace, name })
    }

    /// As [`Subscription::catch_up`](crate::Subscription::catch_up). Many watches catch up at once.
    pub fn catch_up(&self, id: WatchId, token: u64) {
        if let Some(Membership { watch, subscriber }) = self.started.get(&id) {
            watch.catch_up(*subscriber, token);
        }
    }

    pub async fn recv(&mut self) -> MetadataEvent {
        poll_fn(|cx| self.mailbox.poll_pop(cx)).await
    }

    /// Waits for an event, and returns up to `limit` of them.
    pub async fn recv_many(&mut self, limit: usize) -> Vec<MetadataEvent> {
        poll_fn(|cx| self.mailbox.poll_ready(cx)).await;
        self.mailbox.pop_many(limit)
    }
}
