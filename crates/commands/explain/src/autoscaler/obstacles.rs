//! All that stands between an autoscaler and its replicas. Its controller reports only the first.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;
use autoscaling::inspect::{self, Autoscaler, Inspection, Scale};
use model::{Deployment, Parts, Pod, ReplicaSet, ReplicationController, Selector, Shared, StatefulSet};
use serde_json::Value;

use crate::cluster::{Snapshot, Stored};
use crate::diagnosis::{Cause, Diagnosis, decode_pods};
use crate::documents::group_of;
use crate::json::{items, text};
use crate::output::{Warnings, count, sentence, some_of};
use crate::pod::status::{START_DEADLINE, condition, seconds};
use crate::workload;

pub(super) const GROUP: &str = "autoscaling";
pub(super) const KIND: &str = "HorizontalPodAutoscaler";
/// The built-in kinds that have a `scale`.
pub(super) const TARGETS: [(&str, &str, &str); 4] = [
    ("apps", "Deployment", "deployments"),
    ("apps", "ReplicaSet", "replicasets"),
    ("apps", "StatefulSet", "statefulsets"),
    ("", "ReplicationController", "replicationcontrollers"),
];

pub(super) struct Subject<'a> {
    pub(super) stored: &'a Stored,
    pub(super) json: &'a Value,
    pub(super) snapshot: &'a Snapshot,
    pub(super) diagnosis: &'a mut Diagnosis,
}

