//! A dead aggregated API, a broken conversion webhook and a forbidden resource, all there before the collector starts.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, owner, uid};
use testbed::{ControlPlane, Fault, Rule, When, until};

use super::rig::{Namespace, Rig, owners, path, proxy};
use crate::harness::Fixture;
use crate::support::nobody;

scenarios! {
    other_resources_are_collected,
    orphaning_is_recorded_first,
    a_foreground_deletion_outlasts_them,
    doubt_deletes_nothing_and_is_logged_once,
    recorded_orphans_survive_a_restart,
}

pub(crate) const RECORD: &str = "/api/v1/namespaces/kube-system/configmaps/sternpost-orphaned";
const WIDGETS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.test";

pub(crate) struct Broken {
    pub(crate) rig: Rig,
    root: Value,
    /// Dependents of `root` that the collector cannot see.
    hidden: [Value; 2],
    forbidden: Rule,
}

impl Fixture for Broken {
    async fn set_up(plane: ControlPlane) -> Self {
        let ns = Namespace { api: plane.api(), name: plane.api().create_namespace("broken").await };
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

        let proxy = proxy(&plane).await;
        let forbidden = proxy.inject(When::any("*/secrets*"), Fault::Status(403));
        Self {
            rig: Rig::start(proxy, plane, &["--gc-orphan-wait=2s"]).await,
            root,
            hidden: [widget, secret],
            forbidden,
        }
    }

    async fn check(&self) {
        self.rig.check().await;
    }
}

impl Broken {
    pub(crate) async fn mend_all_but_the_dead_api(&self) {
        self.forbidden.release();
        self.rig.api().patch(WIDGETS, json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}})).await;
    }
}

fn namespace(rig: &Rig) -> Namespace<'_> {
    Namespace { api: rig.api(), name: "broken" }
}

/// kubernetes/kubernetes#101078
async fn other_resources_are_collected(Broken { rig, .. }: &Broken) {
    let ns = namespace(rig);
    let deployment = ns.create(objects::deployment("web", 1)).await;
    let set = objects::deployment("web", 1).with(json!({"kind": "ReplicaSet"})).owners([owner(&deployment)]);
    let pod = ns.create(objects::pod("web").owners([owner(&ns.create(set).await)])).await;
    ns.delete(&deployment, "Background").await;
    ns.until_gone(&pod).await;
}

async fn orphaning_is_recorded_first(Broken { rig, root, .. }: &Broken) {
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

async fn a_foreground_deletion_outlasts_them(Broken { rig, .. }: &Broken) {
    let (ns, collector) = (namespace(rig), &rig.collector);
    let parent = ns.map("parent", []).await;
    let child = ns.map("child", [objects::controller(&parent)]).await;
    ns.delete(&parent, "Foreground").await;
    ns.until_gone(&parent).await;
    assert!(!ns.api.exists(&path(&child)).await);
    collector.until_logged("foreground deletions end without it").await;
}

async fn doubt_deletes_nothing_and_is_logged_once(Broken { rig, .. }: &Broken) {
    let (ns, collector) = (namespace(rig), &rig.collector);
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

async fn recorded_orphans_survive_a_restart(broken: &Broken) {
    let Broken { rig, root, hidden, .. } = broken;
    let (ns, collector) = (namespace(rig), &rig.collector);
    let in_doubt = ns.map("in-doubt", [nobody("v1", "Secret")]).await;
    ns.delete(root, "Orphan").await;
    ns.until_gone(root).await;

    collector.kill();
    broken.mend_all_but_the_dead_api().await;
    let unreadable = rig.proxy.inject(When::get(RECORD), Fault::Status(500));
    collector.restart();
    unreadable.until_hit().await;
    unreadable.release();

    let only_the_dead_api = json!({"_.dead.example.test": format!("{}\n", uid(root))});
    ns.api.until(RECORD, "lists only what is still unreadable", |record| record["data"] == only_the_dead_api).await;
    for orphan in hidden {
        assert!(owners(&ns.api.get(&path(orphan)).await).is_empty());
    }
    ns.until_gone(&in_doubt).await;
}
