//! The controller's seven watches, read as one.

use crate::state::{Object, State};
use futures::StreamExt;
use informer::{Context, Event, Query, Subscription};
use model::{Kind, Parts, Pod};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};

/// How many events one watch may deliver before the others, and the planner, have their turn.
const BATCH: usize = 256;

pub(crate) struct Watches([Box<dyn Feed>; 7]);

impl Watches {
    pub(crate) fn subscribe(context: &Context) -> Self {
        Self([
            feed(context, Object::Node),
            feed_of(context.subscribe_to(Query::of::<Pod>().parts(Parts::VOLUMES)), Object::Pod),
            feed(context, Object::Claim),
            feed(context, Object::Volume),
            feed(context, Object::Driver),
            feed(context, Object::CsiNode),
            feed(context, Object::Attachment),
        ])
    }

    /// Waits for events and gives them to `state`. Cancel-safe.
    pub(crate) async fn deliver(&mut self, state: &mut State) {
        poll_fn(|cx| {
            let delivered = self.0.iter_mut().map(|feed| feed.poll_deliver(cx, state)).filter(Poll::is_ready).count();
            if delivered > 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Makes [`Self::are_current`] wait for everything written until now, and not only for the first lists.
    pub(crate) fn catch_up(&mut self) {
        self.0.iter_mut().for_each(|feed| feed.catch_up());
    }

    pub(crate) fn are_current(&self) -> bool {
        self.0.iter().all(|feed| feed.is_current())
    }
}

trait Feed: Send {
    fn poll_deliver(&mut self, cx: &mut task::Context<'_>, state: &mut State) -> Poll<()>;
    fn catch_up(&mut self);
    fn is_current(&self) -> bool;
}

struct Typed<K: Kind> {
    subscription: Subscription<K>,
    wrap: fn(Arc<K>) -> Object,
    /// How many of `Synced` and the `CaughtUp`s that were asked for are still to come.
    awaited: usize,
}

fn feed<K: Kind>(context: &Context, wrap: fn(Arc<K>) -> Object) -> Box<dyn Feed> {
    feed_of(context.subscribe(), wrap)
}

fn feed_of<K: Kind>(subscription: Subscription<K>, wrap: fn(Arc<K>) -> Object) -> Box<dyn Feed> {
    Box::new(Typed { subscription, wrap, awaited: 1 })
}

impl<K: Kind> Feed for Typed<K> {
    fn poll_deliver(&mut self, cx: &mut task::Context<'_>, state: &mut State) -> Poll<()> {
        let first = task::ready!(self.subscription.poll_next_unpin(cx));
        for event in first.into_iter().chain(std::iter::from_fn(|| self.subscription.try_recv())).take(BATCH) {
            match event {
                Event::Added(new) | Event::Updated { new, .. } => state.changed((self.wrap)(new)),
                Event::Deleted(old) => state.removed((self.wrap)(old)),
                Event::Synced | Event::CaughtUp(_) => self.awaited = self.awaited.saturating_sub(1),
                Event::Failed(_) => {}
            }
        }
        Poll::Ready(())
    }

    fn catch_up(&mut self) {
        self.awaited += 1;
        self.subscription.catch_up(0);
    }

    fn is_current(&self) -> bool {
        self.awaited == 0
    }
}
