//! The scheduling engine.

mod config;

pub use config::{Config, DefaultSpread, Extender, FitArgs, Plugin, Profile, ScoringStrategy};
