use std::collections::BTreeMap;

use anyhow::{Error, bail};
use features::{Overrides, Release, TABLE};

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

/// Turning one of these gates off turns its controller off, even if that is named.
const SWITCHES: &[(&str, &str)] = &[
    ("APIServerIdentity", STORAGE_VERSION_GC),
    ("InformerResourceVersion", MIGRATOR),
    ("StorageVersionAPI", STORAGE_VERSION_GC),
    ("StorageVersionMigrator", MIGRATOR),
];

/// The release in which a fixed value became the default. Before it, the other value asks for nothing.
const DEFAULT_SINCE: &[(&str, Release)] = &[
    ("JobManagedBy", Release(1, 32)),
    ("InPlacePodVerticalScaling", Release(1, 33)),
    ("DRAAdminAccess", Release(1, 34)),
    ("DRAPrioritizedList", Release(1, 34)),
    ("DRASchedulerFilterTimeout", Release(1, 34)),
    ("DynamicResourceAllocation", Release(1, 34)),
    ("PodLevelResources", Release(1, 34)),
    ("PodObservedGenerationTracking", Release(1, 34)),
    ("PreferSameTrafficDistribution", Release(1, 34)),
    ("VolumeAttributesClass", Release(1, 34)),
];

/// It has the gates of releases before and after 1.34 too, since a command line may come from any of them.
const FIXED: &[Fixed] = &[
    Fixed {
        gates: &[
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

/// The last value of each gate that was given.
pub(crate) struct Gates(BTreeMap<String, bool>);

impl Gates {
    pub(crate) fn new(overrides: &Overrides) -> Self {
        Self(overrides.gates.iter().cloned().collect())
    }

    pub(crate) fn streaming_lists(&self) -> bool {
        self.0.get(STREAMING_LISTS) != Some(&false)
    }

    pub(crate) fn portworx_unregistered(&self) -> bool {
        self.0.get(PORTWORX_UNREGISTER) == Some(&true)
    }

    pub(crate) fn turn_off(&self, controller: Controller) -> bool {
        SWITCHES.iter().any(|(gate, name)| *name == controller.name && self.0.get(*gate) == Some(&false))
    }

    /// What is refused on one release is refused on every later one.
    pub(crate) fn refusals(&self, running: &[Controller], release: Release) -> Vec<Error> {
        self.0.iter().filter_map(|(name, value)| check(name, *value, running, release).err()).collect()
    }

    pub(crate) fn warn_of_idle_ones(&self) {
        for (name, value) in &self.0 {
            if !settable().any(|gate| gate == name) && !fixed(name).any(|fixed| fixed.value == *value) {
                tracing::warn!("feature gate {name} has no effect");
            }
        }
    }
}

/// The gates that work either way.
fn settable() -> impl Iterator<Item = &'static str> {
    let by_release = TABLE.iter().filter(|row| row.is_gate).map(|row| row.name);
    by_release.chain(HONOURED).chain(SWITCHES.iter().map(|(gate, _)| *gate))
}

fn fixed(name: &str) -> impl Iterator<Item = &'static Fixed> {
    FIXED.iter().filter(move |fixed| fixed.gates.contains(&name))
}

fn check(name: &str, value: bool, running: &[Controller], release: Release) -> anyhow::Result<()> {
    if DEFAULT_SINCE.iter().any(|(gate, since)| *gate == name && release < *since) {
        return Ok(());
    }
    for Fixed { controllers, advice, .. } in fixed(name).filter(|fixed| fixed.value != value) {
        if let Some(one) = running.iter().find(|it| controllers.is_empty() || controllers.contains(&it.name)) {
            bail!("feature gate {name}={value} is not supported: {one} behaves as with {name}={}{advice}", !value);
        }
    }
    if name == "AllBeta" || (name == "AllAlpha" && value) {
        bail!("feature gate {name}={value} is not supported: name the gates that you need");
    }
    // Two edits can make another real gate, such as CRDObservedGenerationTracking.
    let is_near = |known: &&str| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= 1;
    let known = FIXED.iter().flat_map(|fixed| fixed.gates).copied().chain(settable());
    match known.filter(is_near).max_by_key(|known| *known == name) {
        Some(meant) if meant != name => bail!("unknown feature gate {name:?}; did you mean {meant}?"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::named;

    fn gates(flag: &str) -> anyhow::Result<Gates> {
        let gates = flag.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?;
        Ok(Gates::new(&Overrides::new(None, &gates)))
    }

    fn resolve(flag: &str, running: &str) -> anyhow::Result<Gates> {
        let gates = gates(flag)?;
        gates.refusals(&[named(running).unwrap()], features::OLDEST).pop().map_or(Ok(gates), Err)
    }

    #[test]
    fn a_releases_own_default_and_its_other_gates_pass() {
        for (flag, first_refused) in [
            ("JobManagedBy=false", Some(32)),
            ("InPlacePodVerticalScaling=false", Some(33)),
            ("DynamicResourceAllocation=false", Some(34)),
            ("PodDeletionCost=false", Some(31)),
            ("CRDObservedGenerationTracking=true,InformerResourceVersion=false,APIServerIdentity=false", None),
        ] {
            let (gates, all) = (gates(flag).unwrap(), Vec::from_iter(crate::CONTROLLERS));
            let is_refused = |minor: &u32| !gates.refusals(&all, Release(1, *minor)).is_empty();
            assert_eq!((31..=37).find(is_refused), first_refused, "{flag}");
        }
    }

    #[test]
    fn the_controllers_exist() {
        let names = FIXED.iter().flat_map(|fixed| fixed.controllers).chain(SWITCHES.iter().map(|(_, name)| name));
        assert!({ names }.all(|name| named(name).is_some_and(|it| it.name == *name)));
        assert!(DEFAULT_SINCE.iter().all(|(gate, _)| fixed(gate).next().is_some()));
    }

    #[test]
    fn the_last_value_of_a_gate_wins() {
        let gates =
            resolve("GenericWorkload=true, kube:WatchListClient=False,GenericWorkload=0,NodeSwap=t,", SCHEDULER);
        assert!(gates.is_ok_and(|gates| !gates.streaming_lists() && !gates.portworx_unregistered()));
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
            ("GenericWorkload", true, "resourceclaim-controller"),
        ] {
            let refusal = resolve(&format!("{gate}={value}"), controller).err().unwrap().to_string();
            assert!(refusal.starts_with(&format!("feature gate {gate}={value} is not supported")), "{refusal}");
            assert!(resolve(&format!("{gate}={}", !value), controller).is_ok(), "{gate}");
        }
    }
}
