//! What the simulator cannot show: protobuf, admission, server-side apply and the stock roles.

use serde_json::{Value, json};
use testbed::{
    ControlPlane, Process,
    objects::{self, Edit, condition, items, text},
    paths,
};

use crate::support::run;

scenarios! {
    a_namespace_is_emptied_in_order,
    a_quota_counts_each_kind,
    roles_are_aggregated,
    a_policy_is_checked_against_the_servers_schemas,
}

fn start(plane: &ControlPlane, controllers: &str) -> Process {
    run(controllers, &plane.kubeconfig_flag(), &["--use-service-account-credentials"])
}

async fn a_namespace_is_emptied_in_order(plane: &ControlPlane) {
    let (api, _controller) = (plane.api(), start(plane, "namespace"));
    let (team, secret) = (format!("{}/team", paths::NAMESPACES), paths::secret("team", "s"));
    api.create(paths::NAMESPACES, objects::object("v1", "Namespace", "team")).await;
    let pod = objects::pod("p").on_node("a").spec(json!({"terminationGracePeriodSeconds": 600}));
    api.create(&paths::pods("team"), pod).await;
    api.create(&paths::secrets("team"), objects::object("v1", "Secret", "s").finalizers(&["example.test/hold"])).await;
    api.create_all(&paths::config_maps("team"), (0..3).map(|number| objects::config_map(&format!("m{number}")))).await;
    let reports = async |kind: &str, what: &str| {
        api.until(&team, what, |it| text(&condition(it, kind)["message"]).contains(what)).await
    };

    api.delete(&team).await;
    reports("NamespaceContentRemaining", "pods. has 1").await;
    assert!(!objects::is_deleting(&api.get(&secret).await));
    api.delete_with(&paths::pod("team", "p"), json!({"gracePeriodSeconds": 0})).await;
    let namespace = reports("NamespaceFinalizersRemaining", "example.test/hold in 1").await;
    assert_eq!(condition(&namespace, "NamespaceDeletionContentFailure")["status"], "False", "{namespace}");
    assert!(api.list(&paths::config_maps("team")).await.is_empty());
    api.patch(&secret, json!({"metadata": {"finalizers": null}})).await;
    api.until_gone(&team).await;
}

async fn a_quota_counts_each_kind(plane: &ControlPlane) {
    let (api, _controller) = (plane.api(), start(plane, "resourcequota"));
    let in_default = |api_version, plural| paths::namespaced(api_version, "default", plural);
    let used = json!({
        "pods": "1", "requests.cpu": "250m", "requests.memory": "1Gi", "limits.memory": "2Gi", "secrets": "1",
        "services.nodeports": "1", "requests.storage": "3Gi", "gpu.deviceclass.resource.k8s.io/devices": "5",
    });
    let hard: Value = used.as_object().unwrap().keys().map(|name| (name.as_str(), "1P")).collect();
    let quota = objects::object("v1", "ResourceQuota", "q").label("kept", "yes").spec(json!({"hard": hard}));
    api.create(&in_default("v1", "resourcequotas"), quota).await;
    let path = in_default("v1", "resourcequotas/q");
    api.until(&path, "has every figure", |it| it["status"]["used"].as_object().is_some_and(|it| it.len() == 8)).await;

    let resources = json!({"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"memory": "2Gi"}});
    let pod = objects::pod("p").spec(json!({"containers": [{"name": "c", "image": "i", "resources": resources}]}));
    api.create(&paths::pods("default"), pod).await;
    api.create(&paths::secrets("default"), objects::object("v1", "Secret", "s")).await;
    let service = objects::object("v1", "Service", "s").spec(json!({"type": "NodePort", "ports": [{"port": 80}]}));
    api.create(&in_default("v1", "services"), service).await;
    let claim = objects::claim("c").spec(json!({"resources": {"requests": {"storage": "3Gi"}}}));
    api.create(&paths::claims("default"), claim).await;
    let requests = json!([
        {"name": "a", "exactly": {"deviceClassName": "gpu", "count": 2}},
        {"name": "b", "firstAvailable": [{"name": "x", "deviceClassName": "gpu", "count": 3}]},
    ]);
    let devices = objects::object("resource.k8s.io/v1", "ResourceClaim", "d");
    api.create(
        &in_default("resource.k8s.io/v1", "resourceclaims"),
        devices.spec(json!({"devices": {"requests": requests}})),
    )
    .await;

    // Whatever admission charged, these figures are the controller's own.
    api.patch_status(&path, json!({"used": null})).await;
    let settled = api.until(&path, "is counted again", |it| it["status"]["used"] == used).await;
    assert_eq!(settled["metadata"]["labels"]["kept"], "yes");
    api.delete(&paths::secret("default", "s")).await;
    api.until(&path, "gives the Secret back", |it| it["status"]["used"]["secrets"] == "0").await;
}

async fn roles_are_aggregated(plane: &ControlPlane) {
    let (api, _controller) = (plane.api(), start(plane, "clusterrole-aggregation"));
    let role = |name| objects::object("rbac.authorization.k8s.io/v1", "ClusterRole", name);
    let rules = json!([{"verbs": ["get"], "nonResourceURLs": ["/part"]}]);
    let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"into": "sum"}}]});
    api.create(paths::CLUSTER_ROLES, role("sum").with(json!({"aggregationRule": selectors}))).await;
    api.create(paths::CLUSTER_ROLES, role("part").label("into", "sum").with(json!({"rules": rules}))).await;
    let sum = format!("{}/sum", paths::CLUSTER_ROLES);
    api.until(&sum, "has the part's rules", |it| it["rules"] == rules).await;
    api.delete(&format!("{}/part", paths::CLUSTER_ROLES)).await;
    api.until(&sum, "has no rules", |it| items(&it["rules"]).is_empty()).await;
}

async fn a_policy_is_checked_against_the_servers_schemas(plane: &ControlPlane) {
    let (api, _controller) = (plane.api(), start(plane, "validatingadmissionpolicy-status-controller"));
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let right =
        "object.spec.containers.all(c, c.resources.limits.cpu != '') && object.metadata.namespace in params.data";
    let policy = objects::object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "p").spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "validations": [{"expression": right, "messageExpression": "'not ' + params.dada"}],
    }));
    api.create(policies, policy).await;
    let policy = api.until(&format!("{policies}/p"), "is checked", |it| it["status"]["observedGeneration"] == 1).await;
    let warning = "/v1, Kind=Pod: ERROR: undefined field 'dada'\n";
    let expected = json!([{"fieldRef": "spec.validations[0].messageExpression", "warning": warning}]);
    assert_eq!(policy["status"]["typeChecking"]["expressionWarnings"], expected);
}
