//! What applying a workload does.

use super::*;

fn rolling(surge: u32, unavailable: u32) -> Value {
    let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    workload("Deployment", "web", 2).spec(json!({"strategy": strategy}))
}

#[test]
fn a_rollout_needs_room_for_its_surge() {
    for (cpus, unavailable, placed) in [(2, 0, 0), (3, 0, 2), (2, 1, 2)] {
        let cluster = [nodes(&[cpus]), running(&rolling(1, unavailable), "aa")].concat();
        apply(&cluster, &[rolling(1, unavailable).cpu("999m")]).counts(placed, 2 - placed);
    }
}

#[test]
fn a_daemon_set_outdates_the_pods_of_its_last_generation() {
    let live = (workload("DaemonSet", "agent", 1).annotation("deprecated.daemonset.template.generation", "1"))
        .spec(json!({"template": {"metadata": {"labels": {"pod-template-generation": "1"}}}}));
    let cluster = [nodes(&[2, 2]), running(&live, "ab")].concat();
    apply(&cluster, &[workload("DaemonSet", "agent", 1).cpu("2")]).counts(2, 0);
}

#[test]
fn a_quota_can_hold_a_rollout_up() {
    for (pods, placed) in [("2", 0), ("3", 2)] {
        let cluster = [nodes(&[9]), running(&rolling(1, 0), "aa"), vec![quota(json!({"pods": pods}))]].concat();
        let answer = apply(&cluster, &[rolling(1, 0).cpu("2")]);
        answer.counts(placed, 2 - placed).says("pending", if placed == 0 { "exceeded quota: ceiling" } else { "" });
    }
}

#[test]
fn an_unchanged_template_restarts_nothing_however_it_is_spelt() {
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet"] {
        let live = workload(kind, "web", 1).template(json!({"dnsPolicy": "ClusterFirst", "securityContext": {}}));
        let cluster = [nodes(&[1]), running(&live, "a")].concat();
        apply(&cluster, &[workload(kind, "web", 1).cpu("1000m").template(json!({"volumes": []}))]).counts(0, 0);
        apply(&cluster, &cluster[1..]).counts(0, 0);
    }
}

#[test]
fn a_workload_that_the_dump_lacks_is_known_by_its_pods() {
    let all = [nodes(&[2]), running(&rolling(1, 0), "aa")].concat();
    let without = |kinds: &[&str]| Vec::from_iter(all.iter().filter(|it| !kinds.contains(&text(&it["kind"]))).cloned());
    let manifest = [rolling(1, 0).cpu("999m").spec(json!({"replicas": null}))];
    apply(&without(&["Deployment"]), &manifest).counts(0, 2);
    apply(&without(&["Deployment", "ReplicaSet"]), &manifest).counts(2, 0).says("warnings", "all at once");
}

#[test]
fn what_the_cluster_had_yet_to_do_is_not_blamed_on_the_question() {
    let mut behind = running(&workload("Deployment", "behind", 9), "ab");
    behind[0] = behind[0].take().cpu("99");
    let cluster = [nodes(&[1, 3]), behind, vec![budget("behind", json!({"minAvailable": 1}))]].concat();
    let answer = Answer::of(&cluster, &[workload("Deployment", "new", 1)], "what-if -f MANIFESTS --drain a");
    assert_eq!(answer.counts(2, 0).column("placed", "pod"), ["default/behind-1-0", "default/new-0"]);
    assert_eq!(answer.0["alreadyPending"], json!([]));
}

#[test]
fn an_autoscaler_keeps_its_target_within_bounds() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = stored(object("autoscaling/v2", "HorizontalPodAutoscaler", "web"))
        .spec(json!({"minReplicas": 3, "maxReplicas": 4, "scaleTargetRef": target}));
    let web = |replicas| workload("Deployment", "web", replicas);
    apply(&[nodes(&[9]), running(&web(1), "a")].concat(), std::slice::from_ref(&autoscaler)).counts(2, 0);
    apply(&[nodes(&[9]), running(&web(3), "aaa"), vec![autoscaler]].concat(), &[web(8)]).counts(1, 0);
}

#[test]
fn a_stateful_set_stops_at_its_first_pending_pod() {
    let answer = apply(&nodes(&[1]), &[workload("StatefulSet", "db", 3)]);
    assert_eq!(answer.counts(1, 2).column("pending", "pod"), ["default/db-1", "default/db-2"]);
    answer.says("pending", "OrderedReady");
}

#[test]
fn a_rollout_cannot_take_a_disk_from_the_pod_that_it_replaces() {
    let on = |node: &str| {
        let spec = mounting("data").with(json!({"nodeSelector": {ZONE: node}}));
        workload("Deployment", "web", 1).template(spec)
    };
    let cluster = [nodes(&[4, 4]), disk("data", "Retain"), running(&on("a"), "a")].concat();
    apply(&cluster, &[on("b")])
        .says("warnings", "ReadWriteOnce claim data is in use on a")
        .says("warnings", "1 old pod");
    let recreated = apply(&cluster, &[on("b").spec(json!({"strategy": {"type": "Recreate"}}))]);
    assert!(!recreated.counts(1, 0).0["warnings"].to_string().contains("ReadWriteOnce"));
}

