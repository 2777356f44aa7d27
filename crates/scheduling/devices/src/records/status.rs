//! The status of a ResourceClaim.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use model::{NodeSelector, Shared, Text, Uid};
use serde::Deserialize;

use super::capacity::{WireAmounts, amounts};
use super::{Amounts, ClaimSpec, Flaw, PoolId, unreadable};

#[derive(Debug, PartialEq)]
pub(crate) struct Allocation {
    pub grants: Vec<Grant>,
    /// Where the devices can be used. `None` means everywhere.
    pub nodes: Option<Shared<NodeSelector>>,
    /// The sum over the chosen alternatives.
    pub preference: u32,
    pub binding: Binding,
}

/// One device of an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub pool: PoolId,
    pub device: Text,
    /// Such a grant leaves the device free for others.
    pub admin_access: bool,
    /// `None` takes the whole device.
    pub share: Option<Shared<Share>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub id: Uid,
    pub consumed: Amounts,
}

/// What the drivers have reported of the devices' binding conditions.
#[derive(Debug, PartialEq)]
pub(crate) enum Binding {
    /// All are true, or there are none.
    Ready,
    /// With the `allocationTimestamp`, in seconds since the Unix epoch.
    Pending(Option<i64>),
    /// With the failure condition's reason and message.
    Failed(Text),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WireStatus {
    allocation: Option<WireAllocation>,
    reserved_for: Option<Vec<WireConsumer>>,
    devices: Option<Vec<WireDeviceStatus>>,
}

#[derive(Deserialize)]
struct WireConsumer {
    uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireAllocation {
    devices: Option<WireResults>,
    node_selector: Option<core::NodeSelector>,
    allocation_timestamp: Option<Time>,
}

#[derive(Deserialize)]
struct WireResults {
    results: Option<Vec<WireResult>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireResult {
    request: Option<Text>,
    driver: Text,
    pool: Text,
    device: Text,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    consumed_capacity: WireAmounts,
    binding_conditions: Option<Vec<String>>,
    binding_failure_conditions: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct WireDeviceStatus {
    driver: Text,
    pool: Text,
    device: Text,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    conditions: Option<Vec<WireCondition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl WireStatus {
    pub(super) fn reserved_for(&self) -> Vec<Uid> {
        self.reserved_for.iter().flatten().map(|entry| entry.uid.as_str().into()).collect()
    }

    /// An allocation holds its devices even if it has a flaw.
    pub(super) fn allocation(self, spec: Option<&ClaimSpec>) -> Option<(Allocation, Option<Flaw>)> {
        let wire = self.allocation?;
        let results = wire.devices.and_then(|devices| devices.results).unwrap_or_default();
        let nodes = wire.node_selector.as_ref().map(NodeSelector::from_api).transpose().map_err(unreadable);
        let flaw = nodes.as_ref().err().cloned();
        let alternatives = spec.iter().flat_map(|spec| &spec.requests).flat_map(|request| &request.alternatives);
        let chosen = alternatives.filter(|it| results.iter().any(|result| result.request.as_ref() == Some(&it.name)));
        let since = wire.allocation_timestamp.map(|time| time.0.as_second());
        let allocation = Allocation {
            preference: chosen.map(|alternative| alternative.preference).sum(),
            binding: binding(&results, &self.devices.unwrap_or_default(), since),
            grants: results.into_iter().map(grant).collect(),
            nodes: nodes.ok().flatten().map(Shared::new),
        };
        Some((allocation, flaw))
    }
}

fn grant(result: WireResult) -> Grant {
    let consumed = amounts(result.consumed_capacity);
    Grant {
        pool: PoolId { driver: result.driver, name: result.pool },
        device: result.device,
        admin_access: result.admin_access == Some(true),
        share: result.share_id.map(|id| Share { id: id.as_str().into(), consumed }.into()),
    }
}

fn binding(results: &[WireResult], statuses: &[WireDeviceStatus], since: Option<i64>) -> Binding {
    let mut binding = Binding::Ready;
    for result in results {
        let Some(awaited @ [_, ..]) = result.binding_conditions.as_deref() else { continue };
        let own = statuses.iter().filter(|it| {
            (&it.driver, &it.pool, &it.device) == (&result.driver, &result.pool, &result.device)
                && (it.share_id.is_none() || it.share_id == result.share_id)
        });
        let holding = own.flat_map(|it| it.conditions.iter().flatten()).filter(|it| it.status == "True");
        let find = |kind: &String| holding.clone().find(|condition| condition.r#type == *kind);
        if let Some(failure) = result.binding_failure_conditions.iter().flatten().find_map(find) {
            return Binding::Failed(format!("reason={}, message={:?}", failure.reason, failure.message).into());
        }
        if !awaited.iter().all(|kind| find(kind).is_some()) {
            binding = Binding::Pending(since);
        }
    }
    binding
}
