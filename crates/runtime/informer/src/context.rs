//! What a controller is given.

use std::{
    any::Any,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use client::{Client, Discovery, History, Rate, Recorder, WriteGate, lock};
use model::{Kind, Meta, Record};
use tokio::sync::watch;

use crate::{
    Filter, MetadataWatches, Query, Subscription,
    subscription::SyncHandle,
    watch::{AnyWatch, Watch},
};

const SYNC_RECHECK: Duration = Duration::from_millis(50);

/// A controller's way to the cluster: a client, the process's shared watches and an event recorder.
///
/// Clones are cheap. It must be made and used inside a tokio runtime.
#[derive(Clone)]
pub struct Context {
    client: Client,
    process_client: Client,
    recorder: Recorder,
    watches: Arc<Watches>,
    syncing: Arc<Mutex<Vec<SyncHandle>>>,
    stopping: watch::Sender<bool>,
    is_alone: Option<watch::Receiver<Option<bool>>>,
}

impl Context {
    /// Opens no watch until something subscribes.
    pub fn new(client: Client) -> Self {
        let history = History::start(client.with_rate(None));
        let watches = Watches { client: client.with_history(&history), history, running: Mutex::default() };
        Self {
            recorder: Recorder::start(&client),
            process_client: client.clone(),
            client,
            watches: Arc::new(watches),
            syncing: Arc::default(),
            stopping: watch::Sender::new(false),
            is_alone: None,
        }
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
        Self { recorder: Recorder::start(&client), client, ..self.clone() }
    }

    /// The context of one controller, whose writes must pass `gate`, and wait while the server's history is in doubt.
    /// Its events need not: they change nothing.
    pub fn for_controller(&self, gate: &WriteGate) -> Self {
        Self {
            client: self.client.with_gate(gate.clone()).with_history(&self.watches.history),
            process_client: self.process_client.with_gate(gate.clone()).with_history(&self.watches.history),
            syncing: Arc::default(),
            ..self.clone()
        }
    }

    /// For a controller in kube-controller-manager's place, whose Lease already keeps the stock twin away. `is_alone`
    /// tells, once that is known, whether no other replica runs the controller under another Lease.
    pub fn in_stock_place(&self, is_alone: watch::Receiver<Option<bool>>) -> Self {
        Self { is_alone: Some(is_alone), ..self.clone() }
    }

    /// Set [in kube-controller-manager's place](Self::in_stock_place).
    pub fn is_alone(&self) -> Option<watch::Receiver<Option<bool>>> {
        self.is_alone.clone()
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// For the objects in which sternpost keeps its own records. They are not in the stock role of a controller's
    /// service account, so this client always has the credentials of the process.
    pub fn process_client(&self) -> &Client {
        &self.process_client
    }

    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// What the server serves now. Nothing is cached, so the answer is newer than the call.
    pub async fn discover(&self) -> client::Result<Discovery> {
        self.client.discover().await
    }

    /// Resolves once this controller holds its Lease, and at once under shadow or without an election. A controller
    /// that had to wait must `catch_up` before it acts. Leadership ends only with the process.
    pub fn leading(&self) -> impl Future<Output = ()> + Send + use<> {
        let gate = self.client.gate().clone();
        async move { gate.opened().await }
    }

    /// Whether to decide without acting. The client then refuses every write, and the recorder drops events.
    pub fn is_shadow(&self) -> bool {
        self.client.gate().is_shadow()
    }

    /// The longest that the server works on one of this controller's writes.
    pub fn write_timeout(&self) -> Duration {
        self.client.gate().write_timeout()
    }

    /// Resolves when the process has been told to end. From then on, a write that has not been sent waits for ever,
    /// and the controller is dropped once those in flight have ended.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    /// Resolves, with the evidence, if the server has lost changes that the watches had seen. No controller's write
    /// is sent after that, and nothing that the process remembers can be trusted.
    pub async fn rewound(&self) -> String {
        self.watches.history.rewound().await
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// Tells every controller of the process to end.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Resolves once each of this controller's subscriptions has been sent its `Synced`.
    pub async fn synced(&self) {
        while lock(&self.syncing).iter().any(SyncHandle::is_syncing) {
            tokio::time::sleep(SYNC_RECHECK).await;
        }
    }

    /// Subscribes to every object of a kind.
    pub fn subscribe<K: Kind>(&self) -> Subscription<K> {
        self.subscribe_to(Query::of::<K>())
    }

    /// Subscribes to the objects that `query` selects, decoded as `R`.
    ///
    /// Subscribe in the controller's `start`, before its future runs, so that metadata watches find this one to share.
    pub fn subscribe_to<R: Record>(&self, query: Query) -> Subscription<R> {
        self.subscription(&query, None)
    }

    /// For a subscriber that keeps no records. It hears of a change only if that is to its parts, and the old record
    /// or the new one passes the filter. Its store has every record all the same.
    pub fn subscribe_filtered<R: Record>(&self, query: Query, filter: Filter<R>) -> Subscription<R> {
        self.subscription(&query, Some(filter))
    }

    fn subscription<R: Record>(&self, query: &Query, filter: Option<Filter<R>>) -> Subscription<R> {
        let subscription = Subscription::new(self.watches.typed(query), query, filter);
        let mut syncing = lock(&self.syncing);
        syncing.retain(SyncHandle::is_syncing);
        syncing.push(subscription.sync_handle());
        subscription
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
    history: History,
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
        let watch = Arc::new(Watch::start(self.client.clone(), self.history.clone(), query, !running.paged_lists_only));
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
