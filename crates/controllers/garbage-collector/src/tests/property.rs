//! Random histories: users edit the cluster through lagging watches, failed requests, lost replies, outages and restarts.

use std::collections::HashSet;

use client::{Method, uptime};
use fastrand::Rng;
use model::{Text, Uid};
use tokio::time::sleep;

use super::oracle::{EARLY, Oracle, SAME_UID};
use super::*;
use crate::ObjectId;

pub(super) const HOLD: &str = "example.test/hold";

struct World {
    rng: Rng,
    rig: Rig,
    /// A foreground deletion then may end without a dependent that no watch has shown, and an owner that cannot be looked
    /// up counts as orphaned if another object with its UID is.
    has_outages: bool,
    /// The path of the object that the collector last asked for.
    last_read: Arc<Mutex<String>>,
    oracle: Oracle,
    /// How much of the history the oracle has followed.
    followed: usize,
    /// A correct reference to every object that ever existed.
    references: Vec<OwnerRef>,
    /// The kind and UID of every object and of every reference.
    named: HashSet<(Text, Uid)>,
}

async fn run(seed: u64) -> World {
    let (watch_lag, latency) = (Duration::from_secs(4), Duration::from_millis(200));
    let faults = Faults { watch_lag, latency, failed_writes: 0.1, lost_replies: 0.1 };
    let rig = Rig { faults, unread_wait: Duration::from_secs(2), ..Rig::new() };
    let (last_read, oracle, references, named) = Default::default();
    let has_outages = seed % 2 == 1;
    let mut world =
        World { rng: Rng::with_seed(seed), rig, has_outages, last_read, oracle, followed: 0, references, named };
    let (mut gate, forever) = (WriteGate::open(), Duration::from_secs(3600));
    let mut process = world.rig.start(&gate, seed);
    world.set_outage(None);
    for _ in 0..200 {
        sleep(Duration::from_millis(world.rng.u64(..300))).await;
        world.follow(true);
        match world.rng.u8(..100) {
            0..2 => {
                gate = if world.rng.bool() { WriteGate::open() } else { WriteGate::leased(forever, 1) };
                process = world.rig.start(&gate, world.rng.u64(..));
            }
            2..12 => gate.open_until(0, uptime() + forever),
            12..16 if has_outages => {
                let kind = world.rng.choice([None, Some(0), Some(1), Some(2)]).unwrap();
                world.set_outage(kind);
            }
            _ => world.act_as_user(),
        }
        world.follow(false);
    }

    gate.open_until(0, uptime() + forever);
    world.set_outage(None);
    for ((kind, ..), object) in world.oracle.objects.clone() {
        world.release_hold(kind, object);
    }
    world.follow(false);
    // Writes still fail, so a key's backoff may be long.
    for _ in 0..30 {
        sleep(Duration::from_secs(100)).await;
        world.follow(true);
        if world.unfinished(&process).await.is_empty() {
            break;
        }
    }
    let unfinished = world.unfinished(&process).await;
    world.oracle.faults.extend(unfinished);
    world
}

impl World {
    fn follow(&mut self, is_by_collector: bool) {
        for change in self.rig.cluster.history().iter().skip(self.followed) {
            self.oracle.follow(change, is_by_collector);
            self.followed += 1;
        }
        self.oracle
            .faults
            .retain(|fault| !(self.has_outages && [EARLY, SAME_UID].iter().any(|it| fault.starts_with(it))));
    }

    /// One kind is forbidden, or discovery omits it. A tenth of the other reads of objects fail.
    fn set_outage(&mut self, broken: Option<usize>) {
        let (cluster, is_omitted, mut rng) = (&self.rig.cluster, self.rng.bool(), self.rng.fork());
        for (at, (plural, kind, namespaced)) in KINDS.into_iter().enumerate() {
            cluster.remove_from_discovery(plural);
            if !(is_omitted && broken == Some(at)) {
                cluster.add_to_discovery(API_VERSION, plural, kind, namespaced);
            }
        }
        let last_read = self.last_read.clone();
        self.rig.intercept(move |request| {
            if broken.is_some_and(|kind| request.uri().path().contains(&format!("/{}", KINDS[kind].0))) {
                return if is_omitted { Interception::Refuse(404, "") } else { Interception::Refuse(403, "Forbidden") };
            }
            let (uri, is_read) = (request.uri().to_string(), request.method() == Method::GET && names_object(request));
            let fails = is_read && rng.u8(..10) == 0;
            if is_read {
                lock(&last_read).clone_from(&uri);
            }
            if fails { Interception::Refuse(500, "InternalError") } else { Interception::Pass }
        });
    }

