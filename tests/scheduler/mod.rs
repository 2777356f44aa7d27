//! The scheduler against a real API server.
//!
//! `TEST_SCHEDULER=kube-scheduler` runs the real one instead, and ignores the scenarios listed as differing there.

mod configuration;
mod devices;
mod extenders;
mod faults;
mod mock_extender;
mod placing;
mod preemption;
mod production;
mod scene;
mod volumes;

pub(crate) use scene::is_upstream;

scenarios! { in
    configuration,
    devices,
    extenders,
    faults,
    placing,
    preemption,
    production,
    volumes,
}
