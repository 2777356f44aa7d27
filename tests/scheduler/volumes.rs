//! Volume binding, zones, restrictions and limits. Unless it says otherwise, a scenario plays the volume controller.

use serde_json::{Value, json};
use testbed::objects::{self, DRIVER, Edit, name, text, uid};
use testbed::{Fault, Method, Proxy, When, paths, until};

use super::scene::Scene;

scenarios! {
    each_local_volume_goes_to_one_claim,
    waiting_for_a_provisioner_holds_up_no_other_pod,
    the_wait_for_a_volume_times_out,
    provisioning_waits_for_capacity,
    a_bound_volume_keeps_its_pod_in_its_zone,
    a_slot_is_free_once_pod_and_attachment_are_gone,
    a_read_write_once_pod_claim_has_one_user,
    a_refused_write_is_reported_and_frees_the_volume,
    slow_claim_writes_delay_no_other_namespace,
    a_lost_reply_and_a_lagging_watch_cost_no_attempt => "fails the attempt and offers the volume again",
    a_new_volume_wakes_a_parked_pod => "sometimes misses the volume",
    forbidden_attachments_are_done_without_only_before_1_32 => "does not look at the server's version",
    preemption_frees_an_attachment_slot => "counts the victim's attachment as staying",
    provisioning_moves_on_from_a_node_that_failed => "selects the best node again",
    the_claims_of_a_pod_share_a_capacity => "compares each claim with the whole capacity",
    an_attached_volume_needs_no_second_slot => "counts the volume twice",
    a_claim_mounted_twice_takes_one_volume => "looks for two volumes",
    volume_affinity_can_name_its_node => "ignores matchFields on a volume",
}

const NO_VOLUME: &str = "didn't find available persistent volumes to bind";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const TOO_MANY: &str = "1 node(s) exceed max volume count";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Runs against the real volume controller, which must accept what the scheduler writes.
async fn each_local_volume_goes_to_one_claim(scene: &Scene) {
    let _binder = scene.plane.run_controller_manager("persistentvolume-binder-controller", &[]);
    let storage = Storage::open(scene, NO_PROVISIONER).await;
    let sized = |name, node, size| local(name, node).spec(json!({"capacity": {"storage": size}}));
    for volume in [sized("tiny", "a", "1Mi"), sized("large", "b", "9Gi"), sized("snug", "b", "2Gi")] {
        storage.add_volume(volume).await;
    }
    let _scheduler = scene.scheduler();

    for (pod, volume) in [("first", "snug"), ("second", "large")] {
        storage.add_pod_with_claim(pod).await;
        assert_eq!(scene.bound(pod).await, "b");
        assert_eq!(storage.claim(pod).await["spec"]["volumeName"], volume);
        let annotations = &scene.api.get(&paths::volume(volume)).await["metadata"]["annotations"];
        assert_eq!(annotations["pv.kubernetes.io/bound-by-controller"], "yes");
    }
    storage.add_pod_with_claim("third").await;
    scene.refused("third", &format!("2 node(s) {NO_VOLUME}")).await;
}

async fn a_new_volume_wakes_a_parked_pod(scene: &Scene) {
    let storage = Storage::open(scene, NO_PROVISIONER).await;
    storage.add_pod_with_claim("db").await;
    let _scheduler = scene.scheduler();
    scene.refused("db", NO_VOLUME).await;
    storage.add_volume(local("late", "a")).await;
    storage.until_taken("late", "db").await;
}

