//! What each kind of object is charged.

use super::*;

/// A quota that names what `expected` does gets those figures.
async fn assert_charged(collection: &str, objects: Vec<Value>, expected: Value) {
    let (cluster, _) = running();
    objects.into_iter().enumerate().for_each(|(number, object)| add(&cluster, collection, &number.to_string(), object));
    let names: Vec<_> = expected.as_object().unwrap().keys().map(String::as_str).collect();
    add_quota(&cluster, "q", &[&names[..], &["limits.example.test/gpu", "count/events"]].concat(), json!({}));
    seconds(1).await;
    assert_eq!(used(&cluster, "q"), expected);
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_charged_the_most_that_it_holds_at_once() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
    let resized = |reason: &str| {
        let statuses =
            [json!({"name": "8", "allocatedResources": {"cpu": "3"}, "resources": {"requests": {"cpu": "2"}}})];
        let status =
            json!({"conditions": [{"type": "PodResizePending", "reason": reason}], "containerStatuses": statuses});
        json!({"spec": {"containers": [requesting("8")]}, "status": status})
    };
    for (pod, cpu) in [
        (json!({"spec": {"containers": [requesting("1"), requesting("500m")]}}), "1500m"),
        (json!({"spec": {"initContainers": [requesting("4"), sidecar], "containers": [requesting("2")]}}), "4"),
        (json!({"spec": {"initContainers": [sidecar, requesting("4")], "containers": [requesting("2")]}}), "5"),
        (
            json!({"spec": {"initContainers": [sidecar], "containers": [requesting("2")], "overhead": {"cpu": "1"}}}),
            "4",
        ),
        (json!({"spec": {"resources": {"requests": {"cpu": "6"}}, "containers": [requesting("2")]}}), "6"),
        (json!({"spec": {"containers": [requesting("2")]}, "status": {"phase": "Failed"}}), "0"),
        (resized("Deferred"), "8"),
        (resized("Infeasible"), "3"),
    ] {
        assert_charged(PODS, vec![pod], json!({"cpu": cpu, "requests.cpu": cpu, "limits.cpu": "0", "count/pods": "1"}))
            .await;
    }
    let requests = json!({"hugepages-2Mi": "4Mi", "example.test/gpu": "1", "ephemeral-storage": "500M"});
    let container = json!({"resources": {"requests": requests, "limits": {"memory": "384Mi"}}});
    let pod = json!({"spec": {"containers": [container], "overhead": {"memory": "128Mi"}}});
    let expected = json!({
        "pods": "2", "hugepages-2Mi": "8Mi", "requests.hugepages-2Mi": "8Mi", "requests.example.test/gpu": "2",
        "ephemeral-storage": "1G", "limits.memory": "1Gi", "memory": "256Mi",
    });
    assert_charged(PODS, vec![pod; 2], expected).await;
}

#[tokio::test(start_paused = true)]
async fn services_claims_and_devices_are_charged() {
    let service = |kind, allocates| json!({"spec": {"type": kind, "allocateLoadBalancerNodePorts": allocates, "ports": [{"nodePort": 30000}, {}]}});
    let kinds = [("ClusterIP", true), ("NodePort", true), ("LoadBalancer", true), ("LoadBalancer", false)];
    let expected = json!({"services": "4", "services.nodeports": "5", "services.loadbalancers": "2"});
    assert_charged("/api/v1/namespaces/team/services", kinds.map(|it| service(it.0, it.1)).into(), expected).await;

    let claim = |class, allocated| {
        let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": "2Gi"}}});
        json!({"spec": spec, "status": {"allocatedResources": {"storage": allocated}}})
    };
    let expected = json!({
        "persistentvolumeclaims": "2", "requests.storage": "5Gi",
        "gold.storageclass.storage.k8s.io/requests.storage": "3Gi",
        "gold.storageclass.storage.k8s.io/persistentvolumeclaims": "1",
    });
    let claims = vec![claim("", "1Gi"), claim("gold", "3Gi")];
    assert_charged("/api/v1/namespaces/team/persistentvolumeclaims", claims, expected).await;

    let ask = |class, mode, count| json!({"deviceClassName": class, "allocationMode": mode, "count": count});
    let alternatives = [ask("gpu", "ExactCount", 4), ask("gpu", "ExactCount", 1), ask("nic", "All", 0)];
    let requests = json!([{"exactly": ask("gpu", "ExactCount", 2)}, {"firstAvailable": alternatives}]);
    let expected = json!({
        "count/resourceclaims.resource.k8s.io": "1",
        "gpu.deviceclass.resource.k8s.io/devices": "6", "nic.deviceclass.resource.k8s.io/devices": "32",
    });
    let claims = vec![json!({"spec": {"devices": {"requests": requests}}})];
    assert_charged("/apis/resource.k8s.io/v1/namespaces/team/resourceclaims", claims, expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_scope_counts_only_its_objects() {
    let (cluster, _) = running();
    let terms =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": {"namespaceSelector": {}}}]});
    add(&cluster, PODS, "a", json!({"spec": {"activeDeadlineSeconds": 1, "priorityClassName": "high"}}));
    add(&cluster, PODS, "b", json!({"spec": {"containers": [requesting("1")], "priorityClassName": "low"}}));
    add(&cluster, PODS, "c", json!({"spec": {"affinity": {"podAntiAffinity": terms}}}));
    let claim = json!({"status": {"modifyVolumeStatus": {"targetVolumeAttributesClassName": "high", "status": ""}}});
    add(&cluster, "/api/v1/namespaces/team/persistentvolumeclaims", "a", claim);
    add(&cluster, "/api/v1/namespaces/team/secrets", "a", json!({}));
    let select = |scope, operator| json!({"scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": ["high"]}]}});
    let cases = [
        (json!({}), ["3", "1", "1"]),
        (json!({"scopes": ["Terminating"]}), ["1", "0", "0"]),
        (json!({"scopes": ["BestEffort"]}), ["2", "0", "0"]),
        (json!({"scopes": ["NotTerminating", "BestEffort"]}), ["1", "0", "0"]),
        (json!({"scopes": ["NotBestEffort"]}), ["1", "0", "0"]),
        (json!({"scopes": ["CrossNamespacePodAffinity"]}), ["1", "0", "0"]),
        (json!({"scopes": ["PriorityClass"]}), ["2", "0", "0"]),
        (select("PriorityClass", "In"), ["1", "0", "0"]),
        (select("PriorityClass", "NotIn"), ["2", "0", "0"]),
        (select("VolumeAttributesClass", "In"), ["0", "1", "0"]),
        (select("VolumeAttributesClass", "DoesNotExist"), ["0", "0", "0"]),
    ];
    let names = ["pods", "persistentvolumeclaims", "count/secrets"];
    for (number, (spec, expected)) in cases.into_iter().enumerate() {
        add_quota(&cluster, &number.to_string(), &names, spec.clone());
        seconds(1).await;
        let used = used(&cluster, &number.to_string());
        assert_eq!(names.map(|name| used[name].as_str().unwrap()), expected, "{spec}");
    }
}
