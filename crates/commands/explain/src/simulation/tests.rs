//! `what-if` and `explain delete` on small dumps. `UPDATE_SNAPSHOTS=1` rewrites the snapshots.

mod admission;
mod applying;
mod batches;
mod deleting;
mod nodes;
mod searches;
mod texts;
mod webhooks;

use clap::Parser;
use futures::FutureExt;
use serde_json::{Value, json};
use testbed::objects::{self, Edit, controller, items, node, object, pod, text};

use crate::output::Warnings;

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Parser)]
struct Program {
    #[command(subcommand)]
    command: crate::Command,
}

/// What a command prints, and whether its answer is yes. `MANIFESTS` in the line stands for their file, and
/// `BATCHED` has every workload unloaded as soon as it can be.
fn run(cluster: &[Value], manifests: &[Value], line: &str) -> anyhow::Result<(String, bool)> {
    let directory = tempfile::TempDir::new()?;
    let [cluster, manifests] = [("cluster", cluster), ("manifests", manifests)].map(|(name, objects)| {
        std::fs::write(directory.path().join(name), String::from_iter(objects.iter().map(Value::to_string))).unwrap();
        directory.path().join(name).display().to_string()
    });
    let words = line.split_whitespace().filter(|word| *word != "BATCHED");
    let words = words.map(|word| if word == "MANIFESTS" { &manifests } else { word });
    let words = ["sternpost"].into_iter().chain(words).chain(["--cluster", &cluster, "--emulated-version=1.34"]);
    let (mut command, mut warnings, mut out) =
        (Program::try_parse_from(words)?.command, Warnings::default(), Vec::new());
    if let crate::Command::WhatIf { changes, .. } = &mut command
        && line.contains("BATCHED")
    {
        changes.batch_size = 1;
    }
    console::set_colors_enabled(false);
    let yes = crate::answer(&command, &mut warnings).now_or_never().unwrap()?.write(&warnings, &mut out)?;
    Ok((String::from_utf8(out)?, yes))
}

struct Answer(Value);

fn what_if(cluster: &[Value], flags: &str) -> Answer {
    Answer::of(cluster, &[], &format!("what-if {flags}"))
}

fn apply(cluster: &[Value], manifests: &[Value]) -> Answer {
    Answer::of(cluster, manifests, "what-if -f MANIFESTS")
}

impl Answer {
    fn of(cluster: &[Value], manifests: &[Value], line: &str) -> Self {
        Self(serde_json::from_str(&run(cluster, manifests, &format!("{line} -o json")).unwrap().0).unwrap())
    }

    /// One field of each entry of a list, sorted.
    fn column(&self, list: &str, field: &str) -> Vec<&str> {
        let mut values: Vec<_> = items(&self.0[list]).iter().map(|entry| text(&entry[field])).collect();
        values.sort();
        values
    }

    #[track_caller]
    fn counts(&self, placed: usize, pending: usize) -> &Self {
        assert_eq!(["placed", "pending"].map(|it| items(&self.0[it]).len()), [placed, pending], "{:#}", self.0);
        self
    }

    #[track_caller]
    fn says(&self, key: &str, words: &str) -> &Self {
        assert!(self.0[key].to_string().contains(words), "{key} lacks {words}: {:#}", self.0);
        self
    }
}

/// As the API server would give it back, in the default namespace.
fn stored(object: Value) -> Value {
    let uid = format!("{}-{}", text(&object["kind"]), objects::name(&object));
    object.with(json!({"metadata": {"namespace": "default", "uid": uid}}))
}

/// Nodes `a`, `b` and so on, each in a zone of its own and with this many CPUs.
fn nodes(cpus: &[u32]) -> Vec<Value> {
    let sized = |(name, cpu): (char, &u32)| {
        node(&name.to_string()).label(ZONE, &name.to_string()).capacity(json!({"cpu": cpu.to_string()}))
    };
    ('a'..).zip(cpus).map(sized).collect()
}

/// Its pods ask for one CPU.
fn workload(kind: &str, name: &str, replicas: u32) -> Value {
    let spec = pod(name).requests(json!({"cpu": "1"})).spec(json!({"terminationGracePeriodSeconds": 30}));
    let all = objects::deployment(name, replicas).with(json!({"kind": kind})).template(spec["spec"].clone());
    match kind {
        "DaemonSet" => all.spec(json!({"replicas": null})),
        "Job" => (all.with(json!({"apiVersion": "batch/v1"})).spec(json!({"replicas": null, "parallelism": replicas})))
            .template(json!({"restartPolicy": "Never"})),
        _ => all,
    }
}

trait Template {
    fn template(self, spec: Value) -> Self;
    fn cpu(self, cpu: &str) -> Self;
}

impl Template for Value {
    fn template(self, spec: Value) -> Self {
        self.spec(json!({"template": {"spec": spec}}))
    }

    fn cpu(self, cpu: &str) -> Self {
        self.template(json!({"containers": [objects::container("app", json!({"cpu": cpu}))]}))
    }
}

/// A workload at rest, with a pod on each of these nodes. A Deployment has its ReplicaSet.
fn running(workload: &Value, nodes: &str) -> Vec<Value> {
    let mut all = vec![stored(workload.clone())];
    if workload["kind"] == "Deployment" {
        let (hash, name) = (json!({"pod-template-hash": "1"}), format!("{}-1", objects::name(workload)));
        let labels = workload["spec"]["template"]["metadata"]["labels"].clone().with(hash.clone());
        let set = workload.clone().with(json!({"kind": "ReplicaSet", "metadata": {"name": name, "labels": labels}}));
        let set = set.spec(json!({"selector": {"matchLabels": hash}, "template": {"metadata": {"labels": labels}}}));
        all.push(stored(set).owners([controller(&all[0])]).annotation("deployment.kubernetes.io/revision", "1"));
    }
    let owner = all.last().unwrap().clone();
    let finalizers: &[_] = if workload["kind"] == "Job" { &["batch.kubernetes.io/job-tracking"] } else { &[] };
    all.extend(nodes.chars().enumerate().map(|(number, node)| {
        let pod = object("v1", "Pod", &format!("{}-{number}", objects::name(&owner)));
        let pod = stored(pod).with(owner["spec"]["template"].clone()).owners([controller(&owner)]);
        pod.finalizers(finalizers).on_node(&node.to_string())
    }));
    all
}

fn budget(app: &str, terms: Value) -> Value {
    let budget = stored(object("policy/v1", "PodDisruptionBudget", app));
    budget.spec(json!({"selector": {"matchLabels": {"app": app}}})).spec(terms)
}

fn quota(hard: Value) -> Value {
    stored(object("v1", "ResourceQuota", "ceiling")).spec(json!({"hard": hard}))
}

/// A bound claim and its volume, which any node can reach.
fn disk(name: &str, reclaim_policy: &str) -> Vec<Value> {
    let bound = json!({"status": {"phase": "Bound"}});
    let claim = stored(objects::claim(name)).spec(json!({"volumeName": name})).with(bound.clone());
    let claim = claim.annotation("pv.kubernetes.io/bind-completed", "yes");
    let spec = json!({"claimRef": claim["metadata"], "persistentVolumeReclaimPolicy": reclaim_policy});
    vec![claim, objects::volume(name).spec(spec).with(bound)]
}

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}
