//! What a controller reads, and the handlers that hear of its changes.

use std::{
    sync::Arc,
    task::{self, Poll, ready},
};

use futures::StreamExt;
use informer::{Context, Event, Query, Store, Subscription};
use model::{Kind, Meta, Parts, Record, Resource};

use crate::{Controller, ForeignWrites, Queue};

type Handler<C, R> = fn(&mut C, &mut Queue<<C as Controller>::Key>, &Arc<R>);
type UpdateHandler<C, R> = fn(&mut C, &mut Queue<<C as Controller>::Key>, &Arc<R>, &Arc<R>);

/// One resource that a controller reads. Handlers are synchronous: they update its state and enqueue keys.
#[must_use]
pub struct Watch<C: Controller, R> {
    query: Query,
    parts: Parts,
    /// Set if the controller may write it.
    resource: Option<Resource>,
    on_add: Handler<C, R>,
    on_update: UpdateHandler<C, R>,
    on_delete: Handler<C, R>,
}

impl<C: Controller, R: Kind> Watch<C, R> {
    /// Every object of the kind. A change to no more than other `parts` reaches no handler.
    pub fn new(parts: Parts) -> Self {
        Self::of(Query::of::<R>(), parts)
    }

    pub fn of(query: Query, parts: Parts) -> Self {
        Self { resource: Some(R::RESOURCE), ..Self::without_handlers(query, parts) }
    }
}

impl<C: Controller> Watch<C, Meta> {
    /// The metadata of any resource, which the controller only reads.
    pub fn metadata(query: Query) -> Self {
        Self::without_handlers(query, Parts::NONE)
    }
}

impl<C: Controller, R: Record> Watch<C, R> {
    fn without_handlers(query: Query, parts: Parts) -> Self {
        Self { query, parts, resource: None, on_add: |_, _, _| (), on_update: |_, _, _, _| (), on_delete: |_, _, _| () }
    }

    pub fn on_add(self, on_add: Handler<C, R>) -> Self {
        Self { on_add, ..self }
    }

    /// The handler is given the old record and then the new one. They have one UID.
    pub fn on_update(self, on_update: UpdateHandler<C, R>) -> Self {
        Self { on_update, ..self }
    }

    pub fn on_delete(self, on_delete: Handler<C, R>) -> Self {
        Self { on_delete, ..self }
    }
}

impl<C: Controller<Key: for<'a> From<&'a Meta>>, R: Kind> Watch<C, R> {
    /// The kind whose objects are the controller's keys.
    pub fn primary(parts: Parts) -> Self {
        Self::new(parts).enqueuing_changes()
    }

    /// Enqueues each object that changes.
    pub fn enqueuing_changes(self) -> Self {
        self.on_add(|_, queue, new| queue.add(new.meta()))
            .on_update(|_, queue, _, new| queue.add(new.meta()))
            .on_delete(|_, queue, old| queue.forget(old.meta()))
    }
}

/// Collects a controller's sources while it is built.
pub struct Watches<'a, C: Controller> {
    pub(crate) context: &'a Context,
    pub(crate) sources: Vec<Box<dyn Source<C>>>,
}

impl<C: Controller> Watches<'_, C> {
    /// The store may be ahead of the handlers, and is never behind them.
    pub fn add<R: Record>(&mut self, watch: Watch<C, R>) -> Store<R> {
        let events = self.context.subscribe_to(watch.query.clone().parts(watch.parts));
        let store = events.store().clone();
        self.sources.push(Box::new(Typed { events, watch }));
        store
    }

    /// For the controller to report these kinds of write by others.
    pub fn foreign(&self, kinds: &[&str]) -> ForeignWrites {
        ForeignWrites::new(C::NAME, kinds, self.context.client().gate())
    }
}

/// What a [`Source`] tells the driver after one event.
pub(crate) enum Signal {
    Handled,
    Added(Meta),
    Updated(Meta),
    Deleted(Meta),
    /// Its first list is complete.
    Synced,
    CaughtUp(u64),
}

/// A watch of any record type, with its handlers.
pub(crate) trait Source<C: Controller>: Send {
    /// Handles one event. `wants_objects` asks for the signals that name one, in place of [`Signal::Handled`].
    fn poll(
        &mut self,
        cx: &mut task::Context<'_>,
        controller: &mut C,
        queue: &mut Queue<C::Key>,
        wants_objects: bool,
    ) -> Poll<Signal>;

    /// The resource whose writes it shows.
    fn resource(&self) -> Option<Resource>;

    /// Asks for [`Signal::CaughtUp`], once it has shown `version`, or else everything written so far.
    fn catch_up(&mut self, version: Option<u64>, token: u64);
}

struct Typed<C: Controller, R: Record> {
    events: Subscription<R>,
    watch: Watch<C, R>,
}

impl<C: Controller, R: Record> Source<C> for Typed<C, R> {
    fn poll(
        &mut self,
        cx: &mut task::Context<'_>,
        controller: &mut C,
        queue: &mut Queue<C::Key>,
        wants_objects: bool,
    ) -> Poll<Signal> {
        let Watch { parts, on_add, on_update, on_delete, .. } = self.watch;
        let signal = |about: fn(Meta) -> Signal, record: &R| match wants_objects {
            true => about(record.meta().clone()),
            false => Signal::Handled,
        };
        Poll::Ready(match ready!(self.events.poll_next_unpin(cx)) {
            Some(Event::Added(new)) => {
                on_add(controller, queue, &new);
                signal(Signal::Added, &new)
            }
            Some(Event::Updated { old, new }) if old.differs_in(&new, parts) => {
                on_update(controller, queue, &old, &new);
                signal(Signal::Updated, &new)
            }
            Some(Event::Deleted(old)) => {
                on_delete(controller, queue, &old);
                signal(Signal::Deleted, &old)
            }
            Some(Event::Synced) => Signal::Synced,
            Some(Event::CaughtUp(token)) => Signal::CaughtUp(token),
            Some(Event::Updated { .. } | Event::Failed(_)) | None => Signal::Handled,
        })
    }

    fn resource(&self) -> Option<Resource> {
        self.watch.resource
    }

    fn catch_up(&mut self, version: Option<u64>, token: u64) {
        match version {
            Some(version) => self.events.reach(version, token),
            None => self.events.catch_up(token),
        }
    }
}
