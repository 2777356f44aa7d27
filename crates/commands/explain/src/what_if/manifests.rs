//! Reads manifests, checks them as the API server would, and names whatever is not simulated.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::validation;
use crate::cluster::{built_in, misspelt};
use crate::documents::{self, kind_of};
use crate::json::{controller, entries, items, merge, text};
use crate::output::{Warnings, some_of};
use crate::simulation::MAX_PODS;
use crate::simulation::key::{DAEMON_SETS, JOBS, Key, NODES, PODS, WORKLOADS};

const MAX_TEMPLATES: usize = 64;
/// Built-in kinds that could change the answer, and have no effect here.
const NOT_SIMULATED: [&str; 7] = [
    "CSIStorageCapacity",
    "DeviceTaintRule",
    "MutatingAdmissionPolicy",
    "MutatingWebhookConfiguration",
    "ResourceSlice",
    "ValidatingAdmissionPolicy",
    "ValidatingWebhookConfiguration",
];

pub(super) struct Manifest {
    pub(super) key: Key,
    pub(super) object: Value,
    /// Its file, line, kind and name, for errors.
    pub(super) place: String,
}

struct Reader<'a> {
    namespace: &'a str,
    warnings: &'a mut Warnings,
    manifests: Vec<Manifest>,
    read: usize,
    skipped_kinds: BTreeSet<String>,
    skipped_hooks: BTreeSet<String>,
}

pub(super) fn read(paths: &[PathBuf], namespace: &str, warnings: &mut Warnings) -> Result<Vec<Manifest>> {
    let (manifests, read, skipped_kinds, skipped_hooks) = Default::default();
    let mut reader = Reader { namespace, warnings, manifests, read, skipped_kinds, skipped_hooks };
    for path in paths {
        for file in documents::files(path)? {
            let doubts = documents::read(&file, &ProgressBar::hidden(), &mut |object, line| {
                reader.add(object, format!("{}: line {line}", documents::display_name(&file)))
            })?;
            doubts.into_iter().for_each(|doubt| reader.warnings.add(doubt));
        }
    }
    // A generator that failed earlier in a pipe must not look like a change that fits.
    ensure!(paths.is_empty() || reader.read > 0, "--apply was given no objects");
    let Reader { mut manifests, skipped_kinds, skipped_hooks, .. } = reader;
    if !paths.is_empty() && manifests.iter().all(|manifest| manifest.pod_spec().is_none()) {
        warnings.add("the manifests have no pod, and no workload that is simulated");
    }
    if !skipped_kinds.is_empty() {
        let kinds = Vec::from_iter(skipped_kinds).join(", ");
        warnings.add(format!("these kinds are skipped, with whatever they would make or change: {kinds}"));
    }
    if !skipped_hooks.is_empty() {
        warnings.add(format!("Helm hooks that are no part of an install are skipped: {}", some_of(skipped_hooks)));
    }
    // As with kubectl, the last of a name wins. `kubectl get all` lists a Deployment's ReplicaSets and pods too.
    let last: HashMap<_, _> = manifests.iter().map(|it| it.key.clone()).zip(0..).collect();
    let keys: HashSet<_> = last.keys().cloned().collect();
    let mut places = 0..;
    manifests
        .retain(|it| places.next() == last.get(&it.key).copied() && it.owner().is_none_or(|it| !keys.contains(&it)));
    Ok(manifests)
}

