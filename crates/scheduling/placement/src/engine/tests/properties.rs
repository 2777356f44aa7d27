//! The engine's promises, over random histories. `PLACEMENT_SEEDS=20000` runs more of them.

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::json;

use super::objects::{bound, node, pod};
use super::simulation::{Coverage, Simulation};
use super::story::Story;
use crate::Config;

#[test]
fn the_engine_decides_as_the_reference_promises_nothing_twice_and_leaves_no_fitting_pod_parked() {
    let seeds = std::env::var("PLACEMENT_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut coverage = Coverage::new();
    for seed in 0..seeds {
        let history = AssertUnwindSafe(|| {
            let mut simulation = Simulation::new(seed, &mut coverage);
            for steps in [100, 60, 30, 30, 10, 10, 5, 5, 5, 5, 5, 5] {
                (0..steps).for_each(|_| simulation.step());
                simulation.settle();
            }
        });
        assert!(catch_unwind(history).is_ok(), "seed {seed} failed");
    }
    assert!(coverage.contains_key("requeued"), "no victim was unbound in {coverage:?}");
    for kind in
        ["placed", "placed with volumes", "placed with devices", "refused", "preempted", "bind failed", "parked"]
    {
        assert!(coverage.get(kind).is_some_and(|count| *count >= 30), "too little of {kind:?} in {coverage:?}");
    }
}

#[test]
fn freed_room_goes_to_the_pods_that_would_get_it_if_every_parked_pod_were_attempted() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut hogs: Vec<_> = (0..8).map(|n| bound(&pod(&format!("hog{n}"), "1", json!({})), "a")).collect();
        let mut story = Story::new(Config::default(), &[node("a", "8")], &hogs.iter().collect::<Vec<_>>());
        let mut parked: Vec<_> = (0..30)
            .map(|n| {
                let spec = json!({"priority": random.i32(0..3), "preemptionPolicy": "Never"});
                pod(&format!("p{n}"), &format!("{}m", 100 * random.u32(1..25) + n), spec)
            })
            .collect();
        parked.iter().for_each(|pod| story.add(pod));
        assert_eq!(story.run().len(), parked.len());
        parked.sort_by_key(|pod| Reverse(pod.priority));
        let mut free = 0;
        while !hogs.is_empty() {
            for hog in hogs.drain(..random.usize(1..=hogs.len().min(3))) {
                story.delete(&hog);
                free += hog.requests.real.cpu;
                story.wait(random.u64(..1500));
            }
            let fitting = parked.extract_if(.., |pod| {
                let fits = pod.requests.real.cpu <= free;
                free -= if fits { pod.requests.real.cpu } else { 0 };
                fits
            });
            let expected: Vec<_> = fitting.map(|pod| format!("bind {} to a", pod.meta.name)).collect();
            assert_eq!(story.run(), expected, "seed {seed}");
        }
    }
}
