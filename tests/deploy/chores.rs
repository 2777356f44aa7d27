//! Work for each controller, chosen to need each kind of write that it makes.

use serde_json::json;
use testbed::objects::{self, DRIVER, Edit, condition, is_deleting, items, volumes_attached};
use testbed::{Api, Process, paths, until};

use crate::support::{MIGRATIONS, NODE_TTL, STORAGE_VERSIONS};

const DEVICES: &str = "/apis/resource.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[derive(Clone, Copy)]
pub(crate) enum Controller {
    Scheduler,
    GarbageCollector,
    AttachDetach,
    Ttl,
    TtlAfterFinished,
    Migrator,
    StorageVersionGc,
}

impl Controller {
    pub(crate) const ALL: [Self; 7] = [
        Self::Scheduler,
        Self::GarbageCollector,
        Self::AttachDetach,
        Self::Ttl,
        Self::TtlAfterFinished,
        Self::Migrator,
        Self::StorageVersionGc,
    ];

    /// Its directory under `deploy/components`, which is also how its name ends in a shadow's log.
    pub(crate) fn component(self) -> &'static str {
        match self {
            Self::Scheduler => "scheduler",
            Self::GarbageCollector => "garbage-collector",
            Self::AttachDetach => "attach-detach",
            Self::Ttl => "ttl",
            Self::TtlAfterFinished => "ttl-after-finished",
            Self::Migrator => "migrator",
            Self::StorageVersionGc => "storage-version-gc",
        }
    }
}

pub(crate) struct Chore<'a> {
    api: &'a Api,
    controller: Controller,
    /// Of the namespace, and of the objects that the controller is to act on.
    name: String,
}

impl<'a> Chore<'a> {
    pub(crate) async fn set(api: &'a Api, controller: Controller, round: &str) -> Self {
        let name = &format!("{round}-{}", controller.component());
        api.create_namespace(name).await;
        match controller {
            Controller::Scheduler => {
                api.create(paths::NODES, objects::node(name)).await;
                api.create(&paths::pods(name), objects::pod(name)).await;
            }
            Controller::GarbageCollector => {
                let (maps, roles) = (&paths::config_maps(name), &paths::namespaced(RBAC, name, "roles"));
                for (owner, collection, dependent, policy) in [
                    ("owner", roles, objects::object(RBAC, "Role", &awkward(name)), "Background"),
                    ("parent", maps, objects::config_map("orphan"), "Orphan"),
                ] {
                    let reference = objects::owner(&api.create(maps, objects::config_map(owner)).await);
                    api.create(collection, dependent.owners([reference])).await;
                    api.delete_with(&paths::config_map(name, owner), json!({"propagationPolicy": policy})).await;
                }
            }
            Controller::AttachDetach => {
                api.create(paths::NODES, objects::node(name)).await;
                api.create_bound_volume(name, objects::volume(name)).await;
                api.create(&paths::pods(name), objects::pod(name).claims(&[name]).on_node(name)).await;
            }
            Controller::Ttl => drop(api.create(paths::NODES, objects::node(name)).await),
            Controller::TtlAfterFinished => {
                api.create(&paths::jobs(name), objects::job(name).spec(json!({"ttlSecondsAfterFinished": 0}))).await;
                api.complete_job(name, name).await;
            }
            Controller::Migrator => {
                api.create(&paths::secrets(name), objects::object("v1", "Secret", name)).await;
                let resource = if round == "shadow" { "configmaps" } else { "secrets" };
                let spec = json!({"resource": {"group": "", "version": "v1", "resource": resource}});
                api.create(MIGRATIONS, json!({"metadata": {"name": name}, "spec": spec})).await;
            }
            Controller::StorageVersionGc => {
                let lease = objects::object("coordination.k8s.io/v1", "Lease", name);
                let lease = lease.label("apiserver.kubernetes.io/identity", "kube-apiserver");
                api.create(&paths::leases("kube-system"), lease).await;
                let entries = [name, "departed"].map(|server| {
                    json!({"apiServerID": server, "encodingVersion": "v1", "decodableVersions": ["v1"],
                        "servedVersions": ["v1"]})
                });
                api.create(STORAGE_VERSIONS, json!({"metadata": {"name": format!("test.{name}")}, "spec": {}})).await;
                let status = json!({"storageVersions": entries, "commonEncodingVersion": "v1"});
                api.patch_status(&format!("{STORAGE_VERSIONS}/test.{name}"), status).await;
            }
        }
        Self { api, controller, name: name.clone() }
    }

    pub(crate) async fn until_noticed_by(&self, shadow: &Process) {
        let (name, controller) = (&*self.name, self.controller.component());
        let has_field = |line: &str, key: &str, ending: &str| {
            line.split(' ').any(|field| field.starts_with(key) && field.ends_with(ending))
        };
        until(&format!("the shadow says what it would do to {name}"), async || {
            shadow.log().lines().any(|line| {
                line.contains("would ")
                    && has_field(line, "controller=", controller)
                    && has_field(line, "object=", name)
            })
        })
        .await;
    }

