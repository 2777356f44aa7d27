//! The scheduler against a real API server. See `harness` for running the same tests against kube-scheduler.

mod configuration;
mod devices;
mod extenders;
mod faults;
mod harness;
mod mock_extender;
mod placing;
mod preemption;
mod production;
mod volumes;