async fn waiting_for_a_provisioner_holds_up_no_other_pod(scene: &Scene) {
    let west = json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["west"]}]}]});
    let storage = Storage::open_with(scene, DRIVER, west).await;
    let _scheduler = scene.scheduler();

    let template = json!({"spec": storage.new_claim("")["spec"]});
    let volumes = json!({"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]});
    let pod = scene.add_pod(objects::pod("db").spec(volumes)).await;
    scene
        .refused("db", r#"waiting for ephemeral volume controller to create the persistentvolumeclaim "db-data""#)
        .await;
    storage.add_claim(storage.new_claim("db-data").owners([objects::controller(&pod)])).await;
    assert_eq!(storage.selected_node("db-data").await, "b");

    scene.add_pod(objects::pod("web")).await;
    scene.bound("web").await;
    assert_eq!(scene.pod("db").await["spec"]["nodeName"], Value::Null);

    // The provisioner gives up once, and is asked again.
    let path = paths::claim(&scene.namespace, "db-data");
    let annotations = json!({"volume.kubernetes.io/storage-provisioner": DRIVER, SELECTED_NODE: null});
    scene.api.patch(&path, json!({"metadata": {"annotations": annotations}})).await;
    assert_eq!(storage.selected_node("db-data").await, "b");
    let failure = r#"running PreBind plugin "VolumeBinding": binding volumes: provisioning failed for PVC "db-data""#;
    until_failure(scene, "db", failure).await;

    storage.add_volume(local("provisioned", "b")).await;
    storage.complete_binding("db-data", "provisioned").await;
    assert_eq!(scene.bound("db").await, "b");
}

async fn the_wait_for_a_volume_times_out(scene: &Scene) {
    let storage = Storage::open(scene, DRIVER).await;
    storage.add_pod_with_claim("db").await;
    let args = json!([{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]);
    let _scheduler = scene.scheduler_with(json!({"profiles": [{"pluginConfig": args}]}));
    let failure = r#"running PreBind plugin "VolumeBinding": binding volumes: context deadline exceeded"#;
    until_failure(scene, "db", failure).await;
}

async fn provisioning_waits_for_capacity(scene: &Scene) {
    let driver = "counting.example.test";
    let storage = Storage::open(scene, driver).await;
    scene
        .api
        .create(paths::CSI_DRIVERS, storage_object("CSIDriver", driver).spec(json!({"storageCapacity": true})))
        .await;
    let capacities = paths::namespaced("storage.k8s.io/v1", &scene.namespace, "csistoragecapacities");
    let capacity = storage_object("CSIStorageCapacity", "west").with(json!({
        "storageClassName": scene.namespace,
        "nodeTopology": {"matchLabels": {ZONE: "west"}},
        "capacity": "100Gi",
        "maximumVolumeSize": "1023Mi",
    }));
    scene.api.create(&capacities, capacity).await;
    storage.add_pod_with_claim("db").await;
    let _scheduler = scene.scheduler();

    scene.refused("db", "2 node(s) did not have enough free storage").await;
    scene.api.patch(&format!("{capacities}/west"), json!({"maximumVolumeSize": "1Gi"})).await;
    assert_eq!(storage.selected_node("db").await, "b");
}

async fn a_bound_volume_keeps_its_pod_in_its_zone(scene: &Scene) {
    add_nodes(scene).await;
    let volume = objects::volume("zonal").label(ZONE, "north__south").spec(on_node("b"));
    scene.api.create_bound_volume(&scene.namespace, volume).await;
    scene.add_pod(objects::pod("db").claims(&["zonal"])).await;
    let _scheduler = scene.scheduler();

    let reasons = "1 node(s) didn't match PersistentVolume's node affinity, 1 node(s) had no available volume zone";
    scene.refused("db", reasons).await;
    scene.api.patch(&paths::node("b"), json!({"metadata": {"labels": {ZONE: "south"}}})).await;
    assert_eq!(scene.bound("db").await, "b");
}

async fn a_slot_is_free_once_pod_and_attachment_are_gone(scene: &Scene) {
    add_full_node(scene, "full", "leaving").await;
    scene.add_pod(objects::pod("old").claims(&["leaving"]).on_node("full")).await;
    scene.api.create_bound_volume(&scene.namespace, objects::volume("arriving")).await;
    scene.add_pod(objects::pod("new").claims(&["arriving"])).await;
    let _scheduler = scene.scheduler();

    scene.refused("new", TOO_MANY).await;
    scene.delete_pod("old").await;
    // Before 1.32, the built-in role cannot see attachments.
    if !scene.predates(32).await {
        scene.stays_pending("new").await;
        scene.api.delete(&format!("{}/leaving", paths::ATTACHMENTS)).await;
    }
    assert_eq!(scene.bound("new").await, "full");
}

async fn forbidden_attachments_are_done_without_only_before_1_32(scene: &Scene) {
    const EXCUSE: &str = "as is usual before Kubernetes 1.32";
    add_full_node(scene, "taken", "detaching").await;
    scene.api.create_bound_volume(&scene.namespace, objects::volume("waiting")).await;
    scene.add_pod(objects::pod("db").claims(&["waiting"])).await;
    for (minor, is_forbidden) in [("31", false), ("32", true), ("", true), ("31", true)] {
        let proxy = Proxy::start(&scene.plane).await;
        let version = json!({"major": "1", "minor": minor, "gitVersion": format!("v1.{minor}.0")});
        proxy.inject(When::get("/version"), Fault::Answer(200, version));
        if is_forbidden {
            proxy.inject(When::any("*/volumeattachments"), Fault::Status(403));
        }
        let scheduler = scene.scheduler_behind(&proxy);
        if !is_forbidden {
            scene.refused("db", TOO_MANY).await;
        } else if minor == "31" {
            assert_eq!(scene.bound("db").await, "taken");
            let log = scheduler.log();
            let lines: Vec<_> = log.lines().filter(|line| line.contains("volumeattachments")).collect();
            assert!(matches!(lines[..], [line] if line.contains(EXCUSE)), "{lines:?}");
        } else {
            let line = scheduler.until_logged("volumeattachments").await;
            assert!(line.contains("cannot read a resource"), "{line}");
            scene.stays_pending("db").await;
        }
    }
}

async fn preemption_frees_an_attachment_slot(scene: &Scene) {
    let class = objects::object("scheduling.k8s.io/v1", "PriorityClass", "takes-slots").with(json!({"value": 10}));
    scene.api.create(paths::PRIORITY_CLASSES, class).await;
    add_full_node(scene, "contended", "held").await;
    scene.add_pod(objects::pod("holder").claims(&["held"]).on_node("contended")).await;
    scene.api.create_bound_volume(&scene.namespace, objects::volume("wanted")).await;
    let _scheduler = scene.scheduler();
    add_once_admitted(
        scene,
        objects::pod("urgent").claims(&["wanted"]).spec(json!({"priorityClassName": "takes-slots"})),
    )
    .await;

    // Before 1.32, the built-in role cannot see attachments.
    if !scene.predates(32).await {
        scene.refused("urgent", "a volume that has yet to be detached from the nominated node").await;
        assert_eq!(scene.pod("urgent").await["status"]["nominatedNodeName"], "contended");
        scene.api.delete(&format!("{}/held", paths::ATTACHMENTS)).await;
    }
    assert_eq!(scene.bound("urgent").await, "contended");
    assert!(!scene.api.exists(&scene.pod_path("holder")).await);
}

async fn provisioning_moves_on_from_a_node_that_failed(scene: &Scene) {
    let storage = Storage::open(scene, DRIVER).await;
    scene.add_node(objects::node("roomy").capacity(json!({"cpu": "64", "memory": "256Gi"}))).await;
    storage.add_claim(storage.new_claim("db")).await;
    scene.add_pod(super::scene::pod("db", "2").claims(&["db"])).await;
    let _scheduler = scene.scheduler();
    assert_eq!(storage.selected_node("db").await, "roomy");
    let given_up = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
    scene.api.patch(&paths::claim(&scene.namespace, "db"), given_up).await;
    assert_ne!(storage.selected_node("db").await, "roomy");
}

async fn the_claims_of_a_pod_share_a_capacity(scene: &Scene) {
    let driver = "sharing.example.test";
    let storage = Storage::open(scene, driver).await;
    let reporting = storage_object("CSIDriver", driver).spec(json!({"storageCapacity": true}));
    scene.api.create(paths::CSI_DRIVERS, reporting).await;
    let capacities = paths::namespaced("storage.k8s.io/v1", &scene.namespace, "csistoragecapacities");
    let west = json!({"matchLabels": {ZONE: "west"}});
    let capacity = json!({"storageClassName": scene.namespace, "nodeTopology": west, "capacity": "1536Mi"});
    scene.api.create(&capacities, storage_object("CSIStorageCapacity", "west").with(capacity)).await;
    for claim in ["logs", "tables"] {
        storage.add_claim(storage.new_claim(claim)).await;
    }
    scene.add_pod(objects::pod("db").claims(&["logs", "tables"])).await;
    let _scheduler = scene.scheduler();

    scene.refused("db", "2 node(s) did not have enough free storage").await;
    scene.api.patch(&format!("{capacities}/west"), json!({"capacity": "2Gi"})).await;
    assert_eq!([storage.selected_node("logs").await, storage.selected_node("tables").await], ["b", "b"]);
}

async fn an_attached_volume_needs_no_second_slot(scene: &Scene) {
    add_full_node(scene, "crowded", "lingering").await;
    scene.add_pod(objects::pod("replacement").claims(&["lingering"])).await;
    let _scheduler = scene.scheduler();
    assert_eq!(scene.bound("replacement").await, "crowded");
}

async fn a_read_write_once_pod_claim_has_one_user(scene: &Scene) {
    add_nodes(scene).await;
    let volume = objects::volume("single").spec(json!({"accessModes": ["ReadWriteOncePod"]}));
    scene.api.create_bound_volume(&scene.namespace, volume).await;
    scene.add_pod(objects::pod("first").claims(&["single"]).on_node("a")).await;
    scene.add_pod(objects::pod("second").claims(&["single"])).await;
    let _scheduler = scene.scheduler();

    scene.refused("second", "2 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access").await;
    scene.delete_pod("first").await;
    let node = scene.bound("second").await;

    let class = objects::object("scheduling.k8s.io/v1", "PriorityClass", "takes-volumes").with(json!({"value": 10}));
    scene.api.create(paths::PRIORITY_CLASSES, class).await;
    let urgent = objects::pod("urgent").claims(&["single"]).spec(json!({"priorityClassName": "takes-volumes"}));
    add_once_admitted(scene, urgent).await;
    assert_eq!(scene.bound("urgent").await, node);
    assert!(!scene.api.exists(&scene.pod_path("second")).await);
}

async fn a_refused_write_is_reported_and_frees_the_volume(scene: &Scene) {
    let storage = Storage::open(scene, NO_PROVISIONER).await;
    storage.add_volume(local("guarded", "a")).await;
    storage.add_pod_with_claim("first").await;
    let proxy = scene.proxy().await;
    proxy.inject(When::write("*/persistentvolumes/*").body("first"), Fault::Status(403));
    let _scheduler = scene.scheduler_behind(&proxy);

    let condition = scene.refused("first", r#"running PreBind plugin "VolumeBinding": "#).await;
    assert_eq!(condition["reason"], "SchedulerError");
    storage.add_pod_with_claim("second").await;
    storage.until_taken("guarded", "second").await;
}

async fn slow_claim_writes_delay_no_other_namespace(scene: &Scene) {
    const MORE_THAN_GO_AT_ONCE: usize = 270;
    let storage = Storage::open(scene, DRIVER).await;
    scene.add_node(objects::node("large").capacity(json!({"pods": "300", "cpu": "64", "memory": "256Gi"}))).await;
    let slow = scene.api.create_namespace("slow-claims").await;
    let names = || (0..MORE_THAN_GO_AT_ONCE).map(|n| format!("slow-{n}"));
    scene.api.create_all(&paths::claims(slow), names().map(|name| storage.new_claim(&name))).await;
    scene.api.create_all(&paths::pods(slow), names().map(|name| objects::pod(&name).claims(&[&name]))).await;
    let proxy = scene.proxy().await;
    let held = proxy.inject(When::write("*/persistentvolumeclaims/slow-*"), Fault::Hold);
    let _scheduler = scene.scheduler_behind(&proxy);
    held.until_hit().await;

    storage.add_pod_with_claim("db").await;
    storage.selected_node("db").await;
    scene.add_pod(objects::pod("web")).await;
    scene.bound("web").await;
}

async fn a_lost_reply_and_a_lagging_watch_cost_no_attempt(scene: &Scene) {
    let storage = Storage::open(scene, NO_PROVISIONER).await;
    storage.add_volume(local("contested", "a")).await;
    let proxy = scene.proxy().await;
    let _scheduler = scene.scheduler_behind(&proxy);
    // Once one pod is bound every watch has synced, and one can be held back.
    for claim in ["first", "second"] {
        storage.add_claim(storage.new_claim(claim)).await;
    }
    scene.add_pod(objects::pod("web")).await;
    scene.bound("web").await;
    let (writes, lag) =
        (When::write("*/persistentvolumes/*"), proxy.inject(When::watch("*/persistentvolumes"), Fault::HoldReply));
    proxy.inject(writes.clone().times(1), Fault::LoseReply);

    scene.add_pod(objects::pod("first").claims(&["first"])).await;
    proxy.until_seen(&writes, 2).await;
    scene.add_pod(objects::pod("second").claims(&["second"])).await;
    scene.refused("second", NO_VOLUME).await;
    storage.until_taken("contested", "first").await;
    storage.complete_binding("first", "contested").await;
    lag.release();

    assert_eq!(scene.bound("first").await, "a");
    assert_eq!(proxy.seen(&writes).iter().map(|write| write.status).next_back(), Some(Some(409)));
    assert_eq!(proxy.count(&writes), 2);
}

async fn a_claim_mounted_twice_takes_one_volume(scene: &Scene) {
    let storage = Storage::open(scene, NO_PROVISIONER).await;
    storage.add_volume(local("only", "a")).await;
    storage.add_claim(storage.new_claim("data")).await;
    let volumes = ["logs", "tables"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": "data"}}));
    scene.add_pod(objects::pod("db").spec(json!({"volumes": volumes}))).await;
    let _scheduler = scene.scheduler();
    storage.until_taken("only", "data").await;
}

async fn volume_affinity_can_name_its_node(scene: &Scene) {
    scene.add_node(objects::node("a")).await;
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]});
    let volume = objects::volume("named").spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}));
    scene.api.create_bound_volume(&scene.namespace, volume).await;
    scene.add_pod(objects::pod("db").claims(&["named"])).await;
    let _scheduler = scene.scheduler();

    scene.refused("db", "1 node(s) didn't match PersistentVolume's node affinity").await;
    scene.add_node(objects::node("b")).await;
    assert_eq!(scene.bound("db").await, "b");
}

