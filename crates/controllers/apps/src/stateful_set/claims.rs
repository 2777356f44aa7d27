//! The claims of one ordinal: finding and creating them, and writing their owners.

use std::sync::Arc;

use controller::{Event, Path, Result, Write};
use model::{
    ClaimTemplate, Encoded, Encoding, Meta, Name, NewOwnerRef, Owner, Parts, Pod, Record, StatefulSet, Text, Uid,
    storage::Claim,
};
use ownership::subject;
use serde_json::{Map, Value, json};

use super::{SetSync, pods::is_worth_reporting, retention};
use crate::history::set_field;

pub(super) struct WantedClaim<'a> {
    pub(super) template: &'a ClaimTemplate,
    pub(super) name: String,
    pub(super) existing: Option<Arc<Claim>>,
}

/// The namespace and name of the set's claims, less the ordinal.
pub(super) fn prefixes(set: &StatefulSet) -> Vec<(Text, Name)> {
    let templates = set.workload.iter().flat_map(|spec| &spec.claim_templates);
    templates.map(|claim| (set.meta.namespace.clone(), format!("{}-{}", claim.name, set.meta.name).into())).collect()
}

pub(super) fn claim_name(template: &ClaimTemplate, set: &str, ordinal: u32) -> String {
    format!("{}-{set}-{ordinal}", template.name)
}

impl SetSync<'_> {
    pub(super) fn claims(&self, ordinal: u32) -> impl Iterator<Item = WantedClaim<'_>> + Send {
        self.spec.claim_templates.iter().map(move |template| {
            let name = claim_name(template, &self.set.meta.name, ordinal);
            let existing = self.cx.state(|state| state.claims.get(&self.set.meta.namespace, &name));
            WantedClaim { template, name, existing }
        })
    }

    pub(super) async fn create_missing_claims(&self, ordinal: u32) -> Result<()> {
        for WantedClaim { template, name, existing } in self.claims(ordinal) {
            match existing {
                Some(claim) => self.report_other_controller(&claim.meta),
                None => self.create_claim(template, &name, ordinal).await?,
            }
        }
        Ok(())
    }

    async fn create_claim(&self, template: &ClaimTemplate, name: &str, ordinal: u32) -> Result<()> {
        let Self { cx, set, spec } = *self;
        let mut claim: Map<_, _> = serde_json::from_str(&template.json).unwrap_or_default();
        set_field(&mut claim, &["metadata", "name"], name.into());
        set_field(&mut claim, &["metadata", "namespace"], set.meta.namespace.as_str().into());
        let mut owner = Meta { uid: Uid::default(), ..set.meta.clone() };
        if spec.deletes_claims_when_deleted && claim.get("metadata").is_some_and(|it| it["ownerReferences"].is_null()) {
            let reference = NewOwnerRef::from(&set.controller_reference());
            set_field(&mut claim, &["metadata", "ownerReferences"], json!([reference]));
            owner.uid = set.meta.uid.clone();
        }
        let created = cx.write(Write::create::<Claim>(&owner, encode(claim), format!("create claim {name}"))).await;
        let (set_name, pod) = (&set.meta.name, self.pod_name(ordinal));
        match &created {
            Ok(_) => {
                let message = format!("create Claim {name} Pod {pod} in StatefulSet {set_name} success");
                cx.event(Event::normal(subject(&**set), "SuccessfulCreate", message));
            }
            Err(error) if is_worth_reporting(error) => {
                let why = error.message();
                let message =
                    format!("create Claim {name} for Pod {pod} in StatefulSet {set_name} failed error: {why}");
                cx.event(Event::warning(subject(&**set), "FailedCreate", message));
            }
            Err(_) => {}
        }
        created.map(drop)
    }

    /// An owner makes a claim deletable, so none is given for a set that has since been changed or orphaned.
    pub(super) async fn is_unchanged_on_server(&self) -> Result<bool> {
        let meta = &self.set.meta;
        let live = self.cx.get_named::<StatefulSet>(&meta.namespace, &meta.name, Parts::WORKLOAD).await?;
        Ok(live.map(|live| live.record).is_some_and(|live| {
            let generation = live.workload.map(|spec| spec.metadata.generation);
            live.meta.uid == meta.uid && !live.meta.deleting && generation == Some(self.spec.metadata.generation)
        }))
    }

    pub(super) fn change_of_owners(&self, claim: &Meta, ordinal: u32, pod: &Pod) -> Option<retention::Change> {
        retention::change(self.set, self.spec, &pod.meta, !self.spec.ordinals.contains(&ordinal), claim)
    }

    pub(super) async fn update_owners_of_claims(&self, ordinal: u32, pod: &Pod) -> Result<()> {
        for claim in self.claims(ordinal) {
            if let Some(claim) = claim.existing.filter(|it| self.change_of_owners(&it.meta, ordinal, pod).is_some()) {
                self.report_other_controller(&claim.meta);
                match self.update_owners(&claim, ordinal, pod).await {
                    Err(error) if error.is_not_found() => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    /// The stock role may not patch a claim, so it is read whole and sent back.
    async fn update_owners(&self, claim: &Claim, ordinal: u32, pod: &Pod) -> Result<()> {
        let mut live: Map<String, Value> = self.cx.get(&Path::of::<Claim>().object(&claim.meta)).json().await?;
        let meta = Meta::decode(Encoding::Json, json!({"metadata": live.get("metadata")}).to_string().as_bytes());
        let Some(change) = meta.ok().and_then(|meta| self.change_of_owners(&meta.record, ordinal, pod)) else {
            return Ok(());
        };
        let ours = [self.set.meta.uid.to_string(), pod.meta.uid.to_string()];
        let owners = live.get("metadata").and_then(|metadata| metadata["ownerReferences"].as_array());
        let others = owners.into_iter().flatten().filter(|owner| ours.iter().all(|uid| owner["uid"] != *uid)).cloned();
        let (owner, action) = match change {
            retention::Change::Disown => (None, "keep the claim".into()),
            retention::Change::GiveTo(owner) => {
                (Some(json!(NewOwnerRef::from(&owner))), format!("tie the claim to {} {}", owner.kind, owner.name))
            }
        };
        let owners = others.chain(owner).collect();
        set_field(&mut live, &["metadata", "ownerReferences"], owners);
        self.cx.write(Write::update(claim, encode(live), action)).await.map(drop)
    }

    fn report_other_controller(&self, claim: &Meta) {
        if retention::has_other_controller(self.set, self.spec, claim) {
            let message = format!(
                "PersistentVolumeClaim {} has another controller, so the retention policy does not apply to it",
                claim.name
            );
            self.cx.event(Event::warning(subject(&**self.set), "ConflictingController", message));
        }
    }
}

fn encode(mut claim: Map<String, Value>) -> Encoded {
    let (api_version, kind) = ("v1", "PersistentVolumeClaim");
    claim.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    Encoded { api_version, kind, encoding: Encoding::Json, bytes: Value::from(claim).to_string().into_bytes() }
}
