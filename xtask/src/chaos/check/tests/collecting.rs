use super::*;

fn parent() -> Value {
    identified(objects::config_map("parent"))
}

fn child() -> Value {
    objects::config_map("child").owners([objects::owner(&parent())])
}

fn family() -> History {
    history([parent(), child()]).disown(&parent())
}

fn dying(finalizer: &str) -> History {
    family().edit(&parent(), deleting(1).finalizers(&[finalizer]))
}

#[test]
fn nothing_is_deleted_while_an_owner_lives() {
    family().remove(&parent()).remove(&child()).passes();
    dying("foregroundDeletion").remove(&child()).passes();
    family().remove(&child()).fails("may have lived");
    dying("example.test/other").remove(&child()).fails("may have lived");
    family().edit(&child(), deleting(1)).fails("may have lived");
    history([parent()]).remove(&parent()).fails("had no owner");
}

#[test]
fn a_pods_device_claim_may_go_once_the_pod_has_ended() {
    let pod = identified(objects::pod("user"));
    let claim = objects::object("resource.k8s.io/v1", "ResourceClaim", "gpu").owners([objects::controller(&pod)]);
    let both = || history([pod.clone(), claim.clone()]);
    both().edit(&pod, json!({"status": {"phase": "Succeeded"}})).remove(&claim).passes();
    both().remove(&claim).fails("may have lived");
}

#[test]
fn an_owner_that_cannot_be_read_is_not_gone() {
    let haunted = child().owners([objects::owner(&parent()).with(json!({"apiVersion": DEAD_API}))]);
    history([haunted.clone()]).is_settled();
    history([haunted.clone()]).remove(&haunted).fails("may have lived");
}

#[test]
fn an_orphan_stays() {
    dying("orphan").put(child().owners([])).remove(&parent()).passes();
    dying("orphan").remove(&parent()).remove(&child()).fails("had orphaned it");
    family().put(child().owners([])).fails("lost its reference");
}

#[test]
fn garbage_does_not_stay() {
    family().is_settled();
    family().remove(&parent()).is_unsettled("which is gone");
    family().edit(&parent(), json!({"metadata": {"uid": "a namesake"}})).is_unsettled("which is gone");
    dying("foregroundDeletion").is_unsettled("still being deleted");
}
