//! Answers from dumps. `UPDATE_SNAPSHOTS=1` rewrites the snapshots.

use std::path::Path;

use serde_json::{Value, json};
use testbed::objects::{self, Edit, node, object};

use super::dumps::{ZONE, asking, calm_shop, cpu, files, shop, stored, stranded_disk, workload};
use super::rig::{column, run};

scenarios! {
    five_nodes,
    five_thousand_nodes,
    manifests_get_the_api_servers_defaults,
    each_kind_makes_its_pods_and_replaces_those_it_has,
    a_preempted_daemon_does_not_move_to_another_node,
    a_finished_pod_is_said_to_be_so,
    a_claim_that_nothing_would_serve_keeps_its_pod_pending,
    the_smallest_change_is_one_that_an_operator_could_make,
    a_volume_says_when_it_would_be_forced_and_a_claim_what_would_bind_it,
    the_configuration_decides,
    auto_counts_daemons_and_gives_up_on_pods_that_no_node_would_take,
    the_daemons_of_added_nodes_count_against_the_limit,
    new_volumes_count_against_a_nodes_limit,
    a_stuck_deletion_names_what_it_waits_for_and_a_namespace_takes_its_contents,
    objects_of_different_kinds_may_share_a_uid,
}

fn snapshot(name: &str, directory: &Path, lines: &[&str]) {
    let mut transcript = String::new();
    for line in lines {
        let done = run(directory, line);
        assert!(done.out.lines().all(|row| row.chars().count() <= 80 || line.ends_with("dot")), "{}", done.out);
        transcript += &format!("$ sternpost {line}\n{}{}[exit {}]\n\n", done.err, done.out, done.code);
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../../tests/explain/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &transcript).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == transcript, "{name} now reads:\n{transcript}");
}

fn api(replicas: u32) -> Vec<Value> {
    vec![workload("Deployment", "api", replicas, asking(json!({"limits": {"cpu": 1.5}})))]
}

fn five_nodes() {
    let here = files(&[("shop", shop(5)), ("disk", stranded_disk())]);
    let lines = [
        "explain pod report --cluster shop",
        "explain po small --cluster shop",
        "explain pod urgent --cluster shop",
        "explain pod web-7d4b9-0 --cluster shop",
        "explain delete deploy/web --cascade=foreground --cluster shop",
        "explain delete deployment web --cascade=orphan --cluster shop -o dot",
        "explain volume pvc/data --cluster disk",
    ];
    snapshot("five_nodes", here.path(), &lines);
}

fn five_thousand_nodes() {
    let here = files(&[("shop", shop(5000)), ("api", api(2100))]);
    let lines = ["explain pod report --cluster shop", "explain delete deploy/web --cluster shop"];
    snapshot("five_thousand_nodes", here.path(), &lines);
    let done = run(here.path(), "what-if --cluster shop --apply api");
    assert!(done.code == 1 && done.out.lines().count() < 40, "{}{}", done.err, done.out);
}

fn what_if(cluster: Vec<Value>, manifests: Vec<Value>, more: &str) -> Value {
    let here = files(&[("cluster", cluster), ("manifests", manifests)]);
    run(here.path(), format!("what-if --cluster cluster --apply manifests -o json {more}").trim()).json()
}

fn manifests_get_the_api_servers_defaults() {
    let range = stored(object("v1", "LimitRange", "sizes"))
        .spec(json!({"limits": [{"type": "Container", "default": {"cpu": 1}, "max": {"cpu": 3}}]}));
    let runtime = object("node.k8s.io/v1", "RuntimeClass", "vm")
        .with(json!({"handler": "vm", "overhead": {"podFixed": {"cpu": 1}}}));
    let high = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 5}));
    let placed = |spec: Value| {
        let cluster = vec![node("a"), cpu("old", "2").on_node("a"), range.clone(), runtime.clone(), high.clone()];
        let manifests = vec![workload("Deployment", "new", 9, asking(json!({})).with(spec))];
        what_if(cluster, manifests, "")["placed"].as_array().unwrap().len()
    };
    assert_eq!(placed(json!({})), 2);
    assert_eq!(placed(asking(json!({"limits": {"cpu": 0.5}}))), 4);
    assert_eq!(placed(json!({"runtimeClassName": "vm"})), 1);
    assert_eq!(placed(json!({"priorityClassName": "high"})), 4);
    assert_eq!(placed(json!({"priorityClassName": "missing"})), 0);
    assert_eq!(placed(asking(json!({"requests": {"cpu": 1}, "limits": {"cpu": 4}}))), 0);
    assert_eq!(
        placed(json!({"hostNetwork": true, "containers": [{"name": "a", "ports": [{"containerPort": 80}]}]})),
        1
    );
}

