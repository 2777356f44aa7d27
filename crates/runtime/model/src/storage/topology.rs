//! Zone and region labels, and the node affinity that an in-tree volume has once a CSI driver serves it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};

use super::InTreePlugin;

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";

/// Restates a volume's zones, from its affinity or else its labels, under the label that the driver puts on nodes.
pub(super) fn migrate_affinity(
    plugin: InTreePlugin,
    affinity: Option<NodeSelector>,
    labels: &BTreeMap<String, String>,
) -> Option<NodeSelector> {
    let driver_zone = match plugin {
        InTreePlugin::AwsEbs => "topology.ebs.csi.aws.com/zone",
        InTreePlugin::GcePd => "topology.gke.io/zone",
        InTreePlugin::Cinder => "topology.cinder.csi.openstack.org/zone",
        _ => return affinity,
    };
    let mut terms = affinity.map(|affinity| affinity.node_selector_terms).unwrap_or_default();
    let in_affinity = [ZONE, BETA_ZONE].into_iter().find(|key| requirements(&mut terms, key).next().is_some());
    let zone_key = in_affinity.or([ZONE, BETA_ZONE].into_iter().find(|key| labels.contains_key(*key))).unwrap_or(ZONE);

    if !rename(&mut terms, zone_key, driver_zone) {
        let zones = labels.get(zone_key).into_iter().flat_map(|zones| zones.split("__"));
        let zones: Vec<String> = zones.filter(|zone| !zone.is_empty()).map(str::to_owned).collect();
        if !zones.is_empty() {
            let in_zones =
                NodeSelectorRequirement { key: driver_zone.into(), operator: "In".into(), values: Some(zones) };
            terms.resize(terms.len().max(1), NodeSelectorTerm::default());
            terms.iter_mut().for_each(|term| term.match_expressions.get_or_insert_default().push(in_zones.clone()));
        }
    }
    if zone_key == BETA_ZONE {
        rename(&mut terms, BETA_REGION, REGION);
    }
    (!terms.is_empty()).then_some(NodeSelector { node_selector_terms: terms })
}

fn requirements<'a>(
    terms: &'a mut [NodeSelectorTerm],
    key: &'a str,
) -> impl Iterator<Item = &'a mut NodeSelectorRequirement> {
    terms.iter_mut().flat_map(|term| term.match_expressions.iter_mut().flatten()).filter(move |rule| rule.key == key)
}

/// Renames a key if some requirement lists values for it, and says whether it did.
fn rename(terms: &mut [NodeSelectorTerm], old: &str, new: &str) -> bool {
    let has_values = requirements(terms, old).any(|rule| rule.values.as_ref().is_some_and(|values| !values.is_empty()));
    if has_values {
        requirements(terms, old).for_each(|rule| rule.key = new.to_owned());
    }
    has_values
}
