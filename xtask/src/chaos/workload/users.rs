//! The random part of the workload. Each step gives `None` if it found nothing to do or its request failed.

use std::convert::Infallible;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::Method;
use testbed::objects::{self, Edit, condition, is_deleting, items, name, object, text, uid};
use tokio::time::sleep;

use super::fixtures::{
    DISKS, GROUP, LOCAL_CLASS, NODE_NAMES, SERVERS, URGENT, VERSIONS, ZONES, seated_pod, weightless_pod,
};
use super::{Workload, namespaced, path};
use crate::chaos::check::{EDITS, MAX_REPLICAS, NODE_TTL, storage_version};
use crate::chaos::world::{
    CONFIG_MAPS, JOBS, LEASES, MIGRATIONS, NODES, PODS, REPLICA_SETS, WIDGETS, World, ZONE, owners,
};

const STEP: Duration = Duration::from_millis(80);
const POD_NAMES: usize = 26;
const FAMILY_NAMES: usize = 10;
const JOB_NAMES: usize = 3;
/// Longer than any trial.
const NEVER: u64 = 86_400;

impl Workload<'_> {
    pub(in crate::chaos) async fn churn(&self, rng: &mut Rng) -> Infallible {
        let preempt_at = rng.u64(10..80);
        let mut steps = 0;
        loop {
            sleep(STEP).await;
            steps += 1;
            let world = &self.recorder.world().clone();
            if steps >= preempt_at {
                self.preempt(world).await;
            }
            self.migrate(world, rng.u8(..100) == 0).await;
            match rng.u8(..28) {
                0..12 => self.replace_pod(world, rng).await,
                12..16 => self.change_family(world, rng).await,
                16..18 => self.advance_job(world, rng).await,
                18..20 => self.disturb_replicas(world, rng).await,
                20..26 => self.disturb_apps(world, rng).await,
                _ => self.meddle(world, rng).await,
            };
        }
    }

    async fn replace_pod(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let name = format!("pod-{}", rng.usize(..POD_NAMES));
        if let Some(pod) = world.get(PODS, &name) {
            if pod["status"]["phase"] == "Running" && rng.u8(..5) == 0 {
                return self.edit(pod, json!({"status": {"phase": "Succeeded"}})).await;
            }
            self.delete(pod, json!({})).await;
        }
        let requests = json!({"cpu": format!("{}m", rng.u32(2..8) * 100)});
        let pod = namespaced(objects::pod(&name))
            .requests(requests.clone())
            .spec(json!({"terminationGracePeriodSeconds": if rng.u8(..3) == 0 { 30 } else { 0 }}))
            .owners(self.pick_owner(world, rng).filter(|_| rng.u8(..4) == 0));
        let claim = self.fresh_name("claim");
        let (pod, claim) = match rng.u8(..12) {
            0..5 => (pod.claims(&[rng.choice(DISKS)?]), None),
            5..7 => {
                let ports = json!({"ports": [{"containerPort": 80, "hostPort": 80}]});
                let containers = [objects::container("app", requests).with(ports)];
                (pod.spec(json!({"containers": containers, "nodeSelector": {ZONE: ZONES[1]}})), None)
            }
            7..9 => (pod.spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]})), None),
            9 => (pod.claims(&[&claim]), Some(objects::claim(&claim).spec(json!({"storageClassName": LOCAL_CLASS})))),
            10 => (pod.spec(json!({"nodeSelector": {ZONE: rng.choice(ZONES)}})), None),
            _ => (pod, None),
        };
        let pod = self.create(pod).await?;
        // A claim outlasts the pods that name it. If it blocked its pod's foreground deletion, neither would ever go.
        let owner = objects::controller(&pod).with(json!({"blockOwnerDeletion": false}));
        self.create(namespaced(claim?).owners([owner])).await
    }

    /// Scales the ReplicaSet, deletes one of its pods, or gives it one to adopt.
    async fn disturb_replicas(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let pods = Vec::from_iter(world.all(PODS).filter(|pod| pod["metadata"]["labels"]["app"] == "web"));
        match rng.u8(..5) {
            0 if pods.len() <= MAX_REPLICAS => {
                self.create(weightless_pod(&self.fresh_name("stray")).label("app", "web")).await
            }
            0..3 => {
                self.edit(world.get(REPLICA_SETS, "web")?, json!({"spec": {"replicas": rng.usize(1..=MAX_REPLICAS)}}))
                    .await
            }
            _ => {
                self.force_delete(rng.choice(pods)?).await;
                None
            }
        }
    }

    /// Two urgent pods want seats at once.
    async fn preempt(&self, world: &World) {
        for name in ["urgent-0", "urgent-1"].into_iter().filter(|name| world.get(PODS, name).is_none()) {
            self.create(seated_pod(name).spec(json!({"priorityClassName": URGENT}))).await;
        }
    }

    /// Creates, adopts or deletes one of the ConfigMaps that own each other and some pods.
    async fn change_family(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let name = format!("family-{}", rng.usize(..FAMILY_NAMES));
        let owner = self.pick_owner(world, rng).filter(|owner| owner["name"] != name);
        let Some(member) = world.get(CONFIG_MAPS, &name) else {
            return self.create(namespaced(objects::config_map(&name)).owners(owner)).await;
        };
        if is_deleting(member) {
            return None;
        }
        if rng.u8(..3) == 0 {
            let owner = owner.filter(|new| owners(member).iter().all(|old| old["uid"] != new["uid"]))?;
            return self.edit(member, json!({}).owners(owners(member).iter().cloned().chain([owner]))).await;
        }
        // The version keeps this from changing the policy of a deletion that has begun.
        let preconditions = json!({"resourceVersion": member["metadata"]["resourceVersion"]});
        let policy = rng.choice(["Background", "Foreground", "Orphan"]);
        self.delete(member, json!({"propagationPolicy": policy, "preconditions": preconditions})).await;
        None
    }

    /// Never one that may be orphaning its dependents, since a reference added after that has no protection.
    fn pick_owner(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let owner = world.get(CONFIG_MAPS, &format!("family-{}", rng.usize(..FAMILY_NAMES)))?;
        let reference = objects::owner(owner).with(json!({"blockOwnerDeletion": rng.bool()}));
        (!self.deleted.borrow().contains(uid(owner))).then_some(reference)
    }

    /// These Jobs have no pods. The workload completes them itself, and then changes its mind about their TTL.
    async fn advance_job(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let name = format!("job-{}", rng.usize(..JOB_NAMES));
        let ttl = |seconds: u64| json!({"ttlSecondsAfterFinished": seconds});
        let Some(job) = world.get(JOBS, &name) else {
            let spec = ttl(rng.u64(..3)).with(json!({"managedBy": "example.test/workload"}));
            let job = self.create(namespaced(objects::job(&name)).spec(spec)).await?;
            let output = namespaced(objects::config_map(&self.fresh_name("output")));
            return self.create(output.owners([objects::controller(&job)])).await;
        };
        if condition(job, "Complete").is_null() {
            let now = objects::now();
            let conditions = ["SuccessCriteriaMet", "Complete"]
                .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
            let status = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
            return self.edit(job, json!({"status": status})).await;
        }
        let seconds = if job["spec"]["ttlSecondsAfterFinished"] == NEVER { 0 } else { NEVER };
        self.edit(job, json!({"spec": ttl(seconds)})).await
    }

    /// Asks for a migration if one is due. If none is under way, it may change the storage version.
    async fn migrate(&self, world: &World, may_change: bool) -> Option<Value> {
        // etcd holds a CRD as v1beta1, which is not served.
        let crd = &world.widget_definition()?.clone().with(json!({"apiVersion": "apiextensions.k8s.io/v1"}));
        if world.all(MIGRATIONS).any(|migration| condition(migration, "Succeeded")["status"] != "True") {
            return None;
        }
        if items(&crd["status"]["storedVersions"]).len() > 1 {
            let name = format!("migration-{}", crd["metadata"]["generation"]);
            // A migration would wait a minute for writes from before the change. The workload leaves none in flight.
            if crd["metadata"]["annotations"]["backdated-for"] != name {
                return self.send(Method::PATCH, &(path(crd) + "?fieldManager=calendar"), backdated(crd, &name)).await;
            }
            let spec = json!({"resource": {"group": GROUP, "version": "v1", "resource": WIDGETS}});
            return self
                .create(object("storagemigration.k8s.io/v1alpha1", "StorageVersionMigration", &name).spec(spec))
                .await;
        }
        if !may_change && world.all(MIGRATIONS).next().is_some() {
            return None;
        }
        let versions = VERSIONS.map(|version| objects::crd_version(version, true, version != storage_version(crd)));
        self.edit(crd, json!({"spec": {"versions": versions}})).await
    }

    /// Edits that a controller must respect or undo.
    async fn meddle(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let node = world.get(NODES, rng.choice(NODE_NAMES)?)?;
        match rng.u8(..6) {
            0 | 1 => {
                let node = world.get(NODES, NODE_NAMES[1])?;
                self.edit(node, json!({"spec": {"unschedulable": node["spec"]["unschedulable"] != true}})).await
            }
            2 => self.edit(node, json!({}).annotation(NODE_TTL, "300")).await,
            3 => {
                let ghost = json!({"name": objects::unique_volume_name(objects::DRIVER, "ghost"), "devicePath": ""});
                let listed =
                    items(&node["status"]["volumesAttached"]).iter().filter(|it| **it != ghost).chain([&ghost]);
                self.edit(node, json!({"status": {"volumesAttached": Vec::from_iter(listed)}})).await
            }
            4 => {
                let widget = rng.choice(Vec::from_iter(world.all(WIDGETS)))?;
                let mark = format!("{}-{}", name(widget), text(&widget["metadata"]["resourceVersion"]));
                self.edit(widget, json!({"spec": {EDITS: mark}})).await
            }
            _ => {
                self.delete(world.get(LEASES, rng.choice(&SERVERS[1..])?)?, json!({})).await;
                None
            }
        }
    }
}

/// A patch that dates every change to the object back. The server ignores one that changes no more than those times.
fn backdated(object: &Value, occasion: &str) -> Value {
    let entries = items(&object["metadata"]["managedFields"]).iter().cloned();
    let entries = Vec::from_iter(entries.map(|entry| entry.with(json!({"time": "2001-01-01T00:00:00Z"}))));
    let metadata = json!({"resourceVersion": object["metadata"]["resourceVersion"], "managedFields": entries});
    json!({"metadata": metadata}).annotation("backdated-for", occasion)
}
