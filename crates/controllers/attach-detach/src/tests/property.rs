//! Seeded histories with watches that lag and list again, requests that fail, lose their replies and land late, and
//! crashes, many of them right after a write. [`World`] checks the promises at every write and mount. Once the faults
//! stop, the cluster has to reach the wanted state and fall quiet.

use super::network::PROMPT;
use super::world::{NODE_NAMES, World};
use super::*;
use client::lock;
use fastrand::Rng;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use tokio::sync::Notify;

const WATCHES: [&str; 3] = ["nodes", "volumeattachments", "pods"];
const PLACES: usize = 2 * NODE_NAMES.len();

#[derive(Default)]
struct Shared {
    is_calm: AtomicBool,
    requests: AtomicUsize,
    request_sent: Notify,
    /// The node of the latest request.
    busy_node: Mutex<Option<usize>>,
    /// Such a patch can undo a later one, and is then rightly reported as stale.
    has_late_patch: AtomicBool,
}

struct History {
    rng: Rng,
    world: World,
    shared: Arc<Shared>,
    network: Network,
    running: JoinHandle<anyhow::Result<()>>,
}

fn unreliable(cluster: &Cluster, shared: &Arc<Shared>, mut rng: Rng) -> Network {
    let shared = shared.clone();
    // Lost writes make for long waits, so some processes have few.
    let rarity = [40, 160][rng.usize(..2)];
    Network::new(cluster, move |request| {
        shared.requests.fetch_add(1, Relaxed);
        *lock(&shared.busy_node) = request.split(' ').find_map(|word| NODE_NAMES.iter().position(|it| *it == word));
        shared.request_sent.notify_waiters();
        let is_write = ["create", "delete", "list"].iter().any(|verb| request.starts_with(verb));
        match rng.u8(..rarity) {
            _ if shared.is_calm.load(Relaxed) => PROMPT,
            0..3 => REFUSED,
            3 if is_write => Fate::Last,
            4..6 if is_write => LOST,
            6..12 if is_write => {
                shared.has_late_patch.fetch_or(request.starts_with("list"), Relaxed);
                Fate::Lost(Some(Duration::from_millis([0, 700, 3000, 15_000, 49_900][rng.usize(..5)])))
            }
            _ => Fate::Takes(Duration::from_millis(rng.u64(..200))),
        }
    })
}

impl History {
    async fn new(seed: u64) -> Self {
        // One volume gets most of the steps, which makes for contention.
        let claims = [["one", "two"], ["san", "one"], ["one", "many"], ["many", "san"]][seed as usize % 4];
        let (mut rng, world, shared) = (Rng::with_seed(seed), World::new(seed, claims), Arc::default());
        let network = unreliable(&world.cluster, &shared, rng.fork());
        let running = start(&network, &WriteGate::open(), &Options::default());
        let mut history = Self { rng, world, shared, network, running };
        history.pass(20).await;
        history
    }

    async fn pass(&mut self, milliseconds: u64) {
        self.world.check();
        sleep(Duration::from_millis(milliseconds)).await;
        self.world.check();
    }

    async fn restart(&mut self) {
        self.running.abort();
        self.network.go_down();
        self.pass(10).await;
        self.world.note_restart();
        self.network = unreliable(&self.world.cluster, &self.shared, self.rng.fork());
        self.running = start(&self.network, &WriteGate::open(), &Options::default());
        self.pass(20).await;
    }

