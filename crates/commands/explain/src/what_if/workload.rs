//! The pods that a workload's controller would make.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1 as core;
use model::storage::Claim;
use model::{
    Effect, Meta, Node, NodeRules, NodeSelector, NodeTerm, OwnerRef, Pod, Record, ReplicaSet, Requirement, Selector,
    StatefulSet, Text, Toleration,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{MAX_PODS, admission, claims};
use crate::cluster::Snapshot;
use crate::documents::decode;
use crate::output::Warnings;

const TEMPLATE_HASH: &str = "pod-template-hash";
const MAX_TEMPLATES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Pod,
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
}

pub(super) struct Manifest {
    kind: Kind,
    pub(super) namespace: String,
    pub(super) name: String,
    /// For errors.
    pub(super) place: String,
    pub(super) controller: Option<Key>,
    replicas: Option<usize>,
    template: core::PodTemplateSpec,
    spec: Value,
}

pub(super) struct Workload {
    pub(super) kind: Kind,
    replicas: usize,
    /// Why the API server would not create its pods.
    pub(super) refusal: Option<String>,
    /// The pods that it has now.
    pub(super) replaces: Vec<Arc<Pod>>,
    /// Named after the workload.
    sample: Pod,
    first_ordinal: usize,
    claim_templates: Vec<Text>,
}

/// Kind, namespace and name.
type Key = (Text, Text, String);
type Owned = HashMap<Key, Vec<Arc<Pod>>>;

/// Lists each pod under itself, its controller and that one's Deployment, if they are `wanted`.
pub(super) fn pods_by_workload(snapshot: &Snapshot, wanted: &HashSet<Key>) -> Owned {
    let sets: HashMap<_, _> = snapshot.replica_sets.iter().map(|set| (&set.meta.uid, &set.meta)).collect();
    let mut owned = Owned::new();
    for pod in &snapshot.pods {
        let mut add = |kind: &str, name: &str| {
            let key = (kind.into(), pod.meta.namespace.clone(), name.to_owned());
            if wanted.contains(&key) {
                owned.entry(key).or_default().push(pod.clone());
            }
        };
        add("Pod", &pod.meta.name);
        let Some(owner) = pod.meta.controller() else { continue };
        add(&owner.kind, &owner.name);
        // A dump may lack the ReplicaSets, but their names give their Deployments away.
        let by_name = || owner.name.strip_suffix(&**pod.labels.get_str(TEMPLATE_HASH)?)?.strip_suffix('-');
        match sets.get(&owner.uid) {
            Some(set) => set.controller().into_iter().for_each(|top| add(&top.kind, &top.name)),
            None => {
                by_name().filter(|_| owner.kind == "ReplicaSet").into_iter().for_each(|name| add("Deployment", name))
            }
        }
    }
    owned
}

impl Manifest {
    /// `object` has the types that its kind calls for.
    pub(super) fn new(kind: Kind, name: String, object: &Value, place: String) -> Result<Self> {
        let spec = &object["spec"];
        let template = if kind == Kind::Pod { object } else { &spec["template"] };
        ensure!(template["spec"]["containers"][0].is_object(), "it has no containers");
        let replicas = match kind {
            Kind::Pod => Some(1),
            Kind::Job if spec["suspend"] == true => Some(0),
            Kind::Job => {
                Some(spec["parallelism"].as_i64().unwrap_or(1).min(spec["completions"].as_i64().unwrap_or(i64::MAX)))
            }
            _ => spec["replicas"].as_i64(),
        };
        let allowed = 0..=MAX_PODS as i64;
        ensure!(
            replicas.is_none_or(|n| allowed.contains(&n)),
            "its number of pods must be from 0 to the limit of {MAX_PODS}"
        );
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
        let (template, replicas) = (Deserialize::deserialize(template)?, replicas.map(|n| n as usize));
        let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let controller = owners.find(|owner| owner["controller"] == true).and_then(|owner| {
            Some((owner["kind"].as_str()?.into(), namespace.as_str().into(), owner["name"].as_str()?.to_owned()))
        });
        Ok(Self { kind, namespace, name, place, controller, replicas, template, spec: spec.clone() })
    }

    pub(super) fn key(&self) -> Key {
        (format!("{:?}", self.kind).into(), self.namespace.as_str().into(), self.name.clone())
    }