#[test]
fn device_claims_are_made_from_templates_and_freed_when_a_hook_ends() {
    let pool = json!({"name": "a", "generation": 1, "resourceSliceCount": 1});
    let slice = object("resource.k8s.io/v1", "ResourceSlice", "a")
        .spec(json!({"driver": "gpu.test", "nodeName": "a", "pool": pool, "devices": [{"name": "x"}, {"name": "y"}]}));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu")
        .spec(json!({"spec": {"devices": {"requests": [request]}}}));
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
    let cluster = [nodes(&[9]), vec![slice, object("resource.k8s.io/v1", "DeviceClass", "gpu")]].concat();
    let shared = object("resource.k8s.io/v1", "ResourceClaim", "shared").spec(template["spec"]["spec"].clone());
    let sharing = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}]});
    let train = [template, shared, workload("Deployment", "train", 3).template(claims.clone())];
    apply(&cluster, &train).counts(2, 1);
    for claims in [claims, sharing] {
        let hook = workload("Job", "warm", 2).template(claims).annotation("helm.sh/hook", "pre-install");
        apply(&cluster, &[&train[..], &[hook]].concat()).counts(4, 1).says("pending", "train");
    }
}

#[test]
fn whatever_is_not_simulated_is_named() {
    let hook = |name, events| workload("Job", name, 1).annotation("helm.sh/hook", events);
    let manifests = [
        hook("migrate", "pre-install,pre-upgrade"),
        hook("smoke", "test"),
        workload("Job", "queued", 1).spec(json!({"suspend": true})),
        workload("Job", "brief", 1).spec(json!({"activeDeadlineSeconds": 1})),
        workload("Deployment", "idle", 0),
        workload("DaemonSet", "nowhere", 1).template(json!({"nodeSelector": {"gpu": "yes"}})),
        object("monitoring.test/v1", "Prometheus", "main"),
        object("batch/v1", "CronJob", "nightly").spec(json!({"jobTemplate": objects::job("nightly")})),
    ];
    let answer = apply(&nodes(&[9]), &manifests);
    for name in ["smoke", "queued is suspended", "idle", "nowhere", "Prometheus", "CronJob nightly"] {
        answer.counts(2, 0).says("warnings", name);
    }
}

#[test]
fn a_change_that_the_server_would_refuse_is_an_error() {
    let (web, job) = (workload("Deployment", "web", 1), workload("Job", "once", 1));
    let cluster = [nodes(&[9]), running(&web, "a"), running(&job, "a")].concat();
    let mount = json!({"containers": [{"name": "app", "volumeMounts": [{"name": "data", "mountPath": "/"}]}]});
    let selector = json!({"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}});
    for (manifest, cause) in [
        (web.clone().spec(selector), "spec.selector of an existing one"),
        (job.clone().cpu("2"), "spec.template of an existing one"),
        (job.template(json!({"restartPolicy": null})), "Never or OnFailure"),
        (web.clone().template(mount), "\"data\", which is not defined"),
        (rolling(0, 0), "cannot both be 0"),
        (web.with(json!({"kind": "Deploymnet"})), "did you mean Deployment"),
    ] {
        let error = format!("{:#}", run(&cluster, &[manifest], "what-if -f MANIFESTS").unwrap_err());
        assert!(error.contains(cause) && error.contains("line 1"), "{error}");
    }
}

#[test]
fn an_operators_resource_is_named_however_deep_its_template() {
    let groups = json!({"groups": [{"template": workload("Deployment", "worker", 8)["spec"]["template"]}]});
    apply(&nodes(&[4]), &[object("example.test/v1", "Farm", "big").spec(groups)]).says("warnings", "Farm big");
}

#[test]
fn helms_hooks_take_their_room_in_turn() {
    let hook = |name, event, cpu| workload("Job", name, 1).cpu(cpu).annotation("helm.sh/hook", event);
    let (cluster, app) = ([nodes(&[4]), vec![quota(json!({"pods": "4"}))]].concat(), workload("Deployment", "web", 3));
    let before = [app.clone(), hook("backup", "pre-upgrade", "4"), hook("migrate", "pre-install", "4")];
    apply(&cluster, &before).counts(5, 0);
    apply(&cluster, &[hook("seed", "post-install", "1"), hook("tell", "post-install", "1"), app.clone()]).counts(5, 0);
    let in_turn = hook("seed", "post-install", "1").spec(json!({"parallelism": 2, "completions": 3}));
    assert_eq!(apply(&cluster, &[in_turn, app.clone()]).counts(6, 0).0["warnings"].to_string().find("seed"), None);
    apply(&cluster, &[hook("seed", "post-install", "2"), app]).counts(3, 1).says("pending", "seed");
}

#[test]
fn replicas_past_the_limit_are_refused_wherever_they_come_from() {
    let set = |replicas| [nodes(&[4]), running(&workload("ReplicaSet", "web", replicas), "a")].concat();
    let target = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web"});
    let autoscaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "web")
        .spec(json!({"scaleTargetRef": target, "minReplicas": i32::MAX, "maxReplicas": i32::MAX}));
    for answer in
        [run(&set(1), &[autoscaler], "what-if -f MANIFESTS"), run(&set(1 << 30), &[], "what-if --headroom rs/web")]
    {
        assert!(format!("{:#}", answer.unwrap_err()).contains("asks for more than the limit"));
    }
}

#[test]
fn a_finished_hook_is_not_moved() {
    let hook = [workload("Job", "migrate", 1).annotation("helm.sh/hook", "pre-install").cpu("4")];
    let answer = Answer::of(&nodes(&[4, 1, 1]), &hook, "what-if -f MANIFESTS --fail a");
    assert_eq!(answer.counts(1, 0).column("placed", "node"), ["a"]);
}
