//! Drives the core through random histories: lagging and broken watches, failed requests, lost replies and restarts.

mod cluster;
mod world;

use world::{Removed, World};

const SEEDS: u64 = 200;

#[test]
fn only_garbage_is_deleted_and_all_of_it() {
    let (mut collected, mut recorded) = (0, 0);
    for seed in 0..SEEDS {
        let world = World::run(seed, None).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        collected += world.cluster.collected;
        recorded += world.recorded;
    }
    assert!(collected > 1000 && recorded > 100, "the histories are too tame: {collected}, {recorded}");
}

#[test]
fn every_safeguard_is_needed() {
    for (removed, harm) in [
        (Removed::VersionPrecondition, "deleted an object that is not garbage"),
        (Removed::BothPreconditions, "deleted an object that is not garbage"),
        (Removed::LiveReads, "deleted an object that is not garbage"),
        (Removed::ProofOfAbsence, "deleted an object that is not garbage"),
        (Removed::CatchUp, "deleted an orphan"),
        (Removed::ForegroundCatchUp, "ended a foreground deletion early"),
        (Removed::Ledger, "deleted an orphan"),
    ] {
        let harmed = |seed| World::run(seed, Some(removed)).is_err_and(|fault| fault.starts_with(harm));
        assert!((0..10 * SEEDS).any(harmed), "no history went wrong without {removed:?}");
    }
}
