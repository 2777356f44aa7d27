//! A seeded model test. The planner runs against a simulated API server, kubelets and driver, through watches that
//! lag and relist and requests that fail, lose their replies and land late. [`cluster`] checks the promises at every
//! write and mount, and once the faults stop the cluster has to reach the wanted state and fall idle.

mod cluster;
mod controller;

use cluster::{Cluster, NODES, VOLUMES};
use controller::Controller;
use std::time::{Duration, Instant};

struct Simulation {
    rng: fastrand::Rng,
    cluster: Cluster,
    controller: Controller,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let cluster = Cluster::new(seed, Instant::now());
        Self { rng: fastrand::Rng::with_seed(seed), controller: Controller::start(&cluster), cluster }
    }

    /// Runs `steps` random steps, crashing right after the write with the given number or else at random.
    fn churn(&mut self, steps: usize, mut crash_after_write: Option<usize>) {
        let crashes_at_random = crash_after_write.is_none();
        // Each history has its own slow watch, if any, and only some have an outsider.
        let (slow_watch, meddling) = (self.rng.usize(..5), self.rng.u8(..3) == 0);
        // A narrow choice of volumes makes for more contention.
        let volumes = self.rng.usize(..VOLUMES)..=self.rng.usize(..VOLUMES);
        let volumes = *volumes.start().min(volumes.end())..=*volumes.start().max(volumes.end());
        for _ in 0..steps {
            let Self { rng, cluster, controller } = self;
            let (node, volume) = (rng.usize(..NODES), rng.usize(volumes.clone()));
            match rng.u8(..100) {
                0..4 => cluster.add_pod(node, volume),
                4..10 => cluster.remove_pod(rng),
                10..24 => _ = cluster.kubelet_step(node, volume),
                24..36 => _ = cluster.driver_step(rng.usize(..), rng.u8(..6) == 0),
                36..60 => {
                    let watch = rng.usize(..3);
                    if watch != slow_watch || rng.u8(..8) == 0 {
                        controller.deliver(watch, rng.usize(1..4));
                    }
                }
                60..74 => _ = controller.serve(cluster, rng, true),
                74..88 => _ = controller.reply(cluster.now, rng),
                88..90 => controller.land_late(cluster, rng),
                90 => controller.relist(cluster, rng.usize(..3)),
                91 if rng.bool() => cluster.upset_node(node, rng),
                92 if meddling => cluster.meddle(node, volume, rng),
                93 if crashes_at_random && rng.u8(..3) == 0 => controller.crash(cluster, rng),
                _ => {
                    let seconds = [1, 1, 1, 3, 3, 11, 11, 130, 370][rng.usize(..9)];
                    controller.pass_time(cluster, Duration::from_secs(seconds), rng);
                }
            }
            if crash_after_write.take_if(|write| cluster.writes >= *write).is_some() {
                controller.crash(cluster, rng);
            }
            if controller.has_reported_a_foreign_write() && !meddling {
                cluster.fail("the planner takes its own write for someone else's");
            }
            controller.watch(cluster);
            // Skipping a turn lets several changes be decided on together, and a short one leaves some undecided.
            match rng.u8(..8) {
                0 | 1 => {}
                2 => controller.plan(cluster, rng.usize(1..4)),
                _ => controller.plan(cluster, usize::MAX),
            }
        }
    }

    /// Lets everything work without faults until nothing is left to do.
    fn settle(&mut self) {
        let Self { rng, cluster, controller } = self;
        for _ in 0..500 {
            let mut busy = cluster.run_kubelets_and_driver();
            controller.watch(cluster);
            busy |= (0..3).map(|watch| controller.deliver(watch, usize::MAX)).sum::<usize>() > 0;
            controller.plan(cluster, usize::MAX);
            while controller.serve(cluster, rng, false) | controller.reply(cluster.now, rng) {
                busy = true;
            }
            match controller.next_deadline() {
                _ if busy => {}
                Some(deadline) => controller.pass_time(cluster, deadline.duration_since(cluster.now), rng),
                None => return,
            }
        }
        cluster.fail("the planner never falls idle");
    }

    fn converge(&mut self) {
        self.settle();
        self.cluster.check_converged();
        self.cluster.remove_all_pods();
        self.settle();
        self.cluster.check_converged();
        if !self.controller.has_forgotten_everything() {
            self.cluster.fail("the planner keeps state for volumes that are gone");
        }
    }
}

/// `STERNPOST_SEEDS=100000` searches further.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("STERNPOST_SEEDS").map_or(default, |count| count.parse().expect("a number of seeds"))
}

#[test]
fn promises_hold_and_state_converges_under_faults() {
    let (mut mounts, mut detaches) = (0, 0);
    for seed in seeds(300) {
        let mut simulation = Simulation::new(seed);
        simulation.churn(1500, None);
        mounts += simulation.cluster.mounts;
        detaches += simulation.cluster.detaches;
        simulation.converge();
    }
    assert!(mounts > 300 && detaches > 300, "the histories are too quiet: {mounts} mounts, {detaches} detaches");
}

#[test]
fn promises_hold_and_state_converges_with_a_crash_after_every_write() {
    for seed in 0..12 {
        for write in 1.. {
            let mut simulation = Simulation::new(seed);
            simulation.churn(800, Some(write));
            let crashed = simulation.cluster.writes >= write;
            simulation.converge();
            if !crashed {
                break;
            }
        }
    }
}
