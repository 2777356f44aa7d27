use std::collections::BTreeMap;

use anyhow::bail;
use features::{Overrides, TABLE};

use crate::descriptor::Controller;

const SCHEDULER: &str = "scheduler";
const ATTACH_DETACH: &str = "persistentvolume-attach-detach-controller";
const MIGRATOR: &str = "storage-version-migrator-controller";
const STORAGE_VERSION_GC: &str = "storageversion-garbage-collector-controller";
const STREAMING_LISTS: &str = "WatchListClient";
const PORTWORX_UNREGISTER: &str = "InTreePluginPortworxUnregister";
const HONOURED: [&str; 2] = [STREAMING_LISTS, PORTWORX_UNREGISTER];

/// Gates that change what some controllers do, and the only value of them that sternpost implements.
struct Fixed {
    gates: &'static [&'static str],
    value: bool,
    /// Their names. None means all.
    controllers: &'static [&'static str],
    /// Follows the refusal of the other value.
    advice: &'static str,
}

const LEAVE_IT_OUT: &str = "; to turn the controller off, use --controllers";

/// It has the gates of releases before and after 1.34 too, since a command line may come from any of them.
const FIXED: &[Fixed] = &[
    Fixed {
        gates: &[
            "CSIStorageCapacity",
            "DRAAdminAccess",
            "DRAPrioritizedList",
            "DynamicResourceAllocation",
            "InPlacePodVerticalScaling",
            "MatchLabelKeysInPodAffinity",
            "MatchLabelKeysInPodTopologySpread",
            "MinDomainsInPodTopologySpread",
            "NodeInclusionPolicyInPodTopologySpread",
            "PodDisruptionConditions",
            "PodLevelResources",
            "PodObservedGenerationTracking",
            "PodSchedulingReadiness",
            "ReadWriteOncePod",
            "SidecarContainers",
            "VolumeAttributesClass",
        ],
        value: true,
        controllers: &[SCHEDULER],
        advice: "",
    },
    Fixed {
        gates: &[
            "DRAControlPlaneController",
            "DRAListTypeAttributes",
            "DRANodeAllocatableResources",
            "DRAWorkloadResourceClaims",
            "GangScheduling",
            "GenericWorkload",
            "InPlacePodVerticalScalingSchedulerPreemption",
            "TaintTolerationComparisonOperators",
            "TopologyAwareWorkloadScheduling",
            "VolumeCapacityPriority",
            "WorkloadAwarePreemption",
        ],
        value: false,
        controllers: &[SCHEDULER],
        advice: "",
    },
    Fixed {
        gates: &["DRASchedulerFilterTimeout"],
        value: true,
        controllers: &[SCHEDULER],
        advice: "; for searches without a limit, set the DynamicResources plugin's filterTimeout to 0s",
    },
    Fixed { gates: &["CSIMigrationPortworx"], value: true, controllers: &[SCHEDULER, ATTACH_DETACH], advice: "" },
    Fixed {
        gates: &["PreferSameTrafficDistribution"],
        value: true,
        controllers: &["endpointslice-controller"],
        advice: "",
    },
    Fixed { gates: &["NodeOutOfServiceVolumeDetach"], value: true, controllers: &[ATTACH_DETACH], advice: "" },
    Fixed {
        gates: &["InformerResourceVersion", "StorageVersionMigrator"],
        value: true,
        controllers: &[MIGRATOR],
        advice: LEAVE_IT_OUT,
    },
    Fixed {
        gates: &["APIServerIdentity", "StorageVersionAPI"],
        value: true,
        controllers: &[STORAGE_VERSION_GC],
        advice: LEAVE_IT_OUT,
    },
    Fixed {
        gates: &[
            "ElasticIndexedJob",
            "JobBackoffLimitPerIndex",
            "JobManagedBy",
            "JobPodFailurePolicy",
            "JobPodReplacementPolicy",
            "JobSuccessPolicy",
            "PodIndexLabel",
        ],
        value: true,
        controllers: &["job-controller"],
        advice: "",
    },
    Fixed {
        gates: &["DRAResourcePoolStatus", "DRAWorkloadResourceClaims", "GenericWorkload"],
        value: false,
        controllers: &["resourceclaim-controller"],
        advice: "",
    },
    Fixed { gates: &["WorkloadWithJob"], value: false, controllers: &["job-controller"], advice: "" },
    Fixed {
        gates: &["PodDeletionCost"],
        value: true,
        controllers: &["replicaset-controller", "replicationcontroller-controller"],
        advice: "",
    },
    Fixed { gates: &["CronJobsScheduledAnnotation"], value: true, controllers: &["cronjob-controller"], advice: "" },
    Fixed {
        gates: &["CoordinatedLeaderElection"],
        value: false,
        controllers: &[],
        advice: "; it takes its Lease itself, and registers no LeaseCandidate",
    },
];

