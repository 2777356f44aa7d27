//! What a controller is given.

use std::{
    any::Any,
    sync::{Arc, Mutex, Weak},
};

use client::{Client, Discovery, Rate, Recorder, lock};
use model::{Kind, Meta, Record};

use crate::{
    MetadataWatches, Query, Subscription,
    watch::{AnyWatch, Watch},
};

/// A controller's way to the cluster: a client, the process's shared watches and an event recorder.
///
/// Clones are cheap. It must be made and used inside a tokio runtime.
#[derive(Clone)]
pub struct Context {
    client: Client,
    recorder: Recorder,
    watches: Arc<Watches>,
}

impl Context {
    /// Opens no watch until something subscribes.
    pub fn new(client: Client) -> Self {
        let watches = Watches { client: client.with_own_budget(), running: Mutex::default() };
        Self { recorder: Recorder::start(&client), client, watches: Arc::new(watches) }
    }

    /// Makes watches that start from now on list in pages, without first asking for a streaming list.
    pub fn disable_streaming_lists(&self) {
        lock(&self.watches.running).paged_lists_only = true;
    }

    /// The same watches and recorder, with a rate budget of its own for requests.
    pub fn with_rate(&self, rate: Option<Rate>) -> Self {
        Self { client: self.client.with_rate(rate), ..self.clone() }
    }

    /// The same watches, with requests and events that go through `client`.
    pub fn with_client(&self, client: Client) -> Self {
        Self { recorder: Recorder::start(&client), client, watches: self.watches.clone() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// What the server serves now. Nothing is cached, so the answer is newer than the call.
    pub async fn discover(&self) -> client::Result<Discovery> {
        self.client.discover().await
    }

    /// Resolves once this controller may write.
    pub fn leading(&self) -> impl Future<Output = ()> + Send + use<> {
        std::future::ready(())
    }

    /// Subscribes to every object of a kind.
    pub fn subscribe<K: Kind>(&self) -> Subscription<K> {
        self.subscribe_to(Query::of::<K>())
    }

    /// Subscribes to the objects that `query` selects, decoded as `R`.
    ///
    /// Subscribe in the controller's `start`, before its future runs, so that metadata watches find this one to share.
    pub fn subscribe_to<R: Record>(&self, query: Query) -> Subscription<R> {
        Subscription::new(self.watches.typed(&query), &query)
    }

    /// An empty set of metadata watches. From this call on, no watch is narrowed by [`Query::fields_if_unshared`], so
    /// calling it in the controller's `start` saves listing twice.
    pub fn metadata_watches(&self) -> MetadataWatches {
        self.watches.stop_narrowing();
        MetadataWatches::new(self.watches.clone())
    }
}

/// The running watches of the process.
pub(crate) struct Watches {
    client: Client,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    watches: Vec<Weak<dyn AnyWatch>>,
    unnarrowed: bool,
    paged_lists_only: bool,
}

impl Running {
    fn matching(&self, query: &Query) -> impl Iterator<Item = Arc<dyn AnyWatch>> {
        self.watches.iter().filter_map(Weak::upgrade).filter(|watch| *watch.scope() == query.scope)
    }
}

impl Watches {
    fn typed<R: Record>(&self, query: &Query) -> Arc<Watch<R>> {
        let mut running = lock(&self.running);
        if let Some(watch) =
            running.matching(query).find_map(|watch| (watch as Arc<dyn Any + Send + Sync>).downcast().ok())
        {
            return watch;
        }
        let watch = Arc::new(Watch::start(self.client.clone(), query, !running.paged_lists_only));
        if running.unnarrowed {
            watch.widen_unless(None);
        }
        running.watches.retain(|watch| watch.strong_count() > 0);
        running.watches.push(Arc::downgrade(&watch) as Weak<dyn AnyWatch>);
        watch
    }

    /// Any watch of these objects, since every record has metadata.
    pub(crate) fn for_metadata(&self, query: &Query) -> Arc<dyn AnyWatch> {
        let existing = lock(&self.running).matching(query).next();
        existing.unwrap_or_else(|| self.typed::<Meta>(query))
    }

    fn stop_narrowing(&self) {
        let mut running = lock(&self.running);
        running.unnarrowed = true;
        running.watches.iter().filter_map(Weak::upgrade).for_each(|watch| watch.widen_unless(None));
    }
}
