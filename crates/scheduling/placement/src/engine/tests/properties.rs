//! The engine's promises, over random histories. `PLACEMENT_SEEDS=20000` runs more of them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::simulation::{Coverage, Simulation};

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
