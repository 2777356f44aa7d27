//! The scheduler: it feeds the `placement` engine from the cluster, and carries out what the engine decides.

mod config;

pub use config::{ClientConnection, Configuration, LeaderElection, Options};
