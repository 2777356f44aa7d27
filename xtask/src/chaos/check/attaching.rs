//! A disk is on one node at a time, and stays there while it is in use. Every disk here is single-node, and its
//! handle, PersistentVolume and claim have one name.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use testbed::objects::{DRIVER, is_deleting, items, name, unique_volume_name, volumes_attached, volumes_in_use};

use super::Step;
use crate::chaos::world::*;

pub(in crate::chaos) const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub(super) fn step(step: &Step) -> Result<()> {
    let world = step.before;
    if step.is_late {
        return Ok(());
    }
    match (step.resource, step.old, step.new) {
        (ATTACHMENTS, None, Some(new)) => {
            let mut rivals = attachments_of(world, volume_of(new)).filter(|it| step.is_timely(it));
            if let Some(rival) = rivals.find(|rival| in_service(world, node_of(rival)).is_some()) {
                bail!("{} is attached to {} while {} has it", volume_of(new), node_of(new), node_of(rival));
            }
        }
        (ATTACHMENTS, ..) => {
            let Some(old) = step.deleted_by_sternpost() else { return Ok(()) };
            let Some(node) = in_service(world, node_of(old)) else { return Ok(()) };
            // A kubelet also lists a volume that it only waits for. It mounts none that is not listed as attached.
            let is_mounted = is_in_use(node, old) && is_listed(node, old);
            let has_user = users(world, volume_of(old))
                .any(|pod| node_of(pod) == name(node) && pod["status"]["phase"] == "Running");
            ensure!(!is_mounted && !has_user, "{} is detached from {} while in use", volume_of(old), name(node));
        }
        (NODES, Some(old), Some(new)) if in_service(world, step.name).is_some() => {
            for attachment in world.all(ATTACHMENTS).filter(|it| node_of(it) == step.name && !is_deleting(it)) {
                let is_withdrawn = is_listed(old, attachment) && !is_listed(new, attachment);
                ensure!(
                    !is_withdrawn || !is_in_use(old, attachment),
                    "{} is unlisted while in use",
                    volume_of(attachment)
                );
            }
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let mut found = Vec::new();
    for disk in world.all(VOLUMES).filter(|volume| volume["spec"]["csi"].is_object()).map(name) {
        let wanted: BTreeSet<_> = users(world, disk).map(node_of).collect();
        let held: BTreeSet<_> = attachments_of(world, disk).map(node_of).collect();
        if held.len() != wanted.len().min(1) || !held.is_subset(&wanted) {
            found.push(format!("{disk} is needed on {wanted:?} and attached to {held:?}"));
        }
    }
    for node in world.all(NODES) {
        let held: BTreeSet<_> =
            world.all(ATTACHMENTS).filter(|it| node_of(it) == name(node)).map(unique_name).collect();
        let listed: BTreeSet<_> = volumes_attached(node).into_iter().map(str::to_owned).collect();
        if held != listed {
            found.push(format!("{} lists {listed:?} and has {held:?}", name(node)));
        }
    }
    found
}

fn in_service<'a>(world: &'a World, node: &str) -> Option<&'a Value> {
    world
        .get(NODES, node)
        .filter(|node| items(&node["spec"]["taints"]).iter().all(|taint| taint["key"] != OUT_OF_SERVICE))
}

fn attachments_of<'a>(world: &'a World, disk: &'a str) -> impl Iterator<Item = &'a Value> {
    world.all(ATTACHMENTS).filter(move |attachment| volume_of(attachment) == disk)
}

fn users<'a>(world: &'a World, disk: &'a str) -> impl Iterator<Item = &'a Value> {
    let is_active = |pod: &&Value| !node_of(pod).is_empty() && !has_ended(pod) && !is_deleting(pod);
    world.all(PODS).filter(move |pod| claim_of(pod) == Some(disk)).filter(is_active)
}

fn unique_name(attachment: &Value) -> String {
    unique_volume_name(DRIVER, volume_of(attachment))
}

fn is_listed(node: &Value, attachment: &Value) -> bool {
    volumes_attached(node).contains(&&*unique_name(attachment))
}

fn is_in_use(node: &Value, attachment: &Value) -> bool {
    volumes_in_use(node).contains(&&*unique_name(attachment))
}
