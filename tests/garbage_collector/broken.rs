//! A dead aggregated API, a broken conversion webhook and a forbidden resource, all there before the collector starts.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, owner, uid};
use testbed::{Fault, Process, Rule, When, paths, until};

use crate::rig::{Namespace, Rig, nobody, owners, path};

pub(crate) const RECORD: &str = "/api/v1/namespaces/kube-system/configmaps/sternpost-orphaned";
const WIDGETS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.test";

pub(crate) struct Faults {
    root: Value,
    /// Dependents of `root` that the collector cannot see.
    hidden: [Value; 2],
    forbidden: Rule,
}

impl Faults {
    pub(crate) async fn set_up(rig: &Rig) -> Self {
        let ns = rig.namespace("broken").await;
        ns.api.create_crd(objects::crd("example.test", "Widget", &["v1", "v2"])).await;
        let root = ns.map("root", []).await;
        let widget = ns.create(objects::object("example.test/v1", "Widget", "w").owners([owner(&root)])).await;
        let secret = ns.create(objects::object("v1", "Secret", "s").owners([owner(&root)])).await;

        let service = json!({"namespace": "broken", "name": "no-such-service"});
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
        ns.api.patch(WIDGETS, json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})).await;
        for group in ["dead.example.test", "metrics.k8s.io"] {
            let spec = json!({
                "group": group, "version": "v1", "service": service, "insecureSkipTLSVerify": true,
                "groupPriorityMinimum": 100, "versionPriority": 100,
            });
            let object = objects::object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{group}"));
            ns.api.create("/apis/apiregistration.k8s.io/v1/apiservices", object.spec(spec)).await;
        }
        let converted = path(&widget).replace("/v1/", "/v2/");
        let status = async || ns.api.request(testbed::Method::GET, &converted, None).await.status;
        until("the webhook is in use", async || status().await == 500).await;

        Self {
            root,
            hidden: [widget, secret],
            forbidden: rig.proxy.inject(When::any("*/secrets*"), Fault::Status(403)),
        }
    }
}

fn namespace(rig: &Rig) -> Namespace<'_> {
    Namespace { api: rig.api(), name: "broken" }
}

/// kubernetes/kubernetes#101078
pub(crate) async fn other_resources_are_collected(rig: &Rig) {
    let ns = namespace(rig);
    let deployment = ns.create(objects::deployment("web", 1)).await;
    let set = objects::deployment("web", 1).with(json!({"kind": "ReplicaSet"})).owners([owner(&deployment)]);
    let pod = ns.create(objects::pod("web").owners([owner(&ns.create(set).await)])).await;
    ns.delete(&deployment, "Background").await;
    ns.until_gone(&pod).await;
}

pub(crate) async fn orphaning_is_recorded_first(rig: &Rig, Faults { root, .. }: &Faults) {
    let ns = namespace(rig);
    let unwritable = rig.proxy.inject(When::post("*/kube-system/configmaps"), Fault::Status(403));
    ns.delete(root, "Orphan").await;
    let event = ns.api.until_event(ns.name, "root", "OrphanDeletionDelayed").await["message"].to_string();
    assert!(event.contains("widgets.example.test") && event.contains("sternpost-orphaned"), "{event}");
    assert!(ns.api.exists(&path(root)).await);

    unwritable.release();
    ns.until_gone(root).await;
    let record = ns.api.get(RECORD).await["data"].take();
    for scope in ["_.dead.example.test", "secrets", "widgets.example.test"] {
        assert_eq!(record[scope], format!("{}\n", uid(root)), "{record}");
    }
    assert!(record["_.metrics.k8s.io"].is_null(), "{record}");
}

pub(crate) async fn a_foreground_deletion_outlasts_them(rig: &Rig, collector: &Process) {
    let ns = namespace(rig);
    let parent = ns.map("parent", []).await;
    let child = ns.map("child", [objects::controller(&parent)]).await;
    ns.delete(&parent, "Foreground").await;
    ns.until_gone(&parent).await;
    assert!(!ns.api.exists(&path(&child)).await);
    collector.until_logged("foreground deletions end without it").await;
}

pub(crate) async fn doubt_deletes_nothing_and_is_logged_once(rig: &Rig, collector: &Process) {
    let ns = namespace(rig);
    let doubtful = [
        (nobody("dead.example.test/v1", "Thing"), "kind=\"Thing\""),
        (nobody("v1", "Unheard"), "kind=\"Unheard\""),
        (nobody("v1", "Pod").with(json!({"name": "../services/x"})), "name=\"../services/x\""),
        (nobody("v1", "Secret"), "/secrets/nobody"),
        (nobody("example.test/v1", "Widget").with(json!({"name": "w"})), "/widgets/w"),
    ];
    let mut kept = Vec::new();
    for (index, (reference, _)) in doubtful.iter().enumerate() {
        kept.push(ns.map(&format!("alone-{index}"), [reference.clone()]).await);
        kept.push(ns.map(&format!("mixed-{index}"), [nobody("v1", "ConfigMap"), reference.clone()]).await);
    }
    let retries = When::get("*/secrets/nobody");
    rig.proxy.until_seen(&retries, 6).await;
    ns.until_collecting().await;

    for (_, cause) in doubtful {
        collector.until_logged(cause).await;
        assert_eq!(collector.log().matches(cause).count(), 1, "{cause}");
    }
    for object in &kept {
        ns.assert_untouched(object).await;
    }
    // Two keys retry, and each doubles its wait from 5 ms: twenty tries apiece would take over an hour.
    assert!(rig.proxy.count(&retries) < 40);
}

pub(crate) async fn recorded_orphans_survive_a_restart(rig: &Rig, faults: &Faults, collector: &Process) {
    let ns = namespace(rig);
    collector.kill();
    faults.forbidden.release();
    ns.api.patch(WIDGETS, json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}})).await;
    let unreadable = rig.proxy.inject(When::get(RECORD), Fault::Status(500));
    collector.restart();
    unreadable.until_hit().await;
    unreadable.release();

    let only_the_dead_api = json!({"_.dead.example.test": format!("{}\n", uid(&faults.root))});
    ns.api.until(RECORD, "lists only what is still unreadable", |record| record["data"] == only_the_dead_api).await;
    for orphan in &faults.hidden {
        assert!(owners(&ns.api.get(&path(orphan)).await).is_empty());
    }
    ns.api.until_gone(&paths::config_map(ns.name, "alone-3")).await;
}
