//! Learning the server's release, and noticing an upgrade.

use std::time::Duration;

use client::{Client, ErrorKind};
use features::{Features, NEWEST, Overrides, Release};
use tokio::time::sleep;

use crate::connect::keep_trying;

pub(crate) const OLDEST_SUPPORTED: Release = Release(1, 31);
const ASK_EVERY: Duration = Duration::from_secs(10);

/// Returns once the server answers and accepts the credentials. On a control plane node it often starts after us.
pub(crate) async fn of_server(client: &Client) -> Option<Release> {
    let version = keep_trying("the API server", async || match client.version().await {
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(None),
        version => Ok(Some(version?)),
    });
    let version = version.await?;
    tracing::info!(server = client.server(), version = version.git_version, "connected");
    version.release()
}

/// A server that hides its release gets the newest rules, since the older ones would overlook its newer fields.
pub(crate) fn assumed(server: Option<Release>, overrides: &Overrides) -> Release {
    match server {
        Some(release) if release < OLDEST_SUPPORTED => {
            tracing::warn!("the server is older than Kubernetes {OLDEST_SUPPORTED}, the oldest that is supported");
        }
        Some(release) if release > NEWEST => {
            tracing::warn!("the API server is newer than {NEWEST}, the newest release that sternpost knows");
        }
        None if overrides.release.is_none() => {
            tracing::warn!("the API server does not tell its release; name it with --emulated-version");
        }
        _ => {}
    }
    server.unwrap_or(NEWEST)
}

/// Resolves with the server's new release, once that calls for other rules. It takes two answers in a row, since old
/// and new servers may take turns behind one address during an upgrade.
pub(crate) async fn changed(client: &Client, overrides: &Overrides, in_force: Features) -> Release {
    if overrides.release.is_some() {
        return std::future::pending().await;
    }
    let mut last = None;
    loop {
        sleep(ASK_EVERY).await;
        let Some(release) = client.version().await.ok().and_then(|version| version.release()) else { continue };
        if last.replace(release) == Some(release) && overrides.features(release) != in_force {
            return release;
        }
    }
}