    /// Also adds the controller's selector and the pods' claims to the snapshot.
    pub(super) fn admit(
        self,
        snapshot: &mut Snapshot,
        owned: &Owned,
        claims: &claims::Known,
        warnings: &mut Warnings,
    ) -> Result<Workload> {
        let Self { kind, namespace, name, .. } = &self;
        let replaces = owned.get(&self.key()).cloned().unwrap_or_default();
        let (mut metadata, mut spec) =
            (self.template.metadata.clone().unwrap_or_default(), self.template.spec.clone().unwrap_or_default());
        let labels = metadata.labels.get_or_insert_default();
        match kind {
            Kind::Deployment => labels.extend([(TEMPLATE_HASH.into(), "applied".into())]),
            Kind::Job => {
                labels.extend(["job-name", "batch.kubernetes.io/job-name"].map(|key| (key.into(), name.clone())))
            }
            _ => {}
        }
        if spec.resource_claims.iter().flatten().any(|claim| claim.resource_claim_template_name.is_some()) {
            warnings.add(format!(
                "{}: claims are not made from ResourceClaimTemplates, so its pods stay pending",
                self.place
            ));
        }
        let refusal = admission::admit(&mut spec, namespace, labels, snapshot)?;
        let node_name = spec.node_name.take().filter(|name| !name.is_empty());
        let pod = json!({"metadata": {"namespace": namespace, "name": name, "labels": labels}, "spec": spec});
        let mut sample = decode(pod.to_string().as_bytes(), Pod::decode)?.record;
        if *kind == Kind::DaemonSet {
            let conditions =
                ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable", "network-unavailable"];
            let keys = conditions[..4 + usize::from(spec.host_network == Some(true))].iter();
            tolerate(&mut sample, keys.map(|key| Some(format!("node.kubernetes.io/{key}").into())));
        }
        if let Some(node) = node_name {
            if snapshot.nodes.iter().all(|known| *known.name != *node) {
                warnings.add(format!("{}: its nodeName, {node:?}, is not a node of the cluster", self.place));
            }
            // Such a pod skips the scheduler. Its kubelet still checks the fit, but no NoSchedule taint.
            tolerate(&mut sample, [None]);
            sample.node_rules = NodeRules { never_preempts: true, ..pinned(&sample.node_rules, &node.into()) }.into();
        }
        self.add_controller(&mut sample, snapshot)?;

        let current = replaces.iter().filter(|pod| !pod.meta.deleting).count();
        let templates = self.spec["volumeClaimTemplates"].as_array().map_or(&[][..], Vec::as_slice);
        let template_name = |template: &Value| Text::from(template["metadata"]["name"].as_str().unwrap_or_default());
        let workload = Workload {
            kind: *kind,
            replicas: self.replicas.unwrap_or(current.max(1)),
            refusal,
            replaces,
            sample,
            first_ordinal: self.spec["ordinals"]["start"].as_u64().unwrap_or(0) as usize,
            claim_templates: templates.iter().map(template_name).collect(),
        };
        let ephemeral = pod["spec"]["volumes"].as_array().into_iter().flatten().filter(|v| v["ephemeral"].is_object());
        let ephemeral =
            ephemeral.map(|v| (v["name"].as_str().unwrap_or_default().into(), &v["ephemeral"]["volumeClaimTemplate"]));
        let all: Vec<_> =
            templates.iter().map(|template| (template_name(template), template)).chain(ephemeral).collect();
        let wanted = all.len() * workload.size(snapshot) + snapshot.claims.len() - claims.len();
        ensure!(wanted <= MAX_PODS, "the manifests ask for more than the limit of {MAX_PODS} claims");
        ensure!(all.len() <= MAX_TEMPLATES, "it has more than the limit of {MAX_TEMPLATES} claim templates");
        for (volume, template) in all {
            workload.add_claims(&volume, template, claims, snapshot)?;
        }
        Ok(workload)
    }

