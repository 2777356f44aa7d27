//! StatefulSets and DaemonSets: the stock roles, and revisions that the stock controllers take for their own.

use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane,
    objects::{self, Edit},
    paths, until,
};

use crate::support::run;

scenarios! {
    the_stock_controllers_take_over_without_a_new_pod_or_revision,
}

const CONTROLLERS: &str = "statefulset,daemonset";
const STATEFUL_SET: &str = "/apis/apps/v1/namespaces/default/statefulsets/db";
const DAEMON_SET: &str = "/apis/apps/v1/namespaces/default/daemonsets/agent";
const REVISIONS: &str = "/apis/apps/v1/namespaces/default/controllerrevisions";
const CLAIM: &str = "/api/v1/namespaces/default/persistentvolumeclaims/data-db-0";
/// Two JSON encoders are likely to write this differently.
const AWKWARD: &str = "<a&b> é\u{2028}\u{7f}\u{1}";

async fn the_stock_controllers_take_over_without_a_new_pod_or_revision(plane: &ControlPlane) {
    let api = plane.api();
    let flags = ["--leader-elect=true", "--use-service-account-credentials"];
    let sternpost = run(CONTROLLERS, &plane.kubeconfig_flag(), &flags);
    api.create(paths::NODES, objects::node("a")).await;
    let stateful = json!({"podManagementPolicy": "Parallel", "volumeClaimTemplates": [objects::claim("data")]});
    api.create(&paths::namespaced("apps/v1", "default", "statefulsets"), set("StatefulSet", "db").spec(stateful)).await;
    api.create(&paths::namespaced("apps/v1", "default", "daemonsets"), set("DaemonSet", "agent")).await;
    for note in [AWKWARD, "second", AWKWARD] {
        roll_out(api, note).await;
    }
    let numbers: Vec<_> = api.list(REVISIONS).await.iter().map(|it| it["revision"].as_i64()).collect();
    assert_eq!((numbers.len(), numbers.iter().filter(|number| **number == Some(3)).count()), (4, 2));

    edit(api, STATEFUL_SET, json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}})).await;
    api.until(CLAIM, "goes with the set", |claim| claim["metadata"]["ownerReferences"][0]["name"] == "db").await;
    api.until_event("default", "db", "SuccessfulCreate").await;
    assert_eq!(sternpost.terminate().await.code(), Some(0));
    assert!(!sternpost.log().contains("forbidden"), "{}", sternpost.log());

    let (before, _stock) = (dependents(api).await, plane.run_controller_manager(CONTROLLERS, &[]));
    for path in [STATEFUL_SET, DAEMON_SET] {
        edit(api, path, json!({"revisionHistoryLimit": 9})).await;
    }
    assert_eq!(dependents(api).await, before);

    // Kubernetes gives a StatefulSet's revision the name that we gave it.
    let name = api.get(STATEFUL_SET).await["status"]["updateRevision"].take();
    let revision = format!("{REVISIONS}/{}", objects::text(&name));
    api.delete(&revision).await;
    edit(api, STATEFUL_SET, json!({"revisionHistoryLimit": 8})).await;
    api.until_exists(&revision).await;
}

fn set(kind: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let metadata = json!({"labels": labels, "annotations": {"note": AWKWARD}});
    let template = json!({"metadata": metadata, "spec": objects::pod(name)["spec"]});
    objects::object("apps/v1", kind, name).spec(json!({"selector": {"matchLabels": labels}, "template": template}))
}

/// Waits until a controller has seen the change.
async fn edit(api: &Api, path: &str, spec: Value) {
    api.patch(path, json!({"spec": spec})).await;
    api.until(path, "is observed", |set| set["status"]["observedGeneration"] == set["metadata"]["generation"]).await;
}

async fn roll_out(api: &Api, note: &str) {
    for path in [STATEFUL_SET, DAEMON_SET] {
        edit(api, path, json!({"template": {"metadata": {"annotations": {"note": note}}}})).await;
    }
    until("both pods have the template", async || {
        let pods = api.list(&paths::pods("default")).await;
        pods.len() == 2 && pods.iter().all(|pod| pod["metadata"]["annotations"]["note"] == note)
    })
    .await;
}

async fn dependents(api: &Api) -> Vec<Value> {
    [api.list(&paths::pods("default")).await, api.list(REVISIONS).await, vec![api.get(CLAIM).await]].concat()
}