fn each_kind_makes_its_pods_and_replaces_those_it_has() {
    let small = || asking(json!({"requests": {"cpu": "10m"}}));
    let late = object("storage.k8s.io/v1", "StorageClass", "late").with(json!({
        "provisioner": objects::DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}],
    }));
    let claim = objects::claim("data").spec(json!({"storageClassName": "late"}));
    let manifests = vec![
        workload("Deployment", "web", 3, asking(json!({"requests": {"cpu": 2.5}}))),
        workload("DaemonSet", "agent", 1, small()),
        workload("StatefulSet", "db", 2, small()).spec(json!({"volumeClaimTemplates": [claim]})),
        objects::job("once").spec(json!({"parallelism": 5, "completions": 2})),
        objects::pod("pinned").on_node("node-2"),
        late,
    ];
    let answer = what_if(calm_shop(5), manifests, "");
    assert_eq!(answer["pending"], json!([]));
    let nodes = |workload: &str| {
        let its = objects::items(&answer["placed"]).iter().filter(|pod| pod["workload"] == workload);
        column(&its.cloned().collect(), "node")
    };
    assert_eq!(nodes("Deployment default/web"), ["node-0", "node-1", "node-4"]);
    assert_eq!(nodes("DaemonSet default/agent"), ["node-0", "node-1", "node-3", "node-4"]);
    assert_eq!(nodes("StatefulSet default/db"), ["node-1", "node-1"]);
    assert_eq!((nodes("Job default/once").len(), nodes("Pod default/pinned")), (2, vec!["node-2".into()]));
}

fn a_preempted_daemon_does_not_move_to_another_node() {
    let daemons = stored(object("apps/v1", "DaemonSet", "agent"));
    let agent = cpu("agent-a", "2").owners([objects::controller(&daemons)]).on_node("a");
    let urgent = cpu("urgent", "3").spec(json!({"priorityClassName": "system-node-critical"}));
    let answer = what_if(vec![node("a"), node("b").capacity(json!({"cpu": "2"})), agent], vec![urgent], "");
    assert_eq!(column(&answer["pending"], "pod"), ["default/agent-a"], "{answer}");
}

fn a_finished_pod_is_said_to_be_so() {
    let here = files(&[("dump", vec![node("a"), cpu("p", "1").with(json!({"status": {"phase": "Failed"}}))])]);
    assert!(run(here.path(), "explain pod p --cluster dump").err.contains("the pod has finished"));
}

fn a_claim_that_nothing_would_serve_keeps_its_pod_pending() {
    let class = object("storage.k8s.io/v1", "StorageClass", "fast").with(json!({"provisioner": objects::DRIVER}));
    for (name, pending) in [("fast", 0), ("fsat", 2)] {
        let claim = objects::claim("data").spec(json!({"storageClassName": name}));
        let set = workload("StatefulSet", "db", 2, asking(json!({}))).spec(json!({"volumeClaimTemplates": [claim]}));
        assert_eq!(objects::items(&what_if(vec![node("a"), class.clone()], vec![set], "")["pending"]).len(), pending);
    }
}

fn the_smallest_change_is_one_that_an_operator_could_make() {
    let tainted = |name, key| node(name).spec(json!({"taints": [{"key": key, "effect": "NoSchedule"}]}));
    let gpu = json!({"example.test/gpu": "1"});
    let cordoned = tainted("b", "node.kubernetes.io/unschedulable").spec(json!({"unschedulable": true}));
    let sick = tainted("a", "node.kubernetes.io/unreachable");
    for (nodes, requests, expected) in [
        (vec![node("a"), tainted("b", "gpu").capacity(gpu.clone())], gpu, "To fit on b: tolerate gpu:NoSchedule."),
        (vec![sick, cordoned], json!({}), "To fit on b: uncordon the node."),
    ] {
        let here = files(&[("dump", [nodes, vec![stored(objects::pod("p")).requests(requests)]].concat())]);
        assert_eq!(run(here.path(), "explain pod p --cluster dump -o json").json()["smallestChange"], expected);
    }
}

fn a_volume_says_when_it_would_be_forced_and_a_claim_what_would_bind_it() {
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let fenced = json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}});
    for (change, flag, seconds) in [
        (json!({}), "", json!(360)),
        (json!({}), " --disable-force-detach-on-timeout", Value::Null),
        (ready, "", Value::Null),
        (fenced, "", json!(0)),
    ] {
        let mut cluster = stranded_disk();
        cluster[0] = cluster[0].take().with(change);
        let here = files(&[("dump", cluster)]);
        let answer = run(here.path(), &format!("explain volume data --cluster dump -o json{flag}")).json();
        let old = &answer["nodes"][1];
        assert_eq!((&old["name"], &old["forceDetachWithinSeconds"]), (&json!("old"), &seconds), "{answer}");
    }
    let mut partial = stranded_disk();
    partial.retain(|object| object["kind"] != "VolumeAttachment");
    let warned = run(files(&[("dump", partial)]).path(), "explain volume data --cluster dump").err;
    assert!(warned.contains("no VolumeAttachments"), "{warned}");
    let here = files(&[("dump", vec![stored(objects::claim("data")).spec(json!({"storageClassName": "fsat"}))])]);
    let unbound = run(here.path(), "explain volume pvc/data --cluster dump");
    assert!(unbound.code == 1 && unbound.out.contains("fsat, which was not found"), "{}", unbound.out);
}