    fn act_as_user(&mut self) {
        // Races need an object that the collector is working on, or one that the watches may not have shown yet.
        let focus = self.rng.u8(..3);
        let candidates = self.oracle.objects.iter().filter(|((kind, ..), object)| match focus {
            0 => path(*kind, object) == *lock(&self.last_read),
            1 => self.references.iter().rev().take(4).any(|recent| recent.uid == object.uid),
            _ => true,
        });
        let existing = self.rng.choice(Vec::from_iter(candidates)).map(|((kind, ..), object)| (*kind, object.clone()));
        match (self.rng.u8(..11), existing) {
            (0..=4, _) | (_, None) => self.create(),
            (5..=6, Some((kind, object))) => {
                let kept: Vec<_> = object.owners.iter().filter(|_| self.rng.bool()).cloned().collect();
                let owners = kept.into_iter().chain(self.reference()).collect();
                self.update(kind, &Meta { owners, ..object });
            }
            (7, Some((kind, object))) => self.release_hold(kind, object),
            (_, Some((kind, object))) if !object.deleting => {
                let policy = self.rng.choice(["Background", "Foreground", "Orphan"]);
                self.rig.cluster.delete(&path(kind, &object), json!({"propagationPolicy": policy})).unwrap();
            }
            _ => {}
        }
    }

    fn update(&self, kind: usize, object: &Meta) {
        self.rig.cluster.request(Method::PUT, &path(kind, object), to_json(object)).unwrap();
    }

    fn release_hold(&self, kind: usize, object: Meta) {
        let finalizers = object.finalizers.iter().filter(|name| **name != HOLD).cloned().collect();
        self.update(kind, &Meta { finalizers, ..object });
    }

    fn create(&mut self) {
        let kind = self.rng.choice([0, 0, 0, 1, 1, 2]).unwrap();
        let namespace =
            Text::from(if KINDS[kind].2 { self.rng.choice(["a", "a", "a", "a", "b"]).unwrap() } else { "" });
        // Few names, so that they are reused.
        let name = model::Name::from(self.rng.u8(..4).to_string());
        if self.oracle.objects.contains_key(&(kind, namespace.clone(), name.clone())) {
            return;
        }
        // A reference of the wrong kind must not come true, or its owner's absence would not be final.
        let shared = self.references.last().map(|last| last.uid.clone()).filter(|_| self.rng.u8(..4) == 0);
        let shared = shared.filter(|uid| !self.named.contains(&(KINDS[kind].1.into(), uid.clone())));
        let uid = shared.unwrap_or_else(|| Uid::from(format!("uid-{}", self.references.len()).as_str()));
        self.named.insert((KINDS[kind].1.into(), uid.clone()));
        let owners = (0..self.rng.choice([0, 1, 1, 1, 2]).unwrap()).filter_map(|_| self.reference()).collect();
        let finalizer = [HOLD, "orphan", "foregroundDeletion"].get(self.rng.usize(..10)).map(|&name| Text::from(name));
        let object =
            Meta { namespace, name, uid, owners, finalizers: finalizer.into_iter().collect(), deleting: false };
        self.references.push(reference_to(kind, &object));
        self.rig.cluster.insert(&path(kind, &object), to_json(&object)).unwrap();
    }

    /// Mostly a sound reference to a recent object, which may be gone or be the dependent itself.
    fn reference(&mut self) -> Option<OwnerRef> {
        let mut reference = self.rng.choice(self.references.iter().rev().take(4))?.clone();
        reference.block_owner_deletion = self.rng.u8(..4) > 0;
        match self.rng.u8(..25) {
            0 => reference.kind = "Unserved".into(),
            1 => reference.kind = KINDS[self.rng.usize(..KINDS.len())].1.into(),
            2 => reference.name = self.rng.u8(..4).to_string().into(),
            3 => reference.api_version = format!("{GROUP}/v1beta1").as_str().into(),
            _ => {}
        }
        self.named.insert((reference.kind.clone(), reference.uid.clone()));
        Some(reference)
    }

    async fn unfinished(&self, process: &Process) -> Vec<String> {
        let mut faults = self.oracle.unfinished();
        let edges = |object: &Meta| object.owners.iter().map(ObjectId::of_owner).collect::<HashSet<_>>().len();
        let graph = process.viewer.dot(Vec::new()).await.unwrap();
        let ledger = self.rig.cluster.get(LEDGER).unwrap_or_default()["data"].take();
        let is_quiet = self.rig.cluster.history().last().is_none_or(|change| change.at.elapsed().as_secs() > 60);
        for (holds, fault) in [
            (is_quiet, "never came to rest"),
            (
                graph.matches(" -> ").count() == self.oracle.objects.values().map(edges).sum::<usize>(),
                "the graph differs",
            ),
            (ledger.as_object().is_none_or(|data| data.is_empty()), "left entries in the ledger"),
        ] {
            faults.extend((!holds).then(|| fault.to_owned()));
        }
        faults
    }
}

#[tokio::test(start_paused = true)]
async fn only_garbage_is_deleted_and_all_of_it() {
    let seeds = std::env::var("STERNPOST_SEEDS").map_or(20, |count| count.parse().unwrap());
    let (mut collected, mut recorded) = (0, 0);
    for seed in 0..seeds as u64 {
        let World { oracle, rig, .. } = run(seed).await;
        assert!(oracle.faults.is_empty(), "seed {seed}: {:#?}", oracle.faults);
        collected += oracle.collected;
        recorded += rig.cluster.history().iter().filter(|change| change.resource == "configmaps").count();
    }
    assert!(collected > 3 * seeds && recorded > seeds, "the histories are too tame: {collected}, {recorded}");
}
