//! One controller's view of one typed watch.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use futures::Stream;
use model::Record;

use crate::{
    Event, Query, Store,
    cache::{Outlet, SubscriberId},
    mailbox::Mailbox,
    watch::{AnyWatch, Watch},
};

/// Whether a record concerns a subscriber.
pub type Filter<T> = fn(&T) -> bool;

/// The events of a watch: an `Added` for each object, then `Synced`, then changes. It is also a [`Stream`] that
/// never ends. Every method is cancel-safe.
pub struct Subscription<T: Record> {
    store: Store<T>,
    id: SubscriberId,
    mailbox: Arc<Mailbox<Event<T>>>,
}

/// Tells how far a subscription is, without keeping it alive.
pub(crate) struct SyncHandle(Weak<dyn AnyWatch>, SubscriberId);

impl SyncHandle {
    pub(crate) fn is_syncing(&self) -> bool {
        self.0.upgrade().is_some_and(|watch| watch.is_syncing(self.1))
    }
}

impl<T: Record> Subscription<T> {
    pub(crate) fn new(watch: Arc<Watch<T>>, query: &Query, filter: Option<Filter<T>>) -> Self {
        let mailbox = Arc::<Mailbox<_>>::default();
        let id = watch.join(Outlet::Records(mailbox.clone(), query.parts, filter), query);
        Self { store: Store(watch), id, mailbox }
    }

    pub(crate) fn sync_handle(&self) -> SyncHandle {
        SyncHandle(Arc::downgrade(&self.store.0) as Weak<dyn AnyWatch>, self.id)
    }

    pub async fn recv(&mut self) -> Event<T> {
        poll_fn(|cx| self.mailbox.poll_pop(cx)).await
    }

    /// Asks for an [`Event::CaughtUp`] with this `token`, which follows everything written before this call. Each
    /// call gets one, in order. While the resource cannot be read, [`Event::Failed`] comes instead.
    pub fn catch_up(&self, token: u64) {
        self.store.0.catch_up(self.id, token);
    }

    /// Asks for an [`Event::CaughtUp`] with this `token`, which follows everything up to `version`. It makes no request,
    /// so a version that the watch is not sent may take a minute.
    pub fn reach(&self, version: u64, token: u64) {
        self.store.0.feed.cache().reach(self.id, version, token);
    }

    pub fn store(&self) -> &Store<T> {
        &self.store
    }
}

impl<T: Record> Stream for Subscription<T> {
    type Item = Event<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        self.mailbox.poll_pop(cx).map(Some)
    }
}

impl<T: Record> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.store.0.leave(self.id);
    }
}
