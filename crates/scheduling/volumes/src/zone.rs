//! VolumeZone: the zone and region labels of a pod's volumes must agree with the node's.

use std::sync::LazyLock;

use model::storage::topology::{BETA_REGION, BETA_ZONE, REGION, ZONE};
use model::storage::{Claim, PersistentVolume};
use model::{Node, Pod, Text};

use crate::claims::{self, Key};
use crate::{Rejection, Volumes};

/// Each label of a volume, and the label to try on a node that lacks it.
static LABELS: LazyLock<[(Text, Text); 4]> = LazyLock::new(|| {
    [(BETA_ZONE, ZONE), (BETA_REGION, REGION), (ZONE, ZONE), (REGION, REGION)].map(|(a, b)| (a.into(), b.into()))
});

#[derive(Debug)]
pub(crate) struct Needs(Vec<Place>);

#[derive(Debug)]
struct Place {
    labels: &'static (Text, Text),
    allowed: Vec<Text>,
}

impl Needs {
    pub(crate) fn of(pod: &Pod, state: &Volumes) -> Result<Option<Self>, Rejection> {
        let mut places = Vec::new();
        for (key, source) in claims::of_pod(pod) {
            let volume = match volume_of(&key, state) {
                Ok(Some(volume)) => volume,
                // What is wrong with an ephemeral volume's claim is for VolumeBinding to say.
                Err(rejection) if !source.is_ephemeral() => return Err(rejection),
                _ => continue,
            };
            places.extend(LABELS.iter().filter_map(|labels| {
                // A list with an empty entry is malformed, and restricts nothing.
                let allowed = volume.labels.get(&labels.0)?.split("__").map(|it| (!it.is_empty()).then(|| it.into()));
                Some(Place { labels, allowed: allowed.collect::<Option<_>>()? })
            }));
        }
        Ok((!places.is_empty()).then_some(Self(places)))
    }

    pub(crate) fn check(&self, node: &Node) -> Result<(), Rejection> {
        let is_within = |Place { labels: (label, fallback), allowed }: &Place| {
            node.labels.get(label).or_else(|| node.labels.get(fallback)).is_some_and(|value| allowed.contains(value))
        };
        if self.0.iter().all(is_within) || LABELS.iter().all(|(label, _)| node.labels.get(label).is_none()) {
            return Ok(());
        }
        Err(Rejection::unresolvable("node(s) had no available volume zone"))
    }
}

/// `None` for a claim that waits for the pod to be placed.
fn volume_of<'a>(key: &Key, state: &'a Volumes) -> Result<Option<&'a PersistentVolume>, Rejection> {
    let claim = state.claim(key)?;
    let Some(name) = &claim.volume_name else { return check_may_stay_unbound(claim, state).map(|()| None) };
    Ok(Some(state.pool.get(name).ok_or_else(|| Rejection::not_found("persistentvolume", name))?))
}

/// VolumeBinding refuses these claims first, unless the profile disables it.
fn check_may_stay_unbound(claim: &Claim, state: &Volumes) -> Result<(), Rejection> {
    if claim.class.is_empty() {
        return Err(Rejection::unresolvable("PersistentVolumeClaim had no pv name and storageClass name"));
    }
    match state.classes.get(&claim.class) {
        Some(class) if class.waits_for_consumer => Ok(()),
        Some(_) => Err(Rejection::unresolvable("PersistentVolume had no name")),
        None => Err(Rejection::not_found("storageclass.storage.k8s.io", &claim.class)),
    }
}