/// Admission learns of a new PriorityClass through a watch of its own.
async fn add_once_admitted(scene: &Scene, pod: Value) {
    let pods = paths::pods(&scene.namespace);
    until("the pod is admitted", async || scene.api.request(Method::POST, &pods, Some(&pod)).await.is_success()).await;
}

/// A class of the scenario's own that waits for its first consumer, on the nodes of [`add_nodes`].
struct Storage<'a>(&'a Scene);

impl<'a> Storage<'a> {
    async fn open(scene: &'a Scene, provisioner: &str) -> Self {
        Self::open_with(scene, provisioner, json!({})).await
    }

    async fn open_with(scene: &'a Scene, provisioner: &str, more: Value) -> Self {
        add_nodes(scene).await;
        let class = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        let class = storage_object("StorageClass", &scene.namespace).with(class).with(more);
        scene.api.create(paths::STORAGE_CLASSES, class).await;
        Self(scene)
    }

    async fn add_volume(&self, volume: Value) {
        let volume =
            self.0.api.create(paths::VOLUMES, volume.spec(json!({"storageClassName": self.0.namespace}))).await;
        self.0.api.patch_status(&paths::volume(name(&volume)), json!({"phase": "Available"})).await;
    }

    fn new_claim(&self, name: &str) -> Value {
        objects::claim(name).spec(json!({"storageClassName": self.0.namespace}))
    }

