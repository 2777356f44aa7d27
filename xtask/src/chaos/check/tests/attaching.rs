use super::*;
use crate::chaos::check::OUT_OF_SERVICE;

fn attachment(node: &str) -> Value {
    let spec = json!({"nodeName": node, "source": {"persistentVolumeName": "disk"}});
    objects::object("storage.k8s.io/v1", "VolumeAttachment", &format!("on-{node}")).spec(spec)
}

fn user(node: &str) -> Value {
    objects::pod("web").claims(&["disk"]).on_node(node)
}

fn status(is_listed: bool, is_in_use: bool) -> Value {
    let disk = objects::unique_volume_name(objects::DRIVER, "disk");
    let (listed, in_use) = (is_listed.then(|| json!([{"name": disk}])), is_in_use.then(|| json!([disk])));
    json!({"status": {"volumesAttached": listed, "volumesInUse": in_use}})
}

/// The disk is attached to `a` and in use there.
fn mounted() -> History {
    history([objects::volume("disk"), node("a").with(status(true, true)), node("b"), attachment("a")])
}

fn out_of_service() -> History {
    mounted().edit(&node("a"), json!({"spec": {"taints": [{"key": OUT_OF_SERVICE}]}}))
}

fn unmounted() -> History {
    mounted().edit(&node("a"), status(true, false)).edit(&node("a"), status(false, false))
}

#[test]
fn a_disk_is_on_one_node() {
    unmounted().remove(&attachment("a")).put(attachment("b")).passes();
    out_of_service().put(attachment("b")).passes();
    mounted().put(attachment("b")).fails("attached to b while a has it");
    unmounted().edit(&attachment("a"), deleting(1)).put(attachment("b")).fails("attached to b while a has it");
}

#[test]
fn a_disk_in_use_stays() {
    out_of_service().edit(&node("a"), status(false, true)).remove(&attachment("a")).passes();
    mounted().edit(&attachment("a"), deleting(1)).fails("detached from a while in use");
    mounted().edit(&node("a"), status(false, true)).fails("unlisted while in use");
    let running = user("a").with(json!({"status": {"phase": "Running"}}));
    unmounted().put(running).remove(&attachment("a")).fails("detached from a while in use");
}

/// A write to the object by replica 0, which takes the Lease at second 0 and loses it at 15. It ends at second 20.
fn with_late_write(history: History, verb: &str, object: &Value) -> History {
    let subresource = if resource(object) == NODES { "status" } else { "" }.into();
    let (verb, resource) = (verb.into(), resource(object).into());
    let write = Write { verb, resource, subresource, uid: None, ..binding(name(object), 1, 20) };
    history.lead(leases::ATTACH_DETACH, 0, 0).send(write).lead(leases::ATTACH_DETACH, 1, 16)
}

#[test]
fn a_late_write_excuses_nothing_before_or_after_it() {
    let unlist = |history: History| history.edit(&node("a"), status(false, true));
    let patched = |history| with_late_write(history, "patch", &node("a"));
    unlist(patched(mounted())).passes();
    patched(unlist(mounted())).fails("unlisted while in use");
    unlist(patched(mounted()).lead(leases::ATTACH_DETACH, 1, 21)).fails("unlisted while in use");

    let created = || with_late_write(mounted(), "create", &attachment("b")).put(attachment("b"));
    created().passes();
    let namesake = attachment("b").with(json!({"metadata": {"uid": "namesake"}}));
    let repaired = created().lead(leases::ATTACH_DETACH, 1, 21).remove(&attachment("b"));
    repaired.put(namesake).fails("attached to b while a has it");
}

#[test]
fn a_disk_ends_where_it_is_needed_and_listed() {
    mounted().put(user("a")).is_settled();
    mounted().is_unsettled(r#"needed on {} and attached to {"a"}"#);
    mounted().put(user("b")).is_unsettled(r#"needed on {"b"} and attached to {"a"}"#);
    unmounted().remove(&attachment("a")).put(user("b")).is_unsettled("attached to {}");
    unmounted().put(user("a")).is_unsettled("a lists {}");
    mounted().remove(&attachment("a")).is_unsettled("and has {}");
}
