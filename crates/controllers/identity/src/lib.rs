//! The controllers of accounts, tokens and certificates.
//!
//! Secrets and ConfigMaps are watched by field selector, and their records keep flags and digests in place of contents.
//! Keys are used only on blocking threads, and nothing that holds a key or a token prints it.

pub mod accounts;
pub mod bootstrap;
pub mod certificates;
mod config_map;
mod document;
#[cfg(test)]
mod fixtures;
pub mod legacy_tokens;
mod namespaces;
pub mod pod_certificates;
pub mod root_ca;
mod sync_metrics;
mod time;
pub mod tokens;
pub mod trust_bundle;
mod wire;

/// For the controllers that have no flag for it. One namespace's slow webhook then leaves workers for the others.
const WORKERS: usize = 5;

/// An empty flag is one that is not set.
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}

/// Runs `work` away from the controllers' thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn positive_duration(text: &str) -> anyhow::Result<std::time::Duration> {
    let duration = model::parse_go_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be longer than 0");
    Ok(duration)
}
