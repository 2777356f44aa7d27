//! The workload controllers on the real server, and the simulator that their other tests run on.

mod replica_sets;
mod sets;
mod simulator;

scenarios! { in
    replica_sets,
    sets,
    simulator,
}
