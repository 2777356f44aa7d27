//! A sync's way to its controller's state, the cluster and the clock.

use std::sync::{Arc, Mutex};

use client::{Event, Flow, Path, Result, lock};
use informer::{Context, Store};
use jiff::Timestamp;
use model::{Decoded, Format, Header, Kind, Name, Record, Resource};

use crate::{Controller, Queue, Write, own_writes::Versions};

/// What the driver and every sync of one controller share.
pub(crate) struct Shared<C: Controller> {
    pub(crate) context: Context,
    /// Only the driver's task takes this lock, and never across an await.
    pub(crate) state: Mutex<(C, Queue<C::Key>)>,
    /// What each source shows the writes of.
    pub(crate) resources: Vec<Option<Resource>>,
}

/// The writes of one sync.
#[derive(Default)]
pub(crate) struct Writes {
    /// Whether any was made, or may have been.
    pub(crate) any: bool,
    pub(crate) versions: Versions,
    /// Those that a shadow would make.
    pub(crate) intended: Vec<Write>,
}

pub struct SyncContext<C: Controller> {
    shared: Arc<Shared<C>>,
    flow: Flow,
    pub(crate) writes: Mutex<Writes>,
}

impl<C: Controller> SyncContext<C> {
    pub(crate) fn new(shared: Arc<Shared<C>>, flow: Flow) -> Self {
        Self { shared, flow, writes: Mutex::default() }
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

    /// Reads the object from the server. `None` if it is gone, or another has its name.
    ///
    /// A shadow is given `cached` back, since the server would show what the real controller has just done.
    pub async fn get_live<R: Kind>(&self, cached: &Arc<R>) -> Result<Option<Decoded<Arc<R>>>> {
        let (context, meta) = (&self.shared.context, cached.meta());
        if context.is_shadow() {
            return Ok(Some(Decoded { record: cached.clone(), resource_version: Name::default() }));
        }
        match context.client().get(&Path::of::<R>().object(meta)).record::<R>().await {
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

    /// Returns the name of the object that was written. In a shadow, the write is recorded and the sync ends here.
    pub async fn write(&self, write: Write) -> Result<Name> {
        let context = &self.shared.context;
        if context.is_shadow() {
            lock(&self.writes).intended.push(write);
            return std::future::pending().await;
        }
        let call = write.request(context.client()).flow(Flow::of((self.flow, write.resource)));
        let reply = call.raw(Format::Metadata).await;
        // The reply to a delete may be a `Status`, which has no version.
        let written = reply.as_ref().ok().and_then(|reply| Header::decode(reply.encoding, &reply.object).ok());
        let written = written.filter(|header| !header.resource_version.is_empty());
        if reply.as_ref().err().is_none_or(client::Error::may_have_happened) {
            let version = written.as_ref().and_then(|header| header.resource_version.parse().ok());
            let mut writes = lock(&self.writes);
            writes.any = true;
            for (source, _) in self.shared.resources.iter().enumerate().filter(|(_, it)| **it == Some(write.resource)) {
                writes.versions.add(source, version);
            }
        }
        reply?;
        tracing::debug!(object = %write.object(), "done: {}", write.action);
        Ok(written.map_or(write.name, |header| header.name))
    }

    /// Records an event. A shadow drops it.
    pub fn event(&self, event: Event) {
        self.shared.context.recorder().core(C::COMPONENT, event);
    }
}
