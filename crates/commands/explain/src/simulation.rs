//! The controllers and the scheduler's engine, run on a copy of the cluster until they rest.
//!
//! ```text
//! snapshot ──the objects that a question reaches──▶ simulator ◀──▶ controllers
//!     │                                              │    ▲
//!     └──every pod, as a record──▶ engine ◀──writes──┘    └──the engine, kubelets, provisioners, garbage collector
//! ```
//!
//! The clock is paused, and moves only when no controller has work. This module's loop then follows what they wrote.

mod admission;
mod collector;
mod controllers;
mod defaults;
mod index;
pub(crate) mod key;
mod kubelet;
mod loading;
mod pods;
mod provisioner;
mod scheduler;
mod stand_ins;
#[cfg(test)]
mod tests;
mod tracker;
mod unloading;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use client::lock;
use jiff::Timestamp;
use model::{Encoding, Node, Record, Selector, Text, Uid};
use serde_json::{Value, json};
use simulator::{Cluster, Refusal, Written};
use tokio::time::{Instant, sleep, timeout_at};

use self::admission::Admission;
use self::collector::Collection;
use self::controllers::Controllers;
pub(crate) use self::controllers::{Group, LARGE_ZONE, NODE_GRACE};
pub(crate) use self::defaults::complete;
pub(crate) use self::index::Index;
use self::key::{AUTOSCALERS, CLAIMS, Key, NODES, PODS, VOLUMES};
use self::kubelet::Kubelets;
pub(crate) use self::scheduler::{Preemption, Scheduler};
pub(crate) use self::tracker::{Departure, Origin, Provenance, belongs_to_node};
use self::unloading::Unloading;
use crate::json::{items, text};

/// The most that Kubernetes supports in a cluster.
pub(crate) const MAX_PODS: usize = 150_000;
/// Longer than any controller's backoff, so a cluster that is quiet for this long is at rest.
pub(crate) const REST: Duration = Duration::from_secs(20 * 60);
/// Long enough for whatever needs no backoff.
pub(crate) const PAUSE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(1);
const EARLIEST: Timestamp = Timestamp::constant(1_500_000_000, 0);
const MAX_STEPS: usize = 100_000;
const MAX_WRITES: usize = 2_000_000;

pub(crate) struct Simulation<'a> {
    pub(crate) index: &'a Index<'a>,
    pub(crate) cluster: Cluster,
    /// A deletion places no pods.
    scheduler: Option<Scheduler<'a>>,
    admission: Arc<Mutex<Admission>>,
    controllers: Controllers,
    collection: Collection,
    kubelets: Kubelets,
    unloading: Unloading,
    /// The snapshot no longer speaks for these objects.
    loaded: HashSet<Key>,
    /// Objects that wait, by rank, until the controllers have seen what they own. They wait as JSON text, since every
    /// node of a large cluster may be among them.
    deferred: BTreeMap<u8, BTreeMap<Key, String>>,
    /// Whether each owner that was reached has a controller here.
    workloads: HashMap<Uid, bool>,
    has_daemon_sets: bool,
    /// The loaded budgets, by namespace.
    budgets: HashMap<Text, BTreeMap<Key, Selector>>,
    /// Pods that a copy will replace, since their owner has no controller here.
    to_copy: HashSet<Uid>,
    /// Why pods last had to leave.
    cause: Origin,
    followed: usize,
    steps: usize,
}

/// Runs `play` on a paused clock, which takes a runtime and so a thread of its own.
pub(crate) fn run<T: Send>(play: impl AsyncFnOnce() -> Result<T> + Send) -> Result<T> {
    let on_paused_clock =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(play());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, on_paused_clock)?;
        thread.join().map_err(|_| anyhow!("the simulation panicked"))?
    })
}

impl<'a> Simulation<'a> {
    /// Without a configuration for the scheduler, it can only delete.
    pub(crate) fn new(index: &'a Index<'a>, config: Option<&placement::Config>) -> Result<Self> {
        let snapshot = index.snapshot;
        let admission = Arc::new(Mutex::new(Admission::new(snapshot.clone(), config.is_none())));
        // A dump may mention no time at all.
        let (now, rules) = (snapshot.now.max(EARLIEST), admission.clone());
        let cluster = Cluster::with_admission(now, move |resource, write| lock(&rules).admit(resource, write));
        for resource in index.resources() {
            cluster.add_to_discovery(&resource.api_version(), &resource.plural, &resource.kind, resource.namespaced);
        }
        let mut this = Self {
            index,
            scheduler: config.map(|config| Scheduler::new(config, snapshot)),
            admission,
            controllers: Controllers::new(&cluster, snapshot.features),
            cluster,
            collection: Collection::new(index),
            kubelets: Kubelets::new(snapshot),
            unloading: Unloading::default(),
            loaded: HashSet::new(),
            deferred: BTreeMap::new(),
            workloads: HashMap::new(),
            has_daemon_sets: false,
            budgets: HashMap::new(),
            to_copy: HashSet::new(),
            cause: Origin::Applied,
            followed: 0,
            steps: 0,
        };
        this.start(Group::Storage)?;
        this.start(Group::Jobs)?;
        if config.is_some() {
            this.start(Group::Workloads)?;
            this.load_what_claims_need();
        }
        Ok(this)
    }

