//! Seeded histories with watches that lag and list again, requests that fail, lose their replies and land late, and
//! crashes, many of them right after a write. [`World`] checks the promises at every write and mount. Once the faults
//! stop, the cluster has to reach the wanted state and fall quiet.

use super::network::PROMPT;
use super::world::{CLAIMS, NODE_NAMES, World};
use super::*;
use fastrand::Rng;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const WATCHES: [&str; 3] = ["nodes", "volumeattachments", "pods"];
const PLACES: usize = NODE_NAMES.len() * CLAIMS.len();

#[derive(Default)]
struct Shared {
    is_calm: AtomicBool,
    requests: AtomicUsize,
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
    Network::new(cluster, move |request| {
        shared.requests.fetch_add(1, Relaxed);
        let is_write = ["create", "delete", "list"].iter().any(|verb| request.starts_with(verb));
        match rng.u8(..40) {
            _ if shared.is_calm.load(Relaxed) => PROMPT,
            0..3 => REFUSED,
            3 if is_write => Fate::Last,
            4..6 if is_write => LOST,
            6..12 if is_write => {
                shared.has_late_patch.fetch_or(request.starts_with("list"), Relaxed);
                Fate::Lost(Some(Duration::from_millis([0, 700, 3000, 15_000, 49_900][rng.usize(..5)])))
            }
            12..24 => Fate::Takes(Duration::from_millis(rng.u64(..500))),
            _ => PROMPT,
        }
    })
}

impl History {
    async fn new(seed: u64) -> Self {
        let (mut rng, world, shared) = (Rng::with_seed(seed), World::new(seed), Arc::default());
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
        // Each history has one or two volumes, which makes for contention, and only some have an outsider.
        let claims = [(); 2].map(|()| self.rng.usize(..CLAIMS.len()));
        let (meddles, mut is_lagging) = (self.rng.u8(..4) == 0, [false; WATCHES.len()]);
        for _ in 0..steps {
            let Self { rng, world, network, .. } = self;
            let (node, watch) = (rng.usize(..NODE_NAMES.len()), rng.usize(..WATCHES.len()));
            let place = node * CLAIMS.len() + claims[usize::from(rng.u8(..4) == 0)];
            let mut pause = rng.u64(..100);
            match rng.u8(..100) {
                0..20 => world.set_pod(place, rng.u8(..5) < 2),
                20..55 => world.kubelet_step(place),
                55..80 => world.driver_step(place, rng.u8(..6) == 0),
                80..86 => {
                    let lag = [None, Some(1000), Some(0), Some(0), Some(0)][rng.usize(..5)];
                    is_lagging[watch] = lag != Some(0);
                    network.lag(WATCHES[watch], lag.map(Duration::from_millis));
                }
                86 if rng.bool() => {
                    network.expire(WATCHES[watch]);
                    network.lag(WATCHES[watch], Some(Duration::ZERO));
                    (is_lagging[watch], pause) = (false, 5000);
                    world.note_gap();
                }
                87..90 if world.upset_node(NODE_NAMES[node], rng) => {
                    // The API keeps whole seconds, and no machine registers again within one of an attach.
                    self.pass(1000).await;
                    register(&self.world.cluster, NODE_NAMES[node]);
                }
                90 if meddles => world.meddle(place, rng),
                91 => network.go_down(),
                92..100 => pause = 1000 * [1, 1, 1, 3, 3, 11, 11, 55, 130, 370][rng.usize(..10)],
                _ => {}
            }
            self.pass(pause).await;
            if self.network.is_down() {
                is_lagging.fill(false);
                self.restart().await;
            } else if pause > 10_000 && !is_lagging.contains(&true) {
                self.world.note_informed();
            }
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
    history.churn(500).await;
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

/// `STERNPOST_SEEDS=10000` searches further.
#[test]
fn promises_hold_and_the_cluster_converges_under_faults() {
    let seeds = std::env::var("STERNPOST_SEEDS").map_or(24, |count| count.parse().expect("a number of seeds"));
    let (mut mounts, mut detaches) = (0, 0);
    for seed in 0..seeds {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let counts = runtime.block_on(play(seed as u64));
        (mounts, detaches) = (mounts + counts[0], detaches + counts[1]);
    }
    assert!(mounts > 2 * seeds && detaches > 2 * seeds, "too quiet: {mounts} mounts, {detaches} detaches");
    println!("{mounts} mounts, {detaches} detaches");
}
