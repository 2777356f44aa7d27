//! The one table from release to behaviour. `docs/compatibility.md` repeats it, which a test checks.

use model::Release;

/// One behaviour that differs between releases.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub feature: Feature,
    pub name: &'static str,
    /// Whether the name is that of a Kubernetes feature gate, which `--feature-gates` can then set.
    pub is_gate: bool,
    /// The first release that has it by default.
    pub since: Option<Release>,
    pub description: &'static str,
}

macro_rules! table {
    (@gate gate) => { true };
    (@gate rule) => { false };
    (@since off) => { None };
    (@since $minor:literal) => { Some(Release(1, $minor)) };
    ($($since:tt $kind:ident $name:ident $description:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        pub enum Feature {
            $(#[doc = $description] $name,)*
        }

        pub const TABLE: &[Row] = &[$(Row {
            feature: Feature::$name,
            name: stringify!($name),
            is_gate: table!(@gate $kind),
            since: table!(@since $since),
            description: $description,
        },)*];
    };
}

table! {
    35 gate NominatedNodeNameForExpectation "A pod that waits for volumes or devices names its node, for autoscalers"
    35 rule ScoredDeviceAlternatives "Nodes with a claim's earlier `firstAvailable` choices score higher"
    35 rule IncompletePoolsSkipped "No device is allocated from a pool that lacks some of its slices"
    35 gate DeploymentReplicaSetTerminatingReplicas "Deployments and ReplicaSets report `terminatingReplicas`"
    35 rule GeneratedClaimsDoNotBlock "ResourceClaims from templates omit `blockOwnerDeletion`"
    35 rule UnissuedRequestsCleaned "A certificate request that is approved but not issued is deleted after a day"

    36 rule BalancedAllocationRatesChange "BalancedAllocation scores the change that the pod causes"
    36 rule ImageVolumeLocality "ImageLocality counts image volumes"
    36 gate NodeDeclaredFeatures "A pod goes only to a node that declares the features that it needs"
    36 rule PreBindVictimsRequeued "A victim of preemption that is not yet bound is requeued, not deleted"
    36 rule PortworxAlwaysMigrated "Volume limits count in-tree Portworx volumes as CSI on every node"
    36 gate DRAExtendedResource "An extended resource can be a device of a DeviceClass"
    36 gate DRADeviceTaints "Device taints bar allocation, and `NoExecute` evicts"
    36 gate DRAPartitionableDevices "Partitions of a device share its counters"
    36 gate DRAConsumableCapacity "A device is shared up to its capacity"
    36 gate DRADeviceBindingConditions "A pod is bound once its devices' binding conditions hold"
    36 rule ClaimBindingAuthorized "Allocating or reserving a ResourceClaim takes a permission on `resourceclaims/binding`"
    36 rule DeviceTimeoutRetried "A device search that times out is retried with backoff"
    36 gate MutableSchedulingDirectivesForSuspendedJobs "Suspending a Job clears its `startTime`"
    36 rule StorageMigratingCondition "A migration shows as `StorageMigrating` on its CRD"

    37 rule SeparateResourceTotals "A resizing pod holds the largest of its spec, allocated and actual totals"
    37 gate StorageCapacityScoring "VolumeBinding scores nodes by storage capacity"
    37 gate VolumeLimitScaling "A CSIDriver can keep pods off nodes that lack it"
    37 gate DRADeviceTaintRules "DeviceTaintRules taint devices"
    37 gate MaxUnavailableStatefulSet "A StatefulSet updates up to `maxUnavailable` pods at once"
    37 rule OnDeleteAdvancesRevision "An `OnDelete` StatefulSet advances `currentRevision`"
    37 gate HPAScaleToZero "An autoscaler scales to zero, and says so with `ScaledToZero`"
    37 gate HPAGeneration "An autoscaler and its conditions report `observedGeneration`"
    37 gate PersistentVolumeClaimUnusedSinceTime "A claim reports since when it is unused"
    37 gate ClusterTrustBundle "The API server's CA is published as a ClusterTrustBundle"
    37 gate PodCertificateRequest "Old PodCertificateRequests are deleted"
    37 gate StorageVersionMigrator "kube-controller-manager's `*` has the storage version migrator"
    37 rule StockMigratorRuns "Beside Kubernetes, `*` leaves out the migrator, since the stock one runs"

    off gate StorageVersionAPI "kube-controller-manager's `*` has the storage version collector"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_the_table() {
        let line = |row: &Row| {
            let since = row.since.map_or("Off".into(), |release| release.to_string());
            let gate = if row.is_gate { format!("`{}`", row.name) } else { String::new() };
            format!("| {since} | {} | {gate} |\n", row.description)
        };
        let table = format!("|---|---|---|\n{}\n", String::from_iter(TABLE.iter().map(line)));
        assert!(include_str!("../../../../docs/compatibility.md").contains(&table), "it should have\n{table}");
    }
}