    pub(crate) fn start(&mut self, group: Group) -> Result<()> {
        self.controllers.start(group)
    }

    pub(crate) fn admission(&self) -> MutexGuard<'_, Admission> {
        lock(&self.admission)
    }

    pub(crate) fn scheduler(&mut self) -> Result<&mut Scheduler<'a>> {
        self.scheduler.as_mut().context("this simulation has no scheduler")
    }

    pub(crate) fn into_scheduler(self) -> Result<Scheduler<'a>> {
        self.scheduler.context("this simulation has no scheduler")
    }

    pub(crate) fn node(&self, name: &Text) -> Option<&Arc<Node>> {
        self.scheduler.as_ref()?.nodes.get(name)
    }

    pub(crate) fn warn(&self, warning: impl Into<String>) {
        self.admission().warnings.insert(warning.into());
    }

    pub(crate) fn warnings(&self) -> BTreeSet<String> {
        let admission = self.admission();
        admission.warnings.iter().cloned().chain(admission.webhook_warning()).collect()
    }

    /// An object that has been loaded or made, if it is still there.
    pub(crate) fn get(&self, key: &Key) -> Option<Value> {
        let deferred = self.deferred.values().find_map(|objects| objects.get(key));
        deferred.and_then(|text| text.parse().ok()).or_else(|| self.cluster.get(&key.path()).ok())
    }

    /// Stores a change, with none of the server's checks.
    pub(crate) fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(mut object) = self.get(key) else { return };
        change(&mut object);
        match self.deferred.values_mut().find_map(|objects| objects.get_mut(key)) {
            Some(text) => *text = object.to_string(),
            None => self.store(key, object),
        }
    }

    pub(crate) fn create(&self, key: &Key, object: Value) -> Result<(), Refusal> {
        self.cluster.create(&key.collection(), object).map(drop)
    }

    /// What is gone already, or must stay, is left alone.
    pub(crate) fn delete(&self, key: &Key, options: Value) {
        let _ = self.cluster.delete(&key.path(), options);
    }

    /// Keeps the finalizers that `keep` picks. An object that is being deleted goes with its last.
    pub(crate) fn retain_finalizers(&self, key: &Key, keep: impl Fn(&str) -> bool) {
        let object = self.get(key).unwrap_or_default();
        let lifted = items(&object["metadata"]["finalizers"]).iter().filter(|it| !keep(text(it)));
        let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": Vec::from_iter(lifted)}});
        let _ = self.cluster.patch(&key.path(), patch);
    }

    fn store(&self, key: &Key, object: Value) {
        let _ = self.cluster.insert(&key.path(), object);
    }

    /// Returns once nothing has happened for `quiet`.
    pub(crate) async fn settle(&mut self, quiet: Duration) -> Result<()> {
        let mut deadline = Instant::now() + quiet;
        loop {
            sleep(TICK).await;
            if self.step()? {
                deadline = Instant::now() + quiet;
            } else if timeout_at(deadline, self.cluster.until_written()).await.is_err() {
                return Ok(());
            }
        }
    }

    /// Returns whether anything has happened.
    fn step(&mut self) -> Result<bool> {
        let writes = self.cluster.take_written();
        self.followed += writes.len();
        self.steps += 1;
        ensure!(
            self.steps <= MAX_STEPS && self.followed <= MAX_WRITES,
            "the cluster did not come to rest within the limits of {MAX_STEPS} steps and {MAX_WRITES} writes"
        );
        ensure!(self.admission().tracker.added <= MAX_PODS, "the change makes more than the limit of {MAX_PODS} pods");
        let mut is_busy = false;
        for written in &writes {
            // Reports on metrics go on for ever.
            is_busy |= written.resource != AUTOSCALERS;
            let key = Key::new(&written.resource, &written.namespace, &written.name);
            self.follow(&key, written).with_context(|| format!("{key}"))?;
        }
        if let Some((_, objects)) = self.deferred.pop_first() {
            for (key, text) in objects {
                self.store(&key, text.parse()?);
            }
            return Ok(true);
        }
        self.collect_garbage();
        self.start_waiting_pods();
        Ok(self.schedule() | is_busy)
    }

    fn follow(&mut self, key: &Key, written: &Written) -> Result<()> {
        if key.resource == PODS {
            return self.follow_pod(key, written);
        }
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.follow(written)?;
        }
        self.show_collector(key, &decode(&written.object)?, written);
        match &*key.resource {
            NODES if written.is_new => self.start_kubelet(&key.name.as_str().into()),
            CLAIMS if !written.is_gone => self.provision(key, written.is_new),
            VOLUMES if !written.is_gone => self.reclaim(key),
            _ => {}
        }
        Ok(())
    }
}

pub(crate) fn decode<R: Record>(json: &[u8]) -> Result<R> {
    Ok(R::decode(Encoding::Json, json)?.record)
}
