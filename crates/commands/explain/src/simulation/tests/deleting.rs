//! `explain delete`.

use super::*;

fn delete(cluster: &[Value], target: &str) -> Answer {
    Answer::of(cluster, &[], &format!("explain delete {target}"))
}

#[test]
fn a_volume_follows_its_reclaim_policy() {
    let cluster = [disk("erased", "Delete"), disk("spared", "Retain")].concat();
    let (erased, spared) = (delete(&cluster, "pvc/erased"), delete(&cluster, "pvc/spared"));
    assert_eq!((&erased.0["erasedVolumes"], &erased.0["blocked"]), (&json!(["erased"]), &json!(false)));
    assert_eq!((&spared.0["erasedVolumes"], spared.column("kept", "name")), (&json!([]), vec!["spared"]));
    delete(&cluster, "pv/erased").says("deleted", "kubernetes.io/pv-protection").says("blocked", "true");
}

#[test]
fn a_claim_is_held_only_by_a_pod_that_stays() {
    let set = running(&workload("StatefulSet", "db", 1).template(mounting("data")), "a");
    let mut disk = disk("data", "Delete");
    disk[0] = disk[0].take().owners([controller(&set[0])]);
    disk[1] = disk[1].take().finalizers(&["external-provisioner.volume.kubernetes.io/finalizer"]);
    let cluster = [nodes(&[4]), set, disk].concat();
    for policy in ["background", "foreground"] {
        delete(&cluster, &format!("sts/db --cascade={policy}")).says("blocked", "false").says("erasedVolumes", "data");
    }
    let held = delete(&cluster, "pvc/data");
    let finalizers = Vec::from_iter(items(&held.0["deleted"]).iter().map(|it| it["finalizers"].clone()));
    assert_eq!(finalizers, [json!(["kubernetes.io/pvc-protection"]), json!([])]);
}

#[test]
fn other_controllers_do_their_part() {
    let service = ["Service", "Endpoints"].map(|kind| stored(object("v1", kind, "once")));
    let cluster = [nodes(&[4]), running(&workload("Job", "once", 1), "a"), service.to_vec()].concat();
    for (target, kinds) in
        [("job/once", ["Job", "Pod"]), ("node/a", ["Node", "Pod"]), ("svc/once", ["Endpoints", "Service"])]
    {
        assert_eq!(delete(&cluster, target).says("blocked", "false").column("deleted", "kind"), kinds);
    }
}

#[test]
fn what_else_blocks_a_deletion_is_named() {
    let taint = json!({"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]});
    let failing =
        json!({"status": {"conditions": [{"type": "Available", "status": "False", "message": "no endpoints"}]}});
    let cluster = [
        vec![node("a").spec(taint), object("apiregistration.k8s.io/v1", "APIService", "v1.metrics.test").with(failing)],
        ["default", "shop"].map(|name| object("v1", "Namespace", name)).to_vec(),
        running(&workload("ReplicaSet", "web", 1), "a"),
    ];
    for (target, cause) in
        [("ns/default", "may not be deleted"), ("ns/shop", "v1.metrics.test"), ("rs/web", "kubelet of a")]
    {
        delete(&cluster.concat(), target).says("blocked", "true").says("obstacles", cause);
    }
}