    /// Its selector is what spreads the pods by default.
    fn add_controller(&self, sample: &mut Pod, snapshot: &mut Snapshot) -> Result<()> {
        let (kind, name) = match self.kind {
            Kind::Pod => return Ok(()),
            Kind::Deployment => ("ReplicaSet".into(), format!("{}-applied", self.name)),
            kind => (format!("{kind:?}"), self.name.clone()),
        };
        let uid = format!("applied/{kind}/{}/{name}", self.namespace);
        let meta = Meta {
            namespace: (&self.namespace).into(),
            name: name.into(),
            uid: uid.as_str().into(),
            ..Meta::default()
        };
        let api_version = if self.kind == Kind::Job { "batch/v1" } else { "apps/v1" }.into();
        let (kind, name, uid) = (kind.into(), meta.name.clone(), meta.uid.clone());
        sample.meta.owners =
            vec![OwnerRef { api_version, kind, name, uid, controller: true, block_owner_deletion: true }].into();
        let selector = Selector::from_api(Option::deserialize(&self.spec["selector"])?.as_ref())?;
        ensure!(
            self.kind == Kind::Job || selector.matches(&sample.labels),
            "its selector does not match its template's labels"
        );
        match self.kind {
            Kind::StatefulSet => {
                snapshot.stateful_sets.push(StatefulSet { meta, selector: selector.into(), workload: None }.into())
            }
            Kind::Deployment | Kind::ReplicaSet => {
                let hash = sample.labels.iter().filter(|(key, _)| *key == TEMPLATE_HASH);
                let selector = selector.and(hash.map(|(key, value)| Requirement::equals(key, value))).into();
                snapshot.replica_sets.push(ReplicaSet { meta, selector, replication: None }.into());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Workload {
    pub(super) fn title(&self) -> String {
        format!("{:?} {}", self.kind, self.sample.meta)
    }

    /// The most pods that it can have.
    pub(super) fn size(&self, snapshot: &Snapshot) -> usize {
        if self.kind == Kind::DaemonSet { snapshot.nodes.len() } else { self.replicas }
    }

    pub(super) fn pods(&self, nodes: &[Arc<Node>]) -> Vec<Pod> {
        let rules = &self.sample.node_rules;
        match self.kind {
            Kind::Pod => vec![self.pod(self.sample.meta.name.to_string())],
            Kind::DaemonSet => {
                let tolerated = |node: &Node| {
                    node.taints.iter().all(|t| t.effect == Effect::PreferNoSchedule || rules.tolerates(t))
                };
                let on = |node: &Arc<Node>| Pod {
                    node_rules: pinned(rules, &node.name).into(),
                    ..self.numbered(&node.name)
                };
                nodes.iter().filter(|node| rules.selects(node) && tolerated(node)).map(on).collect()
            }
            _ => (self.first_ordinal..).take(self.replicas).map(|ordinal| self.numbered(ordinal)).collect(),
        }
    }

    fn numbered(&self, suffix: impl std::fmt::Display) -> Pod {
        self.pod(format!("{}-{suffix}", self.sample.meta.name))
    }

    fn pod(&self, name: String) -> Pod {
        let mut pod = self.sample.clone();
        if !self.claim_templates.is_empty() {
            let source = |volume| model::storage::PodSource::Claim(format!("{volume}-{name}").into());
            let claimed = self
                .claim_templates
                .iter()
                .map(|volume| model::storage::PodVolume { name: volume.clone(), source: source(volume) });
            let others = self.sample.volumes.iter().filter(|volume| !self.claim_templates.contains(&volume.name));
            pod.volumes = others.cloned().chain(claimed).collect();
        }
        pod.meta.uid = format!("applied/{}/{name}", self.title()).as_str().into();
        pod.meta.name = name.into();
        pod
    }

    /// Makes each pod's claim for one volume, unless a StatefulSet has left it one.
    fn add_claims(
        &self,
        volume: &Text,
        template: &Value,
        known: &claims::Known,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        let metadata = template["metadata"].as_object().cloned().unwrap_or_default();
        let sample =
            decode(json!({"metadata": metadata, "spec": template["spec"]}).to_string().as_bytes(), Claim::decode)?
                .record;
        for pod in self.pods(&snapshot.nodes) {
            let Some(volume) = pod.volumes.iter().find(|other| other.name == *volume) else { continue };
            let Some(name) = volume.claim_name(&pod.meta.name).map(model::Name::new) else { continue };
            if volume.is_ephemeral() || !known.contains(&(pod.meta.namespace.clone(), name.clone())) {
                let owners =
                    vec![OwnerRef { uid: pod.meta.uid.clone(), controller: true, ..OwnerRef::default() }].into();
                let uid = format!("{}/{name}", pod.meta.uid).as_str().into();
                let meta = Meta { namespace: pod.meta.namespace.clone(), name, uid, owners, ..Meta::default() };
                snapshot.claims.push(Claim { meta, ..sample.clone() }.into());
            }
        }
        Ok(())
    }
}

fn tolerate(pod: &mut Pod, keys: impl IntoIterator<Item = Option<Text>>) {
    let more = keys.into_iter().map(|key| Toleration { key, value: None, effect: Some(Effect::NoSchedule) });
    let tolerations = pod.node_rules.tolerations.iter().cloned().chain(more).collect();
    pod.node_rules = NodeRules { tolerations, ..NodeRules::clone(&pod.node_rules) }.into();
}

pub(super) fn pinned(rules: &NodeRules, node: &Text) -> NodeRules {
    let term = NodeTerm { labels: Vec::new(), names: vec![Requirement::equals(&"metadata.name".into(), node)] };
    NodeRules { required: Some(NodeSelector { terms: vec![term] }), ..rules.clone() }
}