    async fn add_claim(&self, claim: Value) {
        self.0.api.create(&paths::claims(&self.0.namespace), claim).await;
    }

    async fn add_pod_with_claim(&self, name: &str) {
        self.add_claim(self.new_claim(name)).await;
        self.0.add_pod(objects::pod(name).claims(&[name])).await;
    }

    async fn claim(&self, name: &str) -> Value {
        self.0.api.get(&paths::claim(&self.0.namespace, name)).await
    }

    async fn selected_node(&self, claim: &str) -> String {
        let selected =
            async || self.claim(claim).await["metadata"]["annotations"][SELECTED_NODE].as_str().map(Into::into);
        until(&format!("a node is selected for {claim}"), selected).await
    }

    async fn until_taken(&self, volume: &str, claim: &str) {
        let claim = self.claim(claim).await;
        let refers = |volume: &Value| volume["spec"]["claimRef"]["uid"] == uid(&claim);
        self.0.api.until(&paths::volume(volume), &format!("refers to {}", name(&claim)), refers).await;
    }

    async fn complete_binding(&self, claim: &str, volume: &str) {
        let reference = json!({"namespace": self.0.namespace, "name": claim, "uid": uid(&self.claim(claim).await)});
        self.0.api.patch(&paths::volume(volume), json!({"spec": {"claimRef": reference}})).await;
        let bound = json!({"spec": {"volumeName": volume}}).annotation("pv.kubernetes.io/bind-completed", "yes");
        self.0.api.patch(&paths::claim(&self.0.namespace, claim), bound).await;
    }
}