    pub(crate) async fn until_done(&self) {
        let (api, name) = (self.api, &*self.name);
        match self.controller {
            Controller::Scheduler => drop(api.until_bound(name, name).await),
            Controller::GarbageCollector => {
                api.until_gone(&format!("{}/{}", paths::namespaced(RBAC, name, "roles"), awkward(name))).await;
                api.until_gone(&paths::config_map(name, "parent")).await;
                let orphan = api.get(&paths::config_map(name, "orphan")).await;
                assert!(items(&orphan["metadata"]["ownerReferences"]).is_empty(), "{orphan}");
            }
            Controller::AttachDetach => {
                let attachment = paths::attachment(DRIVER, name, name);
                api.until_exists(&attachment).await;
                api.patch_status(&attachment, json!({"attached": true})).await;
                api.until(&paths::node(name), "lists the volume", |node| volumes_attached(node).len() == 1).await;
                api.until_event(name, name, "SuccessfulAttachVolume").await;
                api.delete(&paths::pod(name, name)).await;
                api.until_gone(&attachment).await;
            }
            Controller::Ttl => {
                api.until(&paths::node(name), "has a TTL", |node| node["metadata"]["annotations"][NODE_TTL] == "0")
                    .await;
            }
            Controller::TtlAfterFinished => {
                let job = paths::job(name, name);
                until("the Job is deleted", async || api.find(&job).await.is_none_or(|job| is_deleting(&job))).await;
            }
            Controller::Migrator => {
                let migration = format!("{MIGRATIONS}/{name}");
                api.until(&migration, "succeeded", |it| condition(it, "Succeeded")["status"] == "True").await;
            }
            Controller::StorageVersionGc => {
                let version = format!("{STORAGE_VERSIONS}/test.{name}");
                api.until(&version, "has one entry", |it| items(&it["status"]["storageVersions"]).len() == 1).await;
                api.delete(&paths::lease("kube-system", name)).await;
                api.until_gone(&version).await;
            }
        }
    }
}

/// A shadow reads an object through a field selector, where these signs must be escaped.
fn awkward(name: &str) -> String {
    format!("a,b={name}")
}

/// Has a profile bind a pod, preempt it, reserve a volume and allocate a device.
pub(crate) async fn use_every_scheduling_write(api: &Api, profile: &str) {
    let name = api.create_namespace("second").await;
    let pods = &paths::pods(name);
    let pod = |pod, cpu| {
        let spec = json!({"schedulerName": profile, "nodeSelector": {"kubernetes.io/hostname": name}});
        objects::pod(pod).requests(json!({"cpu": cpu})).spec(spec)
    };
    api.create(paths::NODES, objects::node(name)).await;
    api.create(pods, pod("victim", "3")).await;
    api.until_event(name, "victim", "Scheduled").await;
    api.create(pods, pod("urgent", "3").spec(json!({"priorityClassName": "system-cluster-critical"}))).await;
    api.until_bound(name, "urgent").await;
    assert!(!api.exists(&paths::pod(name, "victim")).await);

    let class = json!({"metadata": {"name": name}, "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
    let of_class = || json!({"storageClassName": name});
    api.create(paths::STORAGE_CLASSES, class).await;
    api.create(paths::VOLUMES, objects::volume(name).spec(of_class())).await;
    api.patch_status(&paths::volume(name), json!({"phase": "Available"})).await;
    let too_big = json!({"resources": {"requests": {"storage": "1Ti"}}});
    api.create(&paths::claims(name), objects::claim("existing").spec(of_class())).await;
    api.create(&paths::claims(name), objects::claim("provisioned").spec(of_class()).spec(too_big)).await;
    api.create(pods, pod("stored", "10m").claims(&["existing", "provisioned"])).await;
    api.until(&paths::volume(name), "is reserved", |volume| volume["spec"]["claimRef"]["name"] == "existing").await;
    let selected = "volume.kubernetes.io/selected-node";
    api.until(&paths::claim(name, "provisioned"), "has a node", |it| it["metadata"]["annotations"][selected] == name)
        .await;

    if api.exists(DEVICES).await {
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let slice = json!({"driver": DRIVER, "nodeName": name, "pool": pool, "devices": [{"name": "gpu"}]});
        let claim = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": name}}]}});
        let claims = format!("namespaces/{name}/resourceclaims");
        for (collection, spec) in [("deviceclasses", json!({})), ("resourceslices", slice), (&claims, claim)] {
            api.create(&format!("{DEVICES}/{collection}"), json!({"metadata": {"name": name}, "spec": spec})).await;
        }
        let uses_claim = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]});
        api.create(pods, pod("accelerated", "10m").spec(uses_claim)).await;
        api.until_bound(name, "accelerated").await;
    } else {
        assert!(api.minor_version().await < 34, "{DEVICES} is missing");
        testbed::stand_aside(&format!("this server does not serve {DEVICES}, so no device is allocated"));
    }
}
