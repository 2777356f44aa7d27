//! A sync's way to its controller's state, the cluster and the clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use client::{Call, Discovery, Event, Flow, Path, Reply, Result, lock};
use informer::{Context, Query, Store};
use jiff::Timestamp;
use model::{Decoded, Format, Header, Kind, Name, Parts, Record, Resource};

use crate::{Controller, Key, Queue, Requeue, Write, own_writes::Versions, write::Operation};

/// What the driver and every sync of one controller share.
pub(crate) struct Shared<C: Controller> {
    pub(crate) context: Context,
    /// Only the driver's task takes this lock, and never across an await.
    pub(crate) state: Mutex<(C, Queue<C::Key>)>,
    /// What each source shows the writes of.
    pub(crate) resources: Vec<Option<Resource>>,
}

impl<C: Controller> Shared<C> {
    /// Notes a write that was made, or may have been.
    pub(crate) fn note_write(&self, writes: &mut Writes, resource: Option<Resource>, version: Option<u64>) {
        writes.any = true;
        for (source, _) in self.resources.iter().enumerate().filter(|(_, it)| it.is_some() && **it == resource) {
            writes.versions.add(source, version);
        }
    }
}

/// The writes of one sync.
#[derive(Default)]
pub(crate) struct Writes {
    /// Whether any was made, or may have been.
    pub(crate) any: bool,
    pub(crate) versions: Versions,
    /// The resource of each that has no reply yet.
    pub(crate) unanswered: Vec<Option<Resource>>,
    /// Those that a shadow would make.
    pub(crate) intended: Vec<Write>,
}

pub struct SyncContext<C: Controller> {
    shared: Arc<Shared<C>>,
    pub(crate) key: C::Key,
    pub(crate) writes: Mutex<Writes>,
}

impl<C: Controller> SyncContext<C> {
    pub(crate) fn new(shared: Arc<Shared<C>>, key: C::Key) -> Self {
        Self { shared, key, writes: Mutex::default() }
    }

    /// The state may have changed across any await.
    pub fn state<T>(&self, read: impl FnOnce(&mut C) -> T) -> T {
        self.update(|controller, _| read(controller))
    }

    /// Like [`Self::state`], for a change that gives other keys work.
    pub fn update<T>(&self, change: impl FnOnce(&mut C, &mut Queue<C::Key>) -> T) -> T {
        let (controller, queue) = &mut *lock(&self.shared.state);
        change(controller, queue)
    }

    /// The time of day, which on the simulator follows tokio's clock.
    pub fn now(&self) -> Timestamp {
        self.shared.context.client().now()
    }

    pub fn is_shadow(&self) -> bool {
        self.shared.context.is_shadow()
    }

    /// Lets another key have this sync's worker, for a sync that will mostly wait from here on.
    pub fn release_worker(&self) {
        self.update(|_, queue| queue.keys.release_worker(&self.key));
    }

    /// For a sync that fails, but has other work that falls due. That must not wait for the backoff, which grows long.
    pub fn keep_timer(&self, requeue: Requeue) {
        if let Requeue::After(delay) = requeue {
            self.update(|_, queue| queue.keys.wake_after(self.key.clone(), delay.max(Duration::from_secs(1))));
        }
    }

    /// A read of anything. A shadow makes it too.
    pub fn get(&self, path: &Path) -> Call {
        self.shared.context.client().get(path)
    }

    /// What the server serves now.
    pub async fn discover(&self) -> Result<Discovery> {
        self.shared.context.discover().await
    }

    /// Reads the object from the server. `None` if it is gone, or another has its name.
    ///
    /// A shadow is given `cached` back, since the server would show what the real controller has just done.
    pub async fn get_live<R: Kind>(&self, cached: &Arc<R>) -> Result<Option<Decoded<Arc<R>>>> {
        let (context, meta) = (&self.shared.context, cached.meta());
        if context.is_shadow() {
            return Ok(Some(Decoded { record: cached.clone(), resource_version: Name::default() }));
        }
        match self.get(&Path::of::<R>().object(meta)).record::<R>().await {
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
            Ok(Decoded { record, resource_version }) => {
                Ok((record.meta().uid == meta.uid).then(|| Decoded { record: Arc::new(record), resource_version }))
            }
        }
    }

