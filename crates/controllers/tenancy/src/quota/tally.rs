//! Follows one resource's watch, and keeps how many objects in each namespace have each usage.

use std::{
    collections::{HashMap, hash_map::Entry},
    pin::pin,
    task::{self, Poll, ready},
};

use controller::{ApiResource, Context};
use informer::{Event, HasMeta, MetadataWatches, Subscription, WatchId};
use model::{Record, Shared, Text};

use super::usage::{Class, Classes};

/// What an event means for quotas.
pub(super) enum Effect {
    None,
    /// An object has appeared in this namespace.
    Added(Text),
    /// An object in this namespace has gone, or costs something else now.
    Changed(Text),
    /// The tally can be trusted, for the first time or again.
    Current,
    Failed,
}

pub(super) struct Tally {
    feed: Box<dyn Feed>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    by_namespace: HashMap<Text, Classes>,
    none: Classes,
    /// The tokens of the last request to catch up, and of the last answer.
    asked: u64,
    answered: u64,
}

/// A subscription to records of any type.
trait Feed: Send {
    fn poll(&mut self, cx: &mut task::Context<'_>, counts: &mut Counts) -> Poll<Effect>;
    fn catch_up(&self, token: u64);
}

impl<R: Record> Feed for (Subscription<R>, fn(&R) -> Class) {
    fn poll(&mut self, cx: &mut task::Context<'_>, counts: &mut Counts) -> Poll<Effect> {
        let event = ready!(pin!(self.0.recv()).poll(cx));
        Poll::Ready(counts.follow(event, self.1))
    }

    fn catch_up(&self, token: u64) {
        self.0.catch_up(token);
    }
}

impl Feed for (MetadataWatches, WatchId) {
    fn poll(&mut self, cx: &mut task::Context<'_>, counts: &mut Counts) -> Poll<Effect> {
        let (_, event) = ready!(pin!(self.0.recv()).poll(cx));
        Poll::Ready(counts.follow(event, |_| Some(Shared::default())))
    }

    fn catch_up(&self, token: u64) {
        self.0.catch_up(self.1, token);
    }
}

impl Tally {
    pub(super) fn of_records<R: Record>(events: Subscription<R>, class: fn(&R) -> Class) -> Self {
        Self::new(Box::new((events, class)))
    }

    pub(super) fn of_metadata(context: &Context, resource: &ApiResource) -> Self {
        let mut watches = context.metadata_watches();
        let id = watches.start(resource);
        Self::new(Box::new((watches, id)))
    }

    fn new(feed: Box<dyn Feed>) -> Self {
        let mut tally = Self { feed, counts: Counts::default() };
        tally.catch_up();
        tally
    }

    /// Distrusts the tally until the watch has shown everything that has been written so far.
    pub(super) fn catch_up(&mut self) {
        self.counts.asked += 1;
        self.feed.catch_up(self.counts.asked);
    }

    pub(super) fn is_current(&self) -> bool {
        self.counts.is_current()
    }

    /// `None` unless the tally is current.
    pub(super) fn classes(&self, namespace: &Text) -> Option<&Classes> {
        self.is_current().then(|| self.counts.by_namespace.get(namespace).unwrap_or(&self.counts.none))
    }

    pub(super) fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Effect> {
        let effect = ready!(self.feed.poll(cx, &mut self.counts));
        if matches!(effect, Effect::Failed) && self.is_current() {
            self.catch_up();
        }
        Poll::Ready(effect)
    }
}

impl Counts {
    fn is_current(&self) -> bool {
        self.asked == self.answered
    }

    fn follow<T: HasMeta + ?Sized>(&mut self, event: Event<T>, class: impl Fn(&T) -> Class) -> Effect {
        let (object, old, new) = match &event {
            Event::Added(new) => (new, None, Some(class(new))),
            Event::Updated { old, new } => (new, Some(class(old)), Some(class(new))),
            Event::Deleted(old) => (old, Some(class(old)), None),
            Event::CaughtUp(token) => {
                self.answered = *token;
                return if self.is_current() { Effect::Current } else { Effect::None };
            }
            Event::Failed(_) => return Effect::Failed,
            Event::Synced => return Effect::None,
        };
        if old == new {
            return Effect::None;
        }
        let namespace = &T::metadata(object).namespace;
        let effect = if old.is_none() { Effect::Added } else { Effect::Changed };
        let classes = self.by_namespace.entry(namespace.clone()).or_default();
        if let Some(new) = new {
            *classes.entry(new).or_default() += 1;
        }
        if let Some(Entry::Occupied(mut count)) = old.map(|old| classes.entry(old)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if classes.is_empty() {
            self.by_namespace.remove(namespace);
        }
        if self.is_current() { effect(namespace.clone()) } else { Effect::None }
    }
}
