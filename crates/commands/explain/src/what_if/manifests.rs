//! Reads manifests, checks them as the API server would, and adds what they define to a snapshot.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use serde_json::Value;

use super::fields::check;
use super::workload::{Kind, Manifest, Workload};
use super::{MAX_PODS, claims};
use crate::cluster::Snapshot;
use crate::documents::{self, kind_of};
use crate::output::Warnings;

#[derive(Default)]
pub(super) struct Manifests {
    /// By kind, namespace and name. As with kubectl, the last of a name wins.
    workloads: BTreeMap<(Kind, String, String), (usize, Manifest)>,
    read: usize,
    /// Objects that shape the workloads' pods, each with its file and line.
    others: Vec<(Value, String)>,
}

pub(super) fn read(paths: &[PathBuf], namespace: &str, warnings: &mut Warnings) -> Result<Manifests> {
    let (mut manifests, mut objects) = (Manifests::default(), 0);
    for path in paths {
        for file in documents::files(path)? {
            let doubts = documents::read(&file, &ProgressBar::hidden(), &mut |object, line| {
                objects += 1;
                manifests.add(object, format!("{}: line {line}", documents::display_name(&file)), namespace, warnings)
            })?;
            doubts.into_iter().for_each(|doubt| warnings.add(doubt));
        }
    }
    // A generator that failed earlier in a pipe must not look like a change that fits.
    ensure!(paths.is_empty() || objects > 0, "--apply was given no objects");
    if !paths.is_empty() && manifests.workloads.is_empty() {
        warnings.add("the manifests have no Pod, Deployment, ReplicaSet, StatefulSet, DaemonSet or Job");
    }
    Ok(manifests)
}

impl Manifests {
    fn add(&mut self, mut object: Value, place: String, namespace: &str, warnings: &mut Warnings) -> Result<()> {
        let kind = kind_of(&object).1.to_owned();
        let is_global =
            matches!(&*kind, "PriorityClass" | "RuntimeClass" | "StorageClass" | "Namespace" | "PersistentVolume");
        if !is_global && object["metadata"]["namespace"].as_str().is_none_or(str::is_empty) {
            object["metadata"]["namespace"] = namespace.into();
        }
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
        let metadata = &object["metadata"];
        let generated = || Some(format!("{}{}", metadata["generateName"].as_str()?, self.read));
        let name = metadata["name"].as_str().map(str::to_owned).or_else(generated);
        let title = format!("{kind} {}", name.as_deref().unwrap_or("without a name"));
        let warn = &mut |problem: String| warnings.add(format!("{place}: {title}: {problem}"));
        let checked = match kind_of(&object) {
            ("", "Pod") => check::<core::Pod>(&object, warn).map(|()| Kind::Pod),
            ("apps" | "extensions" | "", "Deployment") => {
                check::<apps::Deployment>(&object, warn).map(|()| Kind::Deployment)
            }
            ("apps" | "extensions" | "", "ReplicaSet") => {
                check::<apps::ReplicaSet>(&object, warn).map(|()| Kind::ReplicaSet)
            }
            ("apps" | "", "StatefulSet") => check::<apps::StatefulSet>(&object, warn).map(|()| Kind::StatefulSet),
            ("apps" | "extensions" | "", "DaemonSet") => {
                check::<apps::DaemonSet>(&object, warn).map(|()| Kind::DaemonSet)
            }
            ("batch" | "", "Job") => check::<batch::Job>(&object, warn).map(|()| Kind::Job),
            ("", "LimitRange" | "Service" | "PersistentVolumeClaim") | ("resource.k8s.io", "ResourceClaim") => {
                self.others.push((object, place));
                return Ok(());
            }
            _ if is_global => {
                self.others.push((object, place));
                return Ok(());
            }
            _ => {
                let has_pods = |pod: &Value| pod["spec"]["containers"].is_array();
                if has_pods(&object) || has_pods(&object["spec"]["template"]) || kind == "CronJob" {
                    // The group of every custom resource has a dot.
                    let exists =
                        kind_of(&object).0.contains('.') || matches!(&*kind, "CronJob" | "ReplicationController");
                    ensure!(exists, "{title}: there is no such kind in {}", object["apiVersion"]);
                    warn("this kind's pods are not simulated".into());
                }
                return Ok(());
            }
        };
        let kind = checked.with_context(|| title.clone())?;
        let name = name.ok_or_else(|| anyhow!("the {kind:?} has no name"))?;
        let manifest = Manifest::new(kind, name, &object, format!("{place}: {title}")).context(title)?;
        self.read += 1;
        self.workloads.insert((kind, manifest.namespace.clone(), manifest.name.clone()), (self.read, manifest));
        Ok(())
    }

    pub(super) fn apply(self, snapshot: &mut Snapshot, warnings: &mut Warnings) -> Result<Vec<Workload>> {
        let claims_before = snapshot.claims.len();
        let mut bound = HashSet::new();
        bound.extend(snapshot.claims.iter().map(|claim| format!("PersistentVolumeClaim {}", claim.meta)));
        bound.extend(snapshot.device_claims.iter().map(|claim| format!("ResourceClaim {}", claim.meta)));
        bound.extend(snapshot.volumes.iter().map(|volume| format!("PersistentVolume /{}", volume.name)));
        for (mut object, place) in self.others {
            let (metadata, kind) = (object["metadata"].clone(), kind_of(&object).1);
            let [namespace, name] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
            let title = format!("{kind} {namespace}/{name}");
            match kind {
                // What is bound stays bound.
                _ if bound.contains(&title) => continue,
                "PersistentVolume" => object["status"]["phase"] = "Available".into(),
                "Namespace" if object["metadata"]["labels"].is_null() || object["metadata"]["labels"].is_object() => {
                    object["metadata"]["labels"]["kubernetes.io/metadata.name"] = metadata["name"].clone();
                }
                "LimitRange" => snapshot.limit_ranges.retain(|range| {
                    range.metadata.name.as_deref() != Some(name)
                        || range.metadata.namespace.as_deref() != Some(namespace)
                }),
                _ => {}
            }
            object["metadata"]["uid"] = format!("applied/{title}").into();
            snapshot.add(&object).context(place)?;
        }
        let applied: HashSet<_> = self.workloads.values().map(|(_, manifest)| manifest.key()).collect();
        let mut manifests: Vec<_> = self.workloads.into_values().collect();
        // `kubectl get all` lists a Deployment's ReplicaSets and pods too.
        manifests.retain(|(_, manifest)| manifest.controller.as_ref().is_none_or(|owner| !applied.contains(owner)));
        manifests.sort_by_key(|(position, _)| *position);
        let (mut workloads, mut pods) = (Vec::new(), 0);
        let (owned, known) = (super::workload::pods_by_workload(snapshot, &applied), claims::known(snapshot));
        for (_, manifest) in manifests {
            let place = manifest.place.clone();
            let workload = manifest.admit(snapshot, &owned, &known, warnings).context(place)?;
            pods += workload.size(snapshot);
            ensure!(pods <= MAX_PODS, "the manifests ask for more than the limit of {MAX_PODS} pods");
            workloads.push(workload);
        }
        claims::provision(snapshot, claims_before, warnings);
        Ok(workloads)
    }
}
