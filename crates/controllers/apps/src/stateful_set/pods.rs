//! Creating, repairing and deleting the pod of one ordinal, as in `pkg/controller/statefulset/stateful_pod_control.go`.

use controller::{Error, ErrorKind, Event, Result, Write};
use model::{Meta, Phase, Pod, StatefulWorkload};
use ownership::{pods::in_batches, subject};
use serde_json::json;

use super::{Members, SetSync};
use crate::history::{NewPod, POD_REVISION_LABEL};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

#[derive(Clone, Copy)]
enum Verb {
    Create,
    Update,
    Delete,
}

impl SetSync<'_> {
    pub(super) fn pod_name(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.set.meta.name)
    }

    /// Whether nothing is left of an earlier pod with this ordinal: neither its name nor a claim that is going with it.
    pub(super) fn is_free(&self, ordinal: u32) -> bool {
        let name = self.pod_name(ordinal);
        let is_taken = self.cx.state(|state| state.all_pods.get(&self.set.meta.namespace, &name).is_some());
        !is_taken
            && self.claims(ordinal).filter_map(|it| it.existing).all(|claim| {
                if claim.meta.deleting {
                    self.pod_event(Verb::Create, &name, Some(&format!("pvc {} is being deleted", claim.meta.name)));
                }
                !is_going(self.spec, &name, &claim.meta)
            })
    }

    pub(super) async fn create_pod(&self, ordinal: u32, revision: &str, template: &NewPod) -> Result<()> {
        let (name, mut pod) = (self.pod_name(ordinal), template.clone());
        if let Err(error) = self.create_missing_claims(ordinal).await {
            self.report(Verb::Create, &name, Some(&error));
            return Err(error);
        }
        pod.metadata.name.clone_from(&name);
        pod.label(NAME_LABEL, &name);
        pod.label(INDEX_LABEL, ordinal);
        pod.label(POD_REVISION_LABEL, revision);
        pod.spec.insert("hostname".into(), name.as_str().into());
        pod.spec.insert("subdomain".into(), self.spec.service_name.as_str().into());
        pod.edit_list("volumes", |volumes| {
            volumes.retain(|volume| self.spec.claim_templates.iter().all(|claim| volume["name"] != *claim.name));
            let claims = self.claims(ordinal).map(|claim| {
                json!({"name": claim.template.name.as_str(), "persistentVolumeClaim": {"claimName": claim.name}})
            });
            volumes.splice(..0, claims);
        });
        let created =
            self.cx.write(Write::create::<Pod>(&self.set.meta, pod.encode(), format!("create pod {name}"))).await;
        self.report(Verb::Create, &name, created.as_ref().err());
        created.map(drop)
    }

    /// With the pod's own grace period: its successor must not start before it has stopped.
    pub(super) async fn delete_pod(&self, pod: &Pod) -> Result<()> {
        let deleted = self.cx.write(Write::delete(pod, "delete the pod")).await;
        // A conflict on the UID means that this pod is gone too.
        if deleted.as_ref().is_err_and(|error| error.is_not_found() || error.is_conflict()) {
            return Ok(());
        }
        self.report(Verb::Delete, &pod.meta.name, deleted.as_ref().err());
        deleted.map(drop)
    }

    pub(super) fn needs_repair(&self, ordinal: u32, pod: &Pod) -> bool {
        self.lacks_identity(ordinal, pod)
            || self.claims(ordinal).any(|claim| match claim.existing {
                Some(claim) => self.change_of_owners(&claim.meta, ordinal, pod).is_some(),
                None => self.waits_for_claims(ordinal, pod),
            })
    }

    pub(super) async fn repair(&self, members: &Members) -> Result<()> {
        if members.is_empty() || !self.is_unchanged_on_server().await? {
            return Ok(());
        }
        in_batches(members, |(ordinal, pod)| self.repair_pod(*ordinal, pod)).await
    }

    async fn repair_pod(&self, ordinal: u32, pod: &Pod) -> Result<()> {
        if self.waits_for_claims(ordinal, pod) {
            self.create_missing_claims(ordinal).await?;
        }
        if let Err(error) = self.update_owners_of_claims(ordinal, pod).await {
            self.report(Verb::Update, &pod.meta.name, Some(&error));
            return Err(error);
        }
        if self.lacks_identity(ordinal, pod) {
            let labels = json!({NAME_LABEL: pod.meta.name.as_str(), INDEX_LABEL: ordinal.to_string()});
            let labeled =
                self.cx.write(Write::patch(pod, json!({"metadata": {"labels": labels}}), "label the pod")).await;
            self.report(Verb::Update, &pod.meta.name, labeled.as_ref().err());
            labeled?;
        }
        Ok(())
    }

    fn lacks_identity(&self, ordinal: u32, pod: &Pod) -> bool {
        let is_labeled = pod.labels.get_str(NAME_LABEL).is_some_and(|name| *name == *pod.meta.name);
        !is_labeled && pod.is_active() && self.spec.ordinals.contains(&ordinal)
    }

    fn waits_for_claims(&self, ordinal: u32, pod: &Pod) -> bool {
        pod.is_active() && pod.lifecycle().phase == Phase::Pending && self.spec.ordinals.contains(&ordinal)
    }

    fn report(&self, verb: Verb, pod: &str, error: Option<&Error>) {
        if error.is_none_or(is_worth_reporting) {
            self.pod_event(verb, pod, error.map(Error::message));
        }
    }

    fn pod_event(&self, verb: Verb, pod: &str, failure: Option<&str>) {
        let (verb, succeeded, failed) = match verb {
            Verb::Create => ("create", "SuccessfulCreate", "FailedCreate"),
            Verb::Update => ("update", "SuccessfulUpdate", "FailedUpdate"),
            Verb::Delete => ("delete", "SuccessfulDelete", "FailedDelete"),
        };
        let what = format!("{verb} Pod {pod} in StatefulSet {}", self.set.meta.name);
        self.cx.event(match failure {
            None => Event::normal(subject(&**self.set), succeeded, format!("{what} successful")),
            Some(why) => Event::warning(subject(&**self.set), failed, format!("{what} failed error: {why}")),
        });
    }
}

/// Whether a claim is being deleted, or will be since it belongs to an earlier pod of this name.
pub(super) fn is_going(spec: &StatefulWorkload, pod: &str, claim: &Meta) -> bool {
    let is_of_earlier_pod = claim.owners.iter().any(|owner| owner.kind == "Pod" && owner.name == pod);
    claim.deleting || (is_of_earlier_pod && spec.deletes_claims_when_scaled)
}

/// The others only mean that a watch is behind, or that the work is no longer ours.
pub(super) fn is_worth_reporting(error: &Error) -> bool {
    let is_stale = matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotLeading) || error.is_conflict();
    !is_stale && !error.is_namespace_terminating()
}
