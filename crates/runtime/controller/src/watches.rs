//! What a controller reads, and the handlers that hear of its changes.

use std::{
    sync::Arc,
    task::{self, Poll},
};

use futures::StreamExt;
use informer::{Context, Event, Filter, Query, Store, Subscription};
use model::{Kind, Meta, Parts, Record, Resource};

use crate::{Controller, ForeignWrites, Queue, Signal, Source, TwinWrites, shadowing::Verb};

type Handler<C, R> = fn(&mut C, &mut Queue<<C as Controller>::Key>, &Arc<R>);
type UpdateHandler<C, R> = fn(&mut C, &mut Queue<<C as Controller>::Key>, &Arc<R>, &Arc<R>);
type ChangeHandler<C, R> = fn(&mut C, &mut Queue<<C as Controller>::Key>, Option<&Arc<R>>, Option<&Arc<R>>);

/// One resource that a controller reads. Handlers are synchronous: they update its state and enqueue keys.
#[must_use]
pub struct Watch<C: Controller, R> {
    query: Query,
    parts: Parts,
    filter: Filter<R>,
    /// Set if the controller may write it.
    resource: Option<Resource>,
    on_add: Handler<C, R>,
    on_update: UpdateHandler<C, R>,
    on_delete: Handler<C, R>,
    on_change: ChangeHandler<C, R>,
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
        Self {
            query,
            parts,
            filter: |_| true,
            resource: None,
            on_add: |_, _, _| (),
            on_update: |_, _, _, _| (),
            on_delete: |_, _, _| (),
            on_change: |_, _, _, _| (),
        }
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

    /// One handler for all three. It is given the old record, if there was one, and the new one, if there is one.
    pub fn on_change(self, on_change: ChangeHandler<C, R>) -> Self {
        Self { on_change, ..self }
    }

    /// Spares the controller a wake-up for each change to other records. The handlers may still be given one.
    pub fn only(self, filter: Filter<R>) -> Self {
        Self { filter, ..self }
    }

    pub(crate) fn subscribe(&self, context: &Context, adjust: impl FnOnce(Query) -> Query) -> Subscription<R> {
        // A shadow compares every write with its own.
        let filter: Filter<R> = if context.is_shadow() { |_| true } else { self.filter };
        context.subscribe_filtered(adjust(self.query.clone().parts(self.parts)), filter)
    }

    pub(crate) fn handle(&self, event: Option<Event<R>>, controller: &mut C, queue: &mut Queue<C::Key>) -> Signal {
        let Watch { resource, on_add, on_update, on_delete, on_change, .. } = *self;
        let (verb, old, new) = match event {
            Some(Event::Added(new)) => {
                on_add(controller, queue, &new);
                (Verb::Create, None, Some(new))
            }
            Some(Event::Updated { old, new }) => {
                on_update(controller, queue, &old, &new);
                (Verb::Update, Some(old), Some(new))
            }
            Some(Event::Deleted(old)) => {
                on_delete(controller, queue, &old);
                (Verb::Delete, Some(old), None)
            }
            Some(Event::Synced) => return Signal::Synced,
            Some(Event::CaughtUp(token)) => return Signal::CaughtUp(token),
            Some(Event::Failed(_)) | None => return Signal::Handled,
        };
        on_change(controller, queue, old.as_ref(), new.as_ref());
        if let (Some(shadow), Some(record)) = (&mut queue.shadow, new.or(old)) {
            shadow.observe(verb, resource, record.meta());
        }
        Signal::Handled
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
    pub(crate) twin_writes: Option<TwinWrites>,
}

impl<C: Controller> Watches<'_, C> {
    /// The store may be ahead of the handlers, and is never behind them.
    pub fn add<R: Record>(&mut self, watch: Watch<C, R>) -> Store<R> {
        let events = watch.subscribe(self.context, |query| query);
        let store = events.store().clone();
        self.sources.push(Box::new(Typed { events, watch }));
        store
    }

    pub fn add_source(&mut self, source: impl Source<C> + 'static) {
        self.sources.push(Box::new(source));
    }

    /// For a controller that can tell its stock twin by writes that no namespace's editor could make. Such a write is
    /// recorded on the Lease with this namespace and name. `stopped` is 1 while the controller stands aside.
    pub fn twin_writes(&mut self, namespace: &str, lease: &'static str, stopped: metrics::Gauge) -> TwinWrites {
        self.twin_writes.insert(TwinWrites::new(self.context, namespace, lease, stopped)).clone()
    }

    /// For the controller to report these kinds of write by others.
    pub fn foreign(&self, kinds: &[&str]) -> ForeignWrites {
        ForeignWrites::new(C::NAME, kinds, self.context.client().gate())
    }
}

struct Typed<C: Controller, R: Record> {
    events: Subscription<R>,
    watch: Watch<C, R>,
}

impl<C: Controller, R: Record> Source<C> for Typed<C, R> {
    fn poll(&mut self, cx: &mut task::Context<'_>, controller: &mut C, queue: &mut Queue<C::Key>) -> Poll<Signal> {
        self.events.poll_next_unpin(cx).map(|event| self.watch.handle(event, controller, queue))
    }

    fn resource(&self) -> Option<Resource> {
        self.watch.resource
    }

    fn catch_up(&mut self, _: &mut C, version: Option<u64>, token: u64) {
        match version {
            Some(version) => self.events.reach(version, token),
            None => self.events.catch_up(token),
        }
    }
}
