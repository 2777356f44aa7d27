//! Warns of a server that may have scheduling features we have never heard of.

use client::{Client, Release};

const NEWEST_TESTED: Release = Release(1, 34);

pub(crate) async fn warn_if_untested(client: Client) {
    match client.release().await {
        Ok(Some(release)) if release > NEWEST_TESTED => tracing::warn!(
            server = release.to_string(),
            "the API server is newer than {NEWEST_TESTED}, whose scheduling rules these are",
        ),
        Ok(_) => {}
        Err(error) => tracing::debug!("cannot read the API server's version: {error}"),
    }
}