/// The node `a` in the zone `east`, and `b` in `west`.
async fn add_nodes(scene: &Scene) {
    scene.add_node(objects::node("a").label(ZONE, "east")).await;
    scene.add_node(objects::node("b").label(ZONE, "west")).await;
}

/// A node whose only slot is taken by the attachment of a bound volume.
async fn add_full_node(scene: &Scene, node: &str, volume: &str) {
    scene.add_node(objects::node(node)).await;
    let drivers = json!({"drivers": [{"name": DRIVER, "nodeID": node, "allocatable": {"count": 1}}]});
    scene.api.create(paths::CSI_NODES, storage_object("CSINode", node).spec(drivers)).await;
    scene.api.create_bound_volume(&scene.namespace, objects::volume(volume)).await;
    let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}});
    scene.api.create(paths::ATTACHMENTS, storage_object("VolumeAttachment", volume).spec(spec)).await;
}

/// Waits for a failure in the pod's events, where a later attempt cannot overwrite it.
async fn until_failure(scene: &Scene, pod: &str, message: &str) {
    until(&format!("{pod} fails with {message:?}"), async || {
        let events = scene.api.events(&scene.namespace, pod, "FailedScheduling").await;
        let messages: Vec<_> = events.iter().map(|event| text(&event["message"])).collect();
        if messages.contains(&message) { Ok(()) } else { Err(format!("{messages:?}")) }
    })
    .await;
}

fn storage_object(kind: &str, name: &str) -> Value {
    objects::object("storage.k8s.io/v1", kind, name)
}

fn on_node(node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

fn local(name: &str, node: &str) -> Value {
    objects::volume_from(name, json!({"local": {"path": "/mnt/disk"}})).spec(on_node(node))
}