fn the_configuration_decides() {
    let fit = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}});
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [fit]}],
    });
    let here = files(&[("dump", vec![node("busy"), node("idle"), cpu("old", "2").on_node("busy"), cpu("new", "1")])]);
    std::fs::write(here.path().join("packing"), config.to_string()).unwrap();
    for (flag, node) in [("", "idle"), (" --config packing", "busy")] {
        assert_eq!(
            run(here.path(), &format!("what-if --cluster dump -o json{flag}")).json()["placed"][0]["node"],
            node
        );
    }
}

fn auto_counts_daemons_and_gives_up_on_pods_that_no_node_would_take() {
    let daemons = stored(object("apps/v1", "DaemonSet", "agent"));
    let cluster = vec![node("a"), cpu("agent-a", "2").owners([objects::controller(&daemons)]).on_node("a")];
    let huge = workload("Deployment", "huge", 3, asking(json!({"requests": {"cpu": 99}})));
    let answer = what_if(cluster, [api(4), vec![huge]].concat(), "--add-nodes auto --like a");
    assert_eq!((&answer["addedNodes"], column(&answer["pending"], "pod").len()), (&json!(3), 3));
}

fn the_daemons_of_added_nodes_count_against_the_limit() {
    let daemons = stored(object("apps/v1", "DaemonSet", "old"));
    let old = |n| cpu(&format!("old-{n}"), "1m").owners([objects::controller(&daemons)]).on_node("a");
    let new = |n| workload("DaemonSet", &format!("new-{n}"), 1, asking(json!({})));
    let here = files(&[("dump", (0..20).map(old).chain([node("a")]).collect()), ("new", (0..20).map(new).collect())]);
    // 20 applied pods on the one node leave room for 149,980, at 40 to a node.
    let done = run(here.path(), "what-if --cluster dump --apply new --add-nodes 3750 --like a");
    assert!(done.code == 2 && done.err.contains("at most 3749 added nodes"), "{}", done.err);
}

fn new_volumes_count_against_a_nodes_limit() {
    let driver = json!({"name": objects::DRIVER, "nodeID": "a", "allocatable": {"count": 2}});
    let limited = object("storage.k8s.io/v1", "CSINode", "a").spec(json!({"drivers": [driver]}));
    let claim = objects::claim("data").spec(json!({"storageClassName": "disks"}));
    let set = workload("StatefulSet", "db", 5, asking(json!({}))).spec(json!({"volumeClaimTemplates": [claim]}));
    for mode in ["Immediate", "WaitForFirstConsumer"] {
        let class = object("storage.k8s.io/v1", "StorageClass", "disks")
            .with(json!({"provisioner": objects::DRIVER, "volumeBindingMode": mode}));
        let answer = what_if(vec![node("a"), limited.clone(), class], vec![set.clone()], "--add-nodes 1 --like a");
        assert_eq!(column(&answer["placed"], "node"), ["a", "a", "a-new-1", "a-new-1"], "{mode}");
        assert!(objects::text(&answer["pending"][0]["message"]).contains("exceed max volume count"), "{answer}");
    }
}

fn a_stuck_deletion_names_what_it_waits_for_and_a_namespace_takes_its_contents() {
    let deleting = json!({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}});
    let owner = stored(objects::config_map("owner")).finalizers(&["foregroundDeletion"]).with(deleting.clone());
    let child =
        stored(objects::config_map("child")).owners([objects::controller(&owner)]).finalizers(&["a/b"]).with(deleting);
    let inside = objects::config_map("inside").with(json!({"metadata": {"namespace": "shop"}}));
    let here = files(&[("dump", vec![owner, child, inside, object("v1", "Namespace", "shop"), node("a")])]);
    let stuck = run(here.path(), "explain delete cm/owner --cluster dump");
    assert!(
        stuck.code == 1 && stuck.out.contains("Waiting for\n  finalizer a/b on ConfigMap default/child"),
        "{}",
        stuck.out
    );
    let answer = run(here.path(), "explain delete ns/shop --cluster dump -o json").json();
    assert_eq!(column(&answer["deleted"], "name"), ["inside", "shop"]);
}

fn objects_of_different_kinds_may_share_a_uid() {
    let with_uid = |object: Value, uid: &str| object.with(json!({"metadata": {"uid": uid}}));
    let map = with_uid(objects::config_map("map"), "same");
    let secret = with_uid(object("v1", "Secret", "secret"), "same");
    let child = |name: &str, parent| with_uid(objects::pod(name), name).owners([objects::owner(parent)]);
    let here =
        files(&[("dump", vec![child("of-map", &map), child("of-secret", &secret), map.clone(), secret.clone()])]);
    for (target, deleted) in [("cm/map", ["map", "of-map"]), ("secret/secret", ["of-secret", "secret"])] {
        let answer = run(here.path(), &format!("explain delete {target} --cluster dump -o json")).json();
        assert_eq!(column(&answer["deleted"], "name"), deleted);
        assert_eq!(answer["kept"], json!([]));
    }
}