    /// Reads what a small watch selects from the server. A shadow is given what the store has.
    pub async fn list_live<R: Record>(&self, store: &Store<R>) -> Result<Vec<Arc<R>>> {
        let context = &self.shared.context;
        if context.is_shadow() { Ok(store.all()) } else { store.request(context.client()).records().await }
    }

    /// Waits until the store of a running watch has everything written before this call, as a live read proves. A watch
    /// that has stalled is replaced. The handlers may still be behind the store.
    pub async fn catch_up<R: Record>(&self, query: Query) -> Result<()> {
        let mut events = self.shared.context.subscribe_to::<R>(query.parts(Parts::NONE));
        events.catch_up(0);
        loop {
            match events.recv().await {
                informer::Event::CaughtUp(_) => return Ok(()),
                informer::Event::Failed(error) => return Err(error),
                _ => {}
            }
        }
    }

    /// Returns the name of the object that was written. In a shadow, the write is recorded and the sync ends here.
    pub async fn write(&self, write: Write) -> Result<Name> {
        let name = write.target.object.name.clone();
        Ok(self.send(write, Format::Metadata).await?.1.map_or(name, |header| header.name))
    }

    /// Like [`Self::write`], but returns the object as the write left it, with these parts. Not for a delete.
    pub async fn write_and_read<R: Record>(&self, write: Write, parts: Parts) -> Result<Decoded<R>> {
        self.send(write, R::FORMAT).await?.0.record(parts)
    }

    /// Like [`Self::get_live`] with these parts, but whatever object has the name, and in a shadow too.
    pub async fn get_named<R: Kind>(&self, namespace: &str, name: &str, parts: Parts) -> Result<Option<Decoded<R>>> {
        match self.get(&Path::of::<R>().namespace(namespace).name(name)).raw(R::FORMAT).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply?.record(parts).map(Some),
        }
    }

    async fn send(&self, write: Write, format: Format) -> Result<(Reply, Option<Header>)> {
        if self.is_shadow() {
            lock(&self.writes).intended.push(write);
            return std::future::pending().await;
        }
        let resource = write.target.resource;
        let flow = Flow::of((self.key.pool(), &write.target.object.namespace, write.kind()));
        lock(&self.writes).unanswered.push(resource);
        let request = write.request(self.shared.context.client()).flow(flow);
        let reply = if matches!(write.operation, Operation::DeleteCollection) {
            // The reply lists what was deleted, and is left unread.
            request.items(format).await.map(|items| Reply { encoding: items.encoding(), object: Default::default() })
        } else {
            request.raw(format).await
        };
        // The reply to a delete may be a `Status`, which has no version.
        let written = reply.as_ref().ok().and_then(|reply| Header::decode(reply.encoding, &reply.object).ok());
        let written = written.filter(|header| !header.resource_version.is_empty());
        let writes = &mut *lock(&self.writes);
        if let Some(index) = writes.unanswered.iter().rposition(|it| *it == resource) {
            writes.unanswered.swap_remove(index);
        }
        if reply.as_ref().err().is_none_or(client::Error::may_have_happened) {
            let version = written.as_ref().and_then(|header| header.resource_version.parse().ok());
            self.shared.note_write(writes, resource, version);
        }
        let reply = reply?;
        tracing::debug!(object = %write.target.object, "done: {}", write.action);
        Ok((reply, written))
    }

    /// Records an event. A shadow drops it.
    pub fn event(&self, event: Event) {
        self.shared.context.recorder().core(C::COMPONENT, event);
    }
}