impl Reader<'_> {
    fn add(&mut self, mut object: Value, place: String) -> Result<()> {
        self.read += 1;
        let (group, kind) = kind_of(&object);
        let metadata = &object["metadata"];
        let generated = || Some(format!("{}{}", metadata["generateName"].as_str()?, self.read));
        let name = metadata["name"].as_str().map(str::to_owned).or_else(generated);
        let title = format!("{kind} {}", name.as_deref().unwrap_or("without a name"));
        let events = metadata["annotations"]["helm.sh/hook"].as_str();
        if events.is_some_and(|events| !events.contains("install") && !events.contains("upgrade")) {
            self.skipped_hooks.insert(title);
            return Ok(());
        }
        let mut warn = |problem: String| self.warnings.add(format!("{place}: {title}: {problem}"));
        let resource = built_in(group, kind);
        let Some(resource) = resource.filter(|_| kind != "CronJob" && !NOT_SIMULATED.contains(&kind)) else {
            let api_version = &object["apiVersion"];
            if let Some(meant) = misspelt(text(api_version), kind) {
                bail!("{title}: there is no such kind in {api_version}; did you mean {meant}?");
            } else if has_containers(&object) {
                warn("this kind's pods are not simulated".into());
            } else {
                self.skipped_kinds.insert(kind.into());
            }
            return Ok(());
        };
        if matches!(group, "apps" | "autoscaling" | "batch" | "policy") && text(&object["apiVersion"]).contains("beta")
        {
            warn(format!("the API server would refuse it unless its apiVersion is {}", resource.api_version()));
        }
        let name = name.with_context(|| format!("the {kind} has no name"))?;
        let given = Some(text(&metadata["namespace"])).filter(|namespace| !namespace.is_empty());
        let namespace = resource.namespaced.then(|| given.unwrap_or(self.namespace).to_owned());
        let key = Key::new(&resource.to_string(), namespace.as_deref().unwrap_or_default(), &name);

        // What an exported object says of its life so far is the server's to say.
        let metadata = json!({
            "name": name, "namespace": namespace, "uid": null, "resourceVersion": null, "generation": null,
            "creationTimestamp": null, "deletionTimestamp": null, "deletionGracePeriodSeconds": null,
        });
        merge(&mut object, json!({"metadata": metadata}));
        if key.resource != NODES {
            merge(&mut object, json!({"status": null}));
        }
        validation::check(&key, &object, &mut warn).with_context(|| title.clone())?;
        self.manifests.push(Manifest { key, object, place: format!("{place}: {title}") });
        Ok(())
    }
}

/// Whether a pod's spec is anywhere in the value.
fn has_containers(value: &Value) -> bool {
    let mut parts = items(value).iter().chain(entries(value).map(|(_, field)| field));
    value["containers"].is_array() || parts.any(has_containers)
}

impl Manifest {
    pub(super) fn is_workload(&self) -> bool {
        WORKLOADS.iter().any(|(_, resource)| self.key.resource == *resource)
    }

    /// Of the pod, or of the workload's template.
    pub(super) fn pod_spec(&self) -> Option<&Value> {
        let spec = &self.object["spec"];
        if self.key.resource == PODS { Some(spec) } else { self.is_workload().then(|| &spec["template"]["spec"]) }
    }

    fn owner(&self) -> Option<Key> {
        let owner = controller(&self.object)?;
        Key::of_workload(text(&owner["apiVersion"]), text(&owner["kind"]), &self.key.namespace, text(&owner["name"]))
    }

    /// How many pods it asks for.
    pub(super) fn size(&self, nodes: usize) -> usize {
        let number = |field: &str| self.object["spec"][field].as_u64().map(|number| number as usize);
        match &*self.key.resource {
            DAEMON_SETS => nodes,
            JOBS => number("parallelism").unwrap_or(1).min(number("completions").unwrap_or(usize::MAX)),
            _ if self.pod_spec().is_some() => number("replicas").unwrap_or(1),
            _ => 0,
        }
    }
}

pub(super) fn check_limits(manifests: &[Manifest], nodes: usize) -> Result<()> {
    let (mut pods, mut claims) = (0, 0);
    for (manifest, spec) in manifests.iter().filter_map(|it| Some((it, it.pod_spec()?))) {
        let ephemeral = items(&spec["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object());
        let templates = ephemeral.count() + items(&manifest.object["spec"]["volumeClaimTemplates"]).len();
        let (place, size) = (&manifest.place, manifest.size(nodes));
        ensure!(templates <= MAX_TEMPLATES, "{place}: it has more than the limit of {MAX_TEMPLATES} claim templates");
        (pods, claims) = (pods + size, claims + templates * size);
        ensure!(pods <= MAX_PODS, "{place}: the manifests ask for more than the limit of {MAX_PODS} pods");
        ensure!(claims <= MAX_PODS, "{place}: the manifests ask for more than the limit of {MAX_PODS} claims");
    }
    Ok(())
}