/// The gates that can be set either way.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Gates {
    pub(crate) streaming_lists: bool,
    pub(crate) portworx_unregistered: bool,
}

impl Gates {
    pub(crate) fn resolve(overrides: &Overrides, running: &[Controller]) -> anyhow::Result<Self> {
        let mut gates: BTreeMap<_, _> = overrides.gates.iter().cloned().collect();
        let honoured = Self {
            streaming_lists: gates.remove(STREAMING_LISTS).unwrap_or(true),
            portworx_unregistered: gates.remove(PORTWORX_UNREGISTER).unwrap_or(false),
        };
        for (name, value) in &gates {
            check(name, *value, running)?;
        }
        Ok(honoured)
    }
}

fn check(name: &str, value: bool, running: &[Controller]) -> anyhow::Result<()> {
    let by_release = TABLE.iter().filter(|row| row.is_gate).map(|row| row.name);
    let known = FIXED.iter().flat_map(|fixed| fixed.gates).copied().chain(HONOURED).chain(by_release.clone());
    let is_near = |known: &&str| strsim::levenshtein(&known.to_lowercase(), &name.to_lowercase()) <= 2;
    let rows = FIXED.iter().filter(|fixed| fixed.gates.contains(&name));
    for Fixed { controllers, advice, .. } in rows.clone().filter(|fixed| fixed.value != value) {
        if let Some(one) = running.iter().find(|it| controllers.is_empty() || controllers.contains(&it.name)) {
            bail!("feature gate {name}={value} is not supported: {one} behaves as with {name}={}{advice}", !value);
        }
    }
    match { rows }.next() {
        Some(fixed) if value == fixed.value => {}
        _ if { by_release }.any(|gate| gate == name) => {}
        None if name == "AllBeta" || (name == "AllAlpha" && value) => {
            bail!("feature gate {name}={value} is not supported: name the gates that you need");
        }
        None if let Some(meant) = { known }.find(is_near) => {
            bail!("unknown feature gate {name:?}; did you mean {meant}?")
        }
        _ => tracing::warn!("feature gate {name} has no effect"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::named;

    fn resolve(flag: &str, running: &str) -> anyhow::Result<Gates> {
        let gates = flag.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?;
        Gates::resolve(&Overrides::new(None, &gates), &[named(running).unwrap()])
    }

    #[test]
    fn the_controllers_exist() {
        assert!(
            FIXED.iter().flat_map(|fixed| fixed.controllers).all(|name| named(name).is_some_and(|it| it.name == *name))
        );
    }

    #[test]
    fn the_last_value_of_a_gate_wins() {
        let gates =
            resolve("GenericWorkload=true, kube:WatchListClient=False,GenericWorkload=0,NodeSwap=t,", SCHEDULER);
        assert_eq!(gates.unwrap(), Gates { streaming_lists: false, portworx_unregistered: false });
    }

    #[test]
    fn a_gate_is_refused_only_where_it_would_change_decisions() {
        for flag in
            ["GenericWorkload=true", "PodLevelResources=false", "AllAlpha=true", "DraDeviceTaint=true", "A", "A=x"]
        {
            assert!(resolve(flag, SCHEDULER).is_err(), "{flag}");
        }
        assert!(resolve("GenericWorkload=true,AllAlpha=false", "ttl").is_ok());
    }

    #[test]
    fn a_refusal_names_the_gate_and_its_other_value_passes() {
        for (gate, value, controller) in [
            ("CoordinatedLeaderElection", true, "ttl"),
            ("DRASchedulerFilterTimeout", false, SCHEDULER),
            ("CSIMigrationPortworx", false, SCHEDULER),
            ("TaintTolerationComparisonOperators", true, SCHEDULER),
            ("StorageVersionMigrator", false, MIGRATOR),
            ("GenericWorkload", true, "resourceclaim-controller"),
            ("StorageVersionAPI", false, STORAGE_VERSION_GC),
        ] {
            let refusal = resolve(&format!("{gate}={value}"), controller).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("feature gate {gate}={value} is not supported")), "{refusal}");
            assert!(resolve(&format!("{gate}={}", !value), controller).is_ok(), "{gate}");
        }
    }
}