    async fn churn(&mut self, steps: usize) {
        // Each history has its own slow watches, and only some have an outsider or nodes that fail.
        let usual_lags = [(); WATCHES.len()].map(|()| [0, 0, 700][self.rng.usize(..3)]);
        let (meddles, has_failing_nodes) = (self.rng.u8(..4) == 0, self.rng.bool());
        // For how many more steps each watch shows nothing.
        let mut held = [0_u8; WATCHES.len()];
        for _ in 0..steps {
            let Self { rng, world, network, shared, .. } = self;
            // A step is most telling on the node of a request that is under way.
            let busy_node = lock(&shared.busy_node).take();
            let node = busy_node.unwrap_or_else(|| rng.usize(..NODE_NAMES.len()).min(rng.usize(..NODE_NAMES.len())));
            let (name, place, watch) = (NODE_NAMES[node], 2 * node + usize::from(rng.u8(..5) == 0), rng.usize(..3));
            let mut pause = rng.u64(..600);
            match rng.u8(..100) {
                // The worst moment for a pod to come back, if the request is part of a detach.
                step if step >= 80 && busy_node.is_some() => {
                    (held[0], held[2]) = (rng.u8(..8), rng.u8(..8));
                    world.set_pod(place, true);
                    world.kubelet_step(place);
                }
                0..35 => {
                    world.set_pod(place, rng.u8(..3) == 0);
                    (0..rng.u8(..6)).for_each(|_| world.kubelet_step(place));
                }
                35..45 => (0..PLACES).for_each(|place| world.kubelet_step(place)),
                45..72 => (0..PLACES).for_each(|place| world.driver_step(place, rng.u8(..6) == 0)),
                72..78 => held[watch] = rng.u8(..12),
                78 => {
                    network.expire(WATCHES[watch]);
                    network.lag(WATCHES[watch], Some(Duration::ZERO));
                    world.note_gap();
                    self.pass(5000).await;
                }
                79..81 if has_failing_nodes => world.upset_node(name, rng),
                81..84 if has_failing_nodes && world.has_node(name) => {
                    world.cluster.delete(&format!("{NODES}/{name}"), Value::Null).unwrap();
                    world.set_pod(place, rng.u8(..4) == 0);
                }
                81..92 if !world.has_node(name) => {
                    // The API keeps whole seconds, and no machine registers again within one of an attach.
                    self.pass(1000).await;
                    register(&self.world.cluster, name);
                    self.pass(200).await;
                    if self.rng.bool() {
                        self.network.go_down();
                    }
                }
                92 if meddles => world.meddle(place, rng),
                93 if rng.bool() => network.go_down(),
                94..100 => pause = 1000 * [1, 1, 1, 3, 3, 3, 11, 11, 11, 55, 130, 370][rng.usize(..12)],
                _ => {}
            }
            for (index, watch) in WATCHES.iter().enumerate() {
                self.network.lag(watch, (held[index] == 0).then_some(Duration::from_millis(usual_lags[index])));
            }
            let shared = self.shared.clone();
            tokio::select! {
                biased;
                () = self.pass(pause) => {}
                () = shared.request_sent.notified(), if pause < 1000 => self.world.check(),
            }
            if self.network.is_down() {
                self.restart().await;
            } else if pause > 100_000 && held == [0; WATCHES.len()] {
                self.world.note_informed();
            }
            held = held.map(|steps| steps.saturating_sub(1));
            let is_excused =
                |kind: &String| kind.starts_with("node_status") && self.shared.has_late_patch.load(Relaxed);
            if !logged("kind=").iter().all(is_excused) && !meddles {
                self.world.fail("the controller takes its own write for someone else's");
            }
        }
    }

    /// Lets everything work without faults, until nothing has happened for longer than any timeout.
    async fn converge(&mut self) {
        self.shared.is_calm.store(true, Relaxed);
        WATCHES.iter().for_each(|watch| self.network.lag(watch, Some(Duration::ZERO)));
        let mut quiet = 0;
        for _ in 0..200 {
            let activity = |it: &Self| (it.world.checked, it.shared.requests.load(Relaxed));
            let before = activity(self);
            for place in (0..2 * PLACES).map(|step| step / 2) {
                self.world.kubelet_step(place);
                self.world.driver_step(place, false);
                self.world.check();
            }
            self.pass(if quiet == 0 { 1000 } else { 25_000 }).await;
            if self.network.is_down() {
                self.restart().await;
            }
            quiet = if activity(self) == before { quiet + 1 } else { 0 };
            if quiet > 16 {
                return self.world.check_converged();
            }
        }
        self.world.fail("the controller never falls quiet");
    }
}

/// Returns the numbers of mounts and of detaches.
async fn play(seed: u64) -> [usize; 2] {
    let mut history = History::new(seed).await;
    history.churn(700).await;
    let counts = [history.world.mounts, history.world.detaches];
    history.converge().await;
    (0..PLACES).for_each(|place| history.world.set_pod(place, false));
    history.converge().await;
    if !IS_EMPTY.get() {
        history.world.fail("the controller keeps state for volumes that are gone");
    }
    LOG.take();
    counts
}

/// `STERNPOST_SEEDS=1000` searches further.
#[test]
fn promises_hold_and_the_cluster_converges_under_faults() {
    let seeds = std::env::var("STERNPOST_SEEDS").map_or(16, |count| count.parse().expect("a number of seeds"));
    let (mut mounts, mut detaches) = (0, 0);
    for seed in 0..seeds {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let counts = runtime.block_on(play(seed as u64));
        (mounts, detaches) = (mounts + counts[0], detaches + counts[1]);
    }
    assert!(mounts > 8 * seeds && detaches > 8 * seeds, "too quiet: {mounts} mounts, {detaches} detaches");
}
