use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context, bail};

use crate::selection::Controller::{self, AttachDetach, Scheduler};

const STREAMING_LISTS: &str = "WatchListClient";
const PORTWORX_UNREGISTER: &str = "InTreePluginPortworxUnregister";
const HONOURED: [&str; 2] = [STREAMING_LISTS, PORTWORX_UNREGISTER];

/// Gates that change a controller's decisions, each with the only value that sternpost implements.
const FIXED: &[(&str, Controller, bool)] = &[
    ("CSIMigrationPortworx", AttachDetach, true),
    ("DRAAdminAccess", Scheduler, true),
    ("DRAConsumableCapacity", Scheduler, false),
    ("DRADeviceBindingConditions", Scheduler, false),
    ("DRADeviceTaints", Scheduler, false),
    ("DRAExtendedResource", Scheduler, false),
    ("DRAPartitionableDevices", Scheduler, false),
    ("DRAPrioritizedList", Scheduler, true),
    ("DynamicResourceAllocation", Scheduler, true),
    ("InPlacePodVerticalScaling", Scheduler, true),
    ("MatchLabelKeysInPodAffinity", Scheduler, true),
    ("MatchLabelKeysInPodTopologySpread", Scheduler, true),
    ("NodeInclusionPolicyInPodTopologySpread", Scheduler, true),
    ("NominatedNodeNameForExpectation", Scheduler, false),
    ("PodLevelResources", Scheduler, true),
    ("SidecarContainers", Scheduler, true),
    ("StorageCapacityScoring", Scheduler, false),
    ("VolumeAttributesClass", Scheduler, true),
];

/// One item of `--feature-gates`. A stray comma leaves an empty one.
#[derive(Clone, Debug)]
pub(crate) struct Gate(Option<(String, bool)>);

impl FromStr for Gate {
    type Err = anyhow::Error;

    fn from_str(item: &str) -> anyhow::Result<Self> {
        if item.trim().is_empty() {
            return Ok(Self(None));
        }
        let (name, value) = item.split_once('=').context("expected NAME=true or NAME=false")?;
        let value = match value.trim() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => bail!("expected NAME=true or NAME=false"),
        };
        Ok(Self(Some((name.trim().trim_start_matches("kube:").to_owned(), value))))
    }
}

/// The gates that can be set either way.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Gates {
    pub(crate) streaming_lists: bool,
    pub(crate) portworx_unregistered: bool,
}

impl Gates {
    pub(crate) fn resolve(gates: &[Gate], running: &[Controller]) -> anyhow::Result<Self> {
        let mut gates: BTreeMap<_, _> = gates.iter().filter_map(|gate| gate.0.clone()).collect();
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
    let known = FIXED.iter().map(|(name, ..)| *name).chain(HONOURED);
    let is_near = |known: &&str| strsim::levenshtein(&known.to_lowercase(), &name.to_lowercase()) <= 2;
    match FIXED.iter().find(|(fixed, ..)| *fixed == name) {
        Some((_, _, implemented)) if value == *implemented => {}
        Some((_, controller, implemented)) if running.contains(controller) => {
            bail!("feature gate {name}={value} is not supported: {controller} behaves as with {name}={implemented}");
        }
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

    fn resolve(flag: &str, running: Controller) -> anyhow::Result<Gates> {
        Gates::resolve(&flag.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?, &[running])
    }

    #[test]
    fn the_last_value_of_a_gate_wins() {
        let gates =
            resolve("DRADeviceTaints=true, kube:WatchListClient=False,DRADeviceTaints=0,NodeSwap=t,", Scheduler);
        assert_eq!(gates.unwrap(), Gates { streaming_lists: false, portworx_unregistered: false });
    }

    #[test]
    fn a_gate_is_refused_only_where_it_would_change_decisions() {
        for flag in
            ["DRADeviceTaints=true", "PodLevelResources=false", "AllAlpha=true", "DraDeviceTaint=true", "A", "A=x"]
        {
            assert!(resolve(flag, Scheduler).is_err(), "{flag}");
        }
        assert!(resolve("DRADeviceTaints=true,AllAlpha=false", Controller::NodeTtl).is_ok());
    }
}
