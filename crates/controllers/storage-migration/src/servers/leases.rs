//! The identity Leases, which show what API servers there are and what time it is for them.

use std::time::Duration;

use client::{Client, Path};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use model::Resource;
use sha2::{Digest, Sha256};

use crate::engine::List;

pub(crate) const LEASES: Resource = Resource { group: "coordination.k8s.io", version: "v1", plural: "leases" };
pub(crate) const NAMESPACE: &str = "kube-system";
pub(crate) const SELECTOR: &str = "apiserver.kubernetes.io/identity=kube-apiserver";

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(super) lease: String,
    pub(super) host: Option<String>,
    pub(super) renewed: Timestamp,
}

impl Identity {
    pub(super) fn name(&self) -> &str {
        self.host.as_ref().unwrap_or(&self.lease)
    }
}

/// A hash as an API server's metrics spell it.
pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

/// The servers whose Leases have not expired. One that has stopped may come back as it was.
pub(crate) async fn list(client: &Client) -> client::Result<Vec<Identity>> {
    let call = client.get(&Path::from(LEASES).namespace(NAMESPACE)).query("labelSelector", SELECTOR);
    let leases = call.json::<List<Lease>>().await?.items.unwrap_or_default();
    let renewed = |lease: &Lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0);
    let latest = leases.iter().filter_map(renewed).max().unwrap_or_default();
    let identity = |lease: Lease| {
        let (renewed, seconds) = (renewed(&lease)?, lease.spec?.lease_duration_seconds.unwrap_or(i32::MAX));
        (latest.duration_since(renewed) <= SignedDuration::from_secs(seconds.into())).then(|| Identity {
            lease: lease.metadata.name.unwrap_or_default(),
            host: lease.metadata.labels.and_then(|mut labels| labels.remove("kubernetes.io/hostname")),
            renewed,
        })
    };
    Ok(leases.into_iter().filter_map(identity).collect())
}

/// How long ago a server's clock showed `time`, at the least. Our own clock may be wrong, so it has no part in this.
pub(crate) fn elapsed(identities: &[Identity], time: Timestamp) -> Duration {
    let now = identities.iter().map(|identity| identity.renewed).min();
    now.and_then(|now| now.duration_since(time).try_into().ok()).unwrap_or_default()
}
