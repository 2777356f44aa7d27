//! The TTL controllers against a real API server.

mod jobs;
mod nodes;
mod rig;

scenarios! { in
    jobs,
    nodes,
}
