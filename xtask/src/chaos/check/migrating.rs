//! Success means that nothing is stored in an old form, a rewrite changes nothing else, and a StorageVersion lists
//! the servers that live.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use testbed::objects::{Edit, condition, items, name, text};

use super::Step;
use crate::chaos::world::{CRDS, LEASES, MIGRATIONS, STORAGE_VERSIONS, WIDGETS, World};

/// The field of a widget's spec that changes with each of the workload's edits.
pub(in crate::chaos) const EDITS: &str = "edit";

pub(super) fn step(step: &Step) -> Result<()> {
    let (Some(old), Some(new)) = (step.old, step.new) else { return Ok(()) };
    let stored_versions = |crd: &Value| items(&crd["status"]["storedVersions"]).len();
    match step.resource {
        MIGRATIONS if has_succeeded(new) && !has_succeeded(old) => all_current(step.before, "it succeeded"),
        CRDS if stored_versions(new) < stored_versions(old) => {
            all_current(step.before, "its stored versions were trimmed")
        }
        WIDGETS if old["spec"][EDITS] == new["spec"][EDITS] => {
            // Field managers stay, and their entries name the new version.
            let content = |it: &Value| {
                let managers = items(&it["metadata"]["managedFields"]).iter().map(|entry| text(&entry["manager"]));
                let metadata = json!({"resourceVersion": null, "managedFields": BTreeSet::from_iter(managers)});
                it.clone().with(json!({"apiVersion": null, "metadata": metadata}))
            };
            ensure!(content(old) == content(new), "a rewrite changed more than its version");
            Ok(())
        }
        STORAGE_VERSIONS => {
            let is_dropped = |server: &&str| !servers(new).any(|kept| kept == *server);
            match servers(old).filter(is_dropped).find(|server| step.before.get(LEASES, server).is_some()) {
                Some(server) => bail!("{server} was removed while it had a Lease"),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let unfinished = world.all(MIGRATIONS).filter(|migration| !has_succeeded(migration));
    let unfinished =
        unfinished.map(|migration| format!("{} has not succeeded: {}", name(migration), migration["status"]));
    let departed = world.all(STORAGE_VERSIONS).flat_map(servers).filter(|server| world.get(LEASES, server).is_none());
    unfinished.chain(departed.map(|server| format!("{server} has no Lease, but is still listed"))).collect()
}

pub(in crate::chaos) fn storage_version(crd: &Value) -> &str {
    let stored = items(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true);
    stored.map_or("", |version| text(&version["name"]))
}

fn has_succeeded(migration: &Value) -> bool {
    condition(migration, "Succeeded")["status"] == "True"
}

fn all_current(world: &World, occasion: &str) -> Result<()> {
    let suffix = format!("/{}", world.widget_definition().map_or("", storage_version));
    match world.all(WIDGETS).find(|widget| !text(&widget["apiVersion"]).ends_with(&suffix)) {
        Some(widget) => bail!("{occasion} while {} was stored as {}", name(widget), widget["apiVersion"]),
        None => Ok(()),
    }
}

fn servers(versions: &Value) -> impl Iterator<Item = &str> {
    items(&versions["status"]["storageVersions"]).iter().map(|entry| text(&entry["apiServerID"]))
}
