//! The manager's Lease. A process cannot change its controllers, so one that has run a controller still does.

use std::sync::LazyLock;

use client::{Client, ErrorKind, Path};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use metrics::LogLimiter;

use crate::{MANAGER, NAMESPACE, STERNPOST_SUFFIX};

/// How far the holder's clock may be behind the API server's, so that its predecessor's writes are not taken for its.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// The manager's leader, if it has led since before the manager made a write at the time `written`.
///
/// A Lease that may not be read names no one.
pub async fn leader_since(client: &Client, written: Timestamp) -> client::Result<Option<String>> {
    Ok(read(client).await?.and_then(|spec| holder_since(spec, written, client.now())))
}

/// Whether a manager leads. A Lease that may not be read names no one.
pub async fn has_leader(client: &Client) -> client::Result<bool> {
    Ok(read(client).await?.and_then(|spec| holder(spec, client.now())).is_some())
}

/// Whether the manager that leads is a sternpost.
pub(crate) async fn sternpost_leads(client: &Client) -> client::Result<bool> {
    let holder = read(client).await?.and_then(|spec| holder(spec, client.now()));
    Ok(holder.is_some_and(|(holder, _)| holder.ends_with(STERNPOST_SUFFIX)))
}

/// `None` if there is no Lease, or it may not be read.
async fn read(client: &Client) -> client::Result<Option<LeaseSpec>> {
    let path = Path::new("coordination.k8s.io", "v1", "leases").namespace(NAMESPACE).name(MANAGER);
    match client.get(&path).json::<Lease>().await {
        Ok(lease) => Ok(lease.spec),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            static LOG: LazyLock<LogLimiter> = LazyLock::new(LogLimiter::default);
            if LOG.allows(()) {
                tracing::warn!(%error, "cannot tell whether a kube-controller-manager leads");
            }
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// The living holder, and when it began to lead.
fn holder(spec: LeaseSpec, now: Timestamp) -> Option<(String, Timestamp)> {
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    let is_held = now.duration_since(spec.renew_time?.0) < duration;
    Some((spec.holder_identity.filter(|holder| is_held && !holder.is_empty())?, spec.acquire_time?.0))
}

fn holder_since(spec: LeaseSpec, written: Timestamp, now: Timestamp) -> Option<String> {
    holder(spec, now).filter(|(_, since)| written.duration_since(*since) > CLOCK_SKEW).map(|(holder, _)| holder)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    #[test]
    fn only_a_living_holder_that_led_at_the_time_of_the_write_is_named() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (holder, written, now, is_named) in [
            ("one", 150, 214, true),
            ("one", 150, 215, false),
            ("one", 90, 201, false),
            ("one", 103, 201, false),
            ("", 150, 201, false),
        ] {
            let spec = LeaseSpec {
                holder_identity: Some(holder.into()),
                acquire_time: Some(MicroTime(at(100))),
                renew_time: Some(MicroTime(at(200))),
                lease_duration_seconds: Some(15),
                ..LeaseSpec::default()
            };
            assert_eq!(holder_since(spec, at(written), at(now)).is_some(), is_named, "{holder:?} {written} {now}");
        }
    }
}