impl Subject<'_> {
    fn note(&mut self, message: impl Into<String>) -> &mut Cause {
        self.diagnosis.note(self.stored, message)
    }

    /// The target's replicas, if they are known, and what the controller makes of them.
    pub(super) fn inspect(
        &mut self,
        options: &autoscaling::Options,
        warnings: &mut Warnings,
    ) -> Result<(Option<i32>, Option<Inspection>)> {
        let (snapshot, json) = (self.snapshot, self.json);
        let (reference, number) =
            (&json["spec"]["scaleTargetRef"], |it: &Value| it.as_i64().and_then(|it| it.try_into().ok()));
        let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
        let known = TARGETS.iter().find(|it| (it.0, it.1) == (group_of(text(&reference["apiVersion"])), kind));
        let (target, able) = (target_of(self.stored, snapshot), condition(json, "AbleToScale"));
        if target.is_none() && known.is_some_and(|(.., plural)| !snapshot.unread.lacks(plural)) {
            self.note(format!("Its target, {kind} {name}, does not exist."))
                .setting("spec.scaleTargetRef")
                .blocks_if(true);
            return Ok((None, None));
        } else if able["status"] == "False" {
            self.note(sentence(text(&able["message"]))).blocks_if(true);
        } else if able.is_null() && items(&json["status"]["conditions"]).is_empty() {
            let age = seconds(&json["metadata"]["creationTimestamp"]).map_or(0, |it| snapshot.now.as_second() - it);
            self.note("Its controller has yet to report on it. If that lasts, check that the controller runs.")
                .blocks_if(age > START_DEADLINE);
        }
        let (scale, pods) = match target {
            Some(target) => {
                let (object, pods) = (snapshot.objects.json(target), self.pods(target)?);
                let replicas = number(&object["spec"]["replicas"]).unwrap_or(1);
                (Scale { replicas, status_replicas: number(&object["status"]["replicas"]).unwrap_or(0) }, Some(pods))
            }
            None => {
                warnings.add(format!(
                    "the target, {kind} {name}, was not read, so the answer rests on the autoscaler's status"
                ));
                let Some(replicas) = number(&json["status"]["currentReplicas"]) else {
                    self.note_inactive(&[]);
                    return Ok((None, None));
                };
                (Scale { replicas, status_replicas: replicas }, None)
            }
        };
        let autoscaler: Autoscaler = snapshot.objects.decode(self.stored, Parts::NONE)?;
        let found = inspect::inspect(&autoscaler, scale, pods.as_deref(), options, snapshot.features, snapshot.now);
        if found.is_paused {
            self.note("Its target has no replicas, which turns autoscaling off. Scale that up to resume.")
                .blocks_if(true);
        } else {
            self.note_metrics(&found, pods.as_deref().unwrap_or_default());
            self.note_limits(&found, scale.replicas);
        }
        if let Some(target) = target {
            self.diagnosis.in_passing(|diagnosis| workload::diagnose(target, snapshot, diagnosis))?;
        }
        Ok((Some(scale.replicas), Some(found)))
    }

    /// The target's pods, which no other autoscaler may have.
    fn pods(&mut self, target: &Stored) -> Result<Vec<Arc<Pod>>> {
        let (snapshot, meta) = (self.snapshot, self.stored.meta());
        let selector = selector_of(target, snapshot)?;
        let all = snapshot.objects.in_namespace("", "Pod", &meta.namespace).iter();
        let selected = all.filter(|it| it.pod().is_some_and(|pod| selector.matches(&pod.labels)));
        let pods = decode_pods(snapshot, selected, Parts::WORKLOAD | Parts::AUTOSCALING)?;
        let (labels, mut rivals) = (HashSet::<_>::from_iter(pods.iter().map(|pod| &pod.labels)), Vec::new());
        for other in snapshot.objects.in_namespace(GROUP, KIND, &meta.namespace).iter().filter(|it| it.meta() != meta) {
            let theirs = target_of(other, snapshot).map(|target| selector_of(target, snapshot)).transpose()?;
            rivals
                .extend(theirs.filter(|it| labels.iter().any(|labels| it.matches(labels))).map(|_| &other.meta().name));
        }
        if !rivals.is_empty() {
            let message = format!("Its pods are also those of the autoscaler {}, so neither scales.", some_of(rivals));
            self.note(message).setting("spec.scaleTargetRef").blocks_if(true);
        }
        Ok(pods)
    }

    /// While any metric fails, the others may add replicas, but not take any away.
    fn note_metrics(&mut self, found: &Inspection, pods: &[Arc<Pod>]) {
        let blocks = found.recommended.is_none();
        for (at, metric) in found.metrics.iter().enumerate() {
            let setting = format!("spec.metrics[{at}]");
            if let Some((resource, container)) = &metric.requests {
                let lacking =
                    BTreeSet::from_iter(pods.iter().flat_map(|pod| self.without_request(pod, resource, container)));
                if !lacking.is_empty() {
                    let (containers, names) = (count(lacking.len(), "container"), some_of(&lacking));
                    let message = format!(
                        "Utilization is a share of the {resource} request, which is missing for {containers}: {names}."
                    );
                    self.note(message).setting(&setting).blocks_if(blocks);
                }
            }
            if let Some(error) = &metric.error {
                self.note(sentence(error)).setting(setting).blocks_if(blocks);
            }
        }
        if found.metrics.iter().any(|metric| metric.current.is_none()) {
            let events = self.diagnosis.events.of(&self.stored.meta().uid);
            let failures =
                events.iter().filter(|it| it.reason.starts_with("FailedGet") && it.reason.ends_with("Metric"));
            let failures = Vec::from_iter(failures.take(found.metrics.len()).map(|event| event.message.clone()));
            let active = text(&condition(self.json, "ScalingActive")["message"]);
            for message in failures.iter().filter(|message| !active.ends_with(message.as_str())) {
                self.note(sentence(message)).blocks_if(blocks);
            }
            if !blocks {
                self.note("While a metric is unknown, the others can add replicas, but not take any away.");
            }
        }
        self.note_inactive(&["ScalingDisabled", "AmbiguousSelector"]);
    }

    /// The controller's own account, unless its reason is among those that were checked afresh.
    fn note_inactive(&mut self, checked: &[&str]) {
        let (active, has_target) =
            (condition(self.json, "ScalingActive"), target_of(self.stored, self.snapshot).is_some());
        if active["status"] == "False" && !(has_target && checked.contains(&text(&active["reason"]))) {
            self.note(sentence(text(&active["message"]))).blocks_if(true);
        }
    }

    /// The controller stops at the first such container.
    fn without_request(&self, pod: &Pod, resource: &str, container: &str) -> Vec<String> {
        let lacks = |container: &str| pod.autoscaled().is_some_and(|it| it.requests.of(resource, container).is_err());
        let stored = self.snapshot.objects.get("", "Pod", &pod.meta.namespace, &pod.meta.name);
        let Some(stored) = stored.filter(|_| pod.is_active() && lacks(container)) else { return Vec::new() };
        if !container.is_empty() {
            return vec![container.into()];
        }
        let spec = &self.snapshot.objects.json(stored)["spec"];
        let sidecars = items(&spec["initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always");
        let names = items(&spec["containers"]).iter().chain(sidecars).map(|it| text(&it["name"]));
        names.filter(|name| lacks(name)).map(String::from).collect()
    }

    fn note_limits(&mut self, found: &Inspection, replicas: i32) {
        let able = condition(self.json, "AbleToScale");
        for (reason, direction) in [("ScaleDownStabilized", "scaleDown"), ("ScaleUpStabilized", "scaleUp")] {
            if able["reason"] == reason {
                let message =
                    "Its recent recommendations differed, so it waits for them to leave the stabilization window.";
                self.note(message).setting(format!("spec.behavior.{direction}.stabilizationWindowSeconds"));
            }
        }
        if let Some((reason, message)) = &found.limit {
            let setting = match *reason {
                "TooManyReplicas" => "spec.maxReplicas",
                "TooFewReplicas" => "spec.minReplicas",
                "ScaleUpLimit" => "spec.behavior.scaleUp",
                _ => "spec.behavior.scaleDown",
            };
            let wants_more = found.recommended > Some(replicas) && found.desired <= Some(replicas);
            self.note(sentence(message)).setting(setting).blocks_if(wants_more);
        }
        if found.recommended == Some(replicas) && found.metrics.iter().any(|it| it.is_tolerated) {
            self.note("A metric this near its target is within the tolerance, and changes nothing.");
        }
    }
}

fn target_of<'a>(autoscaler: &Stored, snapshot: &'a Snapshot) -> Option<&'a Stored> {
    let reference = &snapshot.objects.json(autoscaler)["spec"]["scaleTargetRef"];
    let (group, kind) = (group_of(text(&reference["apiVersion"])), text(&reference["kind"]));
    let target = snapshot.objects.get(group, kind, &autoscaler.meta().namespace, text(&reference["name"]));
    target.filter(|_| TARGETS.iter().any(|it| (it.0, it.1) == (group, kind)))
}

fn selector_of(target: &Stored, Snapshot { objects, .. }: &Snapshot) -> Result<Shared<Selector>> {
    Ok(match target.resource().kind.as_str() {
        "Deployment" => objects.decode::<Deployment>(target, Parts::NONE)?.selector,
        "ReplicaSet" => objects.decode::<ReplicaSet>(target, Parts::NONE)?.selector,
        "StatefulSet" => objects.decode::<StatefulSet>(target, Parts::NONE)?.selector,
        _ => objects.decode::<ReplicationController>(target, Parts::NONE)?.selector,
    })
}
