//! Objects that need something which sternpost lacks. The controllers' own records say which those are.

use std::collections::BTreeMap;

use client::{Client, Discovery, Path};
use devices::{DeviceClass, ResourceClaim, ResourceSlice};
use futures::future::join_all;
use model::{
    DecodeError, Encoding, Format, Kind, Meta, Pod, Record, Resource,
    storage::{Disk, PersistentVolume, VolumeSource},
};

use crate::{
    findings::Findings,
    read::{Seen, list},
};

/// What is lacking, and the next step.
type Lack = (String, &'static str);
type Inspect = fn(Encoding, &[u8]) -> Result<(Meta, Vec<Lack>), DecodeError>;
/// For one resource, the objects with each lack.
pub(super) type Lacking = (&'static str, Seen<BTreeMap<Lack, Vec<String>>>);

const KINDS: [(Resource, Format, Inspect); 5] = [
    kind::<Pod>(pod),
    kind::<PersistentVolume>(volume),
    kind::<DeviceClass>(|encoding, object| flawed(encoding, object, DeviceClass::flaw)),
    kind::<ResourceClaim>(|encoding, object| flawed(encoding, object, ResourceClaim::flaw)),
    kind::<ResourceSlice>(|encoding, object| flawed(encoding, object, ResourceSlice::flaw)),
];
const KEEP_SCHEDULER: &str = "Do without it, or keep the stock scheduler.";

const fn kind<K: Kind>(inspect: Inspect) -> (Resource, Format, Inspect) {
    (K::RESOURCE, K::FORMAT, inspect)
}

fn flex_volume() -> Lack {
    let next = "Move to a CSI driver. A FlexVolume that needs neither step goes on working.";
    ("sternpost neither attaches nor expands FlexVolumes".into(), next)
}

fn pod(encoding: Encoding, object: &[u8]) -> Result<(Meta, Vec<Lack>), DecodeError> {
    let (pod, mut lacks) = (Pod::decode(encoding, object)?.record, Vec::new());
    if pod.is_active() {
        lacks.extend(pod.volumes.iter().any(|it| matches!(it.disk(), Some(Disk::Flex(_)))).then(flex_volume));
        // A pod that has its node counts too, since its replacement will not.
        let field = Pod::unsupported_field(encoding, object)?.filter(|_| *pod.scheduler_name() == "default-scheduler");
        lacks.extend(field.map(|field| (format!("sternpost does not support {field}"), KEEP_SCHEDULER)));
    }
    Ok((pod.meta, lacks))
}

fn volume(encoding: Encoding, object: &[u8]) -> Result<(Meta, Vec<Lack>), DecodeError> {
    let volume = PersistentVolume::decode(encoding, object)?.record;
    let flex = matches!(volume.source, VolumeSource::Disk(Disk::Flex(_))).then(flex_volume);
    let next = "Set the reclaim policy to Retain, or use an external provisioner.";
    let reclaim = storage::binder::unsupported_reclaim(&volume, object).map(|lack| (lack, next));
    Ok((volume.meta, flex.into_iter().chain(reclaim).collect()))
}

fn flawed<R: Record>(
    encoding: Encoding,
    object: &[u8],
    flaw: fn(&R) -> Option<&str>,
) -> Result<(Meta, Vec<Lack>), DecodeError> {
    let record = R::decode(encoding, object)?.record;
    let lack = flaw(&record).map(|flaw| (format!("No device is allocated for an object that {flaw}"), KEEP_SCHEDULER));
    Ok((record.meta().clone(), Vec::from_iter(lack)))
}

pub(super) async fn read(client: &Client, discovery: &Discovery) -> Vec<Lacking> {
    let is_served = |it: &Resource| discovery.versions(it.group, it.plural).any(|api| api.version == it.version);
    let read = async |(resource, format, inspect): (Resource, Format, Inspect)| {
        let mut lacking = BTreeMap::<_, Vec<_>>::new();
        let listed = list(client, &Path::from(resource), format, |encoding, object| {
            let (meta, lacks) = inspect(encoding, object)?;
            lacks.into_iter().for_each(|lack| lacking.entry(lack).or_default().push(meta.to_string()));
            Ok(())
        })
        .await;
        (resource.plural, listed.map(|()| lacking))
    };
    join_all(KINDS.into_iter().filter(|(resource, ..)| is_served(resource)).map(read)).await
}

pub(super) fn judge(all: Vec<Lacking>, findings: &mut Findings) {
    for (plural, lacking) in all {
        for ((lack, next), objects) in
            findings.require("objects", &format!("list {plural}"), lacking).unwrap_or_default()
        {
            findings.problem("objects", format!("{lack}. That concerns these {plural}."), next).about(objects);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn lacks(inspect: Inspect, spec: Value) -> String {
        let object = json!({"metadata": {"name": "a"}, "spec": spec});
        let (_, lacks) = inspect(Encoding::Json, object.to_string().as_bytes()).unwrap();
        Vec::from_iter(lacks.into_iter().map(|(lack, _)| lack)).join("; ")
    }

    #[test]
    fn only_what_kubernetes_would_do_for_a_volume_is_lacking() {
        let reclaimed = |policy, source: &str| {
            let fields = json!({"path": "/tmp/a", "server": "s", "driver": "d", "volumeHandle": "h"});
            lacks(volume, json!({"persistentVolumeReclaimPolicy": policy, source: fields}))
        };
        assert!(
            reclaimed("Recycle", "nfs").contains("Recycle") && reclaimed("Delete", "hostPath").contains("hostPath")
        );
        assert!(reclaimed("Retain", "flexVolume").contains("FlexVolume"));
        assert_eq!([reclaimed("Retain", "hostPath"), reclaimed("Delete", "csi"), reclaimed("Delete", "nfs")], [""; 3]);
    }

    #[test]
    fn a_device_field_that_the_scheduler_refuses_is_named() {
        let (.., class) = KINDS[2];
        assert!(lacks(class, json!({"selectors": [{"novel": {}}]})).contains("sets spec.selectors[].novel"));
        assert_eq!(lacks(class, json!({})), "");
    }

    #[test]
    fn a_bound_pod_counts_unless_another_scheduler_places_it() {
        let placed_by =
            |name| lacks(pod, json!({"nodeName": "n", "schedulerName": name, "workloadRef": {"name": "w"}}));
        assert!(placed_by("default-scheduler").starts_with("sternpost does not support spec.workloadRef"));
        assert_eq!(placed_by("other"), "");
        assert!(lacks(pod, json!({"volumes": [{"name": "v", "flexVolume": {"driver": "d"}}]})).contains("FlexVolume"));
    }
}
