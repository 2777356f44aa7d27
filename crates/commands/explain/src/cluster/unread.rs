//! The resources that a snapshot lacks, and which answers cannot do without them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::{Result, bail};
use features::Feature;
use model::storage::PodSource;
use model::{Pod, Selector};
use placement::{Config, DefaultSpread, Profile};

use super::Snapshot;
use crate::output::Warnings;

pub(crate) const BUDGETS: &str = "poddisruptionbudgets";
pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const STORAGE_CLASSES: &str = "storageclasses";
/// What tells where a volume is and may go.
pub(crate) const VOLUMES: [&str; 5] = [CLAIMS, "persistentvolumes", "csidrivers", "csinodes", "volumeattachments"];
const DEVICES: [&str; 3] = ["resourceclaims", "deviceclasses", "resourceslices"];
/// Their selectors say which pods a default constraint spreads.
const SELECTORS: [&str; 4] = ["services", "replicationcontrollers", "replicasets", "statefulsets"];

/// By the resources' plurals.
#[derive(Default)]
pub(crate) struct Unread {
    /// Why each could not be listed in full.
    failed: BTreeMap<String, String>,
    /// Those of which a dump has no object. It may have left them out, or there may be none.
    absent: BTreeSet<&'static str>,
}

impl Unread {
    pub(super) fn add(&mut self, plural: &str, cause: String) {
        self.failed.entry(plural.into()).or_insert(cause);
    }

    pub(super) fn remove(&mut self, plural: &str) {
        self.failed.remove(plural);
    }

    pub(super) fn add_absent(&mut self, plural: &'static str) {
        self.absent.insert(plural);
    }

    pub(crate) fn lacks(&self, plural: &str) -> bool {
        self.failed.contains_key(plural) || self.absent.contains(plural)
    }

    /// Fails if one of these could not be listed. `question` is what they decide.
    pub(crate) fn require(&self, plurals: &[&str], question: impl Display) -> Result<()> {
        let lacking: Vec<_> = self.failed.iter().filter(|(plural, _)| plurals.contains(&plural.as_str())).collect();
        let Some((_, cause)) = lacking.first() else { return Ok(()) };
        let names: Vec<_> = lacking.iter().map(|(plural, _)| plural.as_str()).collect();
        bail!("cannot tell {question} without {}: {cause}", names.join(", "))
    }

    /// Names those of these that the answer has to do without. `consequence` follows "so".
    pub(crate) fn warn(&self, plurals: &[&str], consequence: impl Display, warnings: &mut Warnings) {
        let lacking: Vec<_> = plurals.iter().copied().filter(|plural| self.lacks(plural)).collect();
        if !lacking.is_empty() {
            let cause = if self.failed.is_empty() { "the dump has no" } else { "cannot list" };
            warnings.add(format!("{cause} {}, so {consequence}", lacking.join(", ")));
        }
    }
}

impl Snapshot {
    /// Fails if something unread could keep one of these pods off a node, or let it on.
    pub(crate) fn require_to_place<'a>(&self, mut pods: impl Iterator<Item = &'a Pod>, config: &Config) -> Result<()> {
        let deciding = self.deciding(config);
        pods.try_for_each(|pod| self.unread.require(&deciding(pod), format_args!("where pod {} fits", pod.meta)))
    }

    /// Like [`Self::require_to_place`], and also names the kinds that a dump lacks.
    pub(crate) fn check_to_place(&self, pod: &Pod, config: &Config, warnings: &mut Warnings) -> Result<()> {
        self.require_to_place([pod].into_iter(), config)?;
        self.unread.warn(&self.deciding(config)(pod), "the answer assumes that there are none", warnings);
        Ok(())
    }

    /// The resources that decide where a pod fits. What only weighs on the scores is left out.
    fn deciding(&self, config: &Config) -> impl Fn(&Pod) -> Vec<&'static str> {
        let has_unbound_claim = self.claims.iter().any(|claim| claim.volume_name.is_none());
        let repels_by_namespace = self.pods.iter().any(|pod| selects_namespaces(&pod.pod_rules.anti_affinity));
        let must_spread = config.profiles.iter().any(spreads_strictly);
        move |pod| {
            let rules = &pod.pod_rules;
            let has_volume = pod.volumes.iter().any(|volume| !matches!(volume.source, PodSource::Csi { .. }));
            let by_namespace = selects_namespaces(&rules.affinity) || selects_namespaces(&rules.anti_affinity);
            let wants_devices = !pod.claims.is_empty()
                || (self.features.has(Feature::DRAExtendedResource) && devices::may_want_devices(pod));
            let all = [
                (has_volume, &VOLUMES[..]),
                (has_volume, &[STORAGE_CLASSES]),
                (has_volume && has_unbound_claim, &["csistoragecapacities"]),
                (wants_devices, &DEVICES),
                (wants_devices && self.features.has(Feature::DRADeviceTaintRules), &["devicetaintrules"]),
                (by_namespace || repels_by_namespace, &["namespaces"]),
                (must_spread && rules.spread.is_empty(), &SELECTORS),
            ];
            all.into_iter().filter(|(matters, _)| *matters).flat_map(|(_, plurals)| plurals).copied().collect()
        }
    }
}

fn selects_namespaces(terms: &[model::AffinityTerm]) -> bool {
    let reads_labels = |selector: &Selector| !selector.requirements().is_empty();
    terms.iter().any(|term| reads_labels(&term.namespace_selector))
}

fn spreads_strictly(profile: &Profile) -> bool {
    matches!(&profile.default_spread, DefaultSpread::List(constraints) if constraints.iter().any(|it| it.required))
}
