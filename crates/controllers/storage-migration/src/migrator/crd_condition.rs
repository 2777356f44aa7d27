//! The `StorageMigrating` condition of the CRD whose objects are migrated. Its reasons are those of
//! `pkg/controller/storageversionmigrator/migrationrunner.go`.

use controller::{Result, SyncContext, Target, Write};
use serde_json::{Value, json};

use super::Migrator;
use super::records::{CrdGeneration, MigrationRecord};
use crate::engine::crd;

const TYPE: &str = "StorageMigrating";

/// Makes the condition name the `running` migration. Without one, it tells how the migration that it names has ended.
pub(super) async fn show(cx: &SyncContext<Migrator>, resource: &str, running: Option<&MigrationRecord>) -> Result<()> {
    let Some(engine) = cx.state(|state| state.shows_on_crds.then(|| state.engine.clone())) else { return Ok(()) };
    let Some(crd) = crd::named(&engine, resource).await? else { return Ok(()) };
    let (own, mut conditions): (Vec<&Value>, _) = crd.conditions().iter().partition(|it| it["type"] == TYPE);
    let shown = own.iter().find(|it| it["status"] == "True").and_then(|it| it["message"].as_str());
    let (status, reason, message) = match (running, shown) {
        (Some(running), _) if shown != Some(&is_running(running)) => ("True", "MigrationRunning", is_running(running)),
        (None, Some(shown)) => {
            // While no version of the API is listed, the migration may still be pending.
            let Some(all) = cx.state(|state| state.api.as_ref().map(|api| api.served.store.all())) else {
                return Ok(());
            };
            match all.iter().find(|it| is_running(it) == shown).and_then(|it| it.result()) {
                Some((true, _)) => ("False", "MigrationSucceeded", "The migration has succeeded".into()),
                _ => ("False", "MigrationFailed", "The migration has failed".into()),
            }
        }
        _ => return Ok(()),
    };
    let condition = json!({
        "type": TYPE, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": format!("{:.0}", cx.now()), "observedGeneration": crd.generation(),
    });
    conditions.push(&condition);
    let (meta, version) = crd.identity(resource);
    let status = json!({"conditions": conditions});
    let write = Write::patch_status(Target::of::<CrdGeneration>(&meta), status, "show the migration");
    cx.write(write.at_version(version)).await.map(drop)
}

fn is_running(migration: &MigrationRecord) -> String {
    format!("Migration {} is running", migration.meta.name)
}
