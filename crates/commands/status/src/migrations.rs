//! StorageVersionMigrations that are under way or have failed.

use client::{Client, Discovery};
use model::Format;
use storage_migration::migrator::{MigrationState, Summary};

use crate::{
    findings::Findings,
    read::{Seen, list},
};

pub(crate) const MIGRATOR: &str = "storage-version-migrator-controller";

/// Most clusters do not serve them.
pub(crate) async fn read(client: &Client, discovery: &Discovery) -> Seen<Vec<Summary>> {
    let mut migrations = Vec::new();
    if let Some(api) = discovery.versions(Summary::GROUP, Summary::PLURAL).next() {
        list(client, &api.path(), Format::Json, |_, object| Summary::decode(object).map(|it| migrations.push(it)))
            .await?;
    }
    Ok(migrations)
}

/// Gives those under way. A failure counts until its resource has a later migration.
pub(crate) fn judge(mut migrations: Vec<Summary>, findings: &mut Findings) -> Vec<Summary> {
    for failed in migrations.iter().filter(|it| it.state == MigrationState::Failed) {
        if !migrations.iter().any(|it| it.resource == failed.resource && it.created > failed.created) {
            let next = "Remove the cause, then delete each StorageVersionMigration and create it again.";
            let object = format!("{} ({}): {}", failed.name, failed.resource, failed.message);
            findings.problem("migrations", "These migrations have failed.", next).about([object]);
        }
    }
    migrations.retain(|it| it.state == MigrationState::Pending);
    migrations
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_counts_until_its_resource_is_migrated_again() {
        let migrations = [
            ("mended", "secrets", 2020, "Failed"),
            ("again", "secrets", 2021, "Running"),
            ("earlier", "pods", 2020, "Succeeded"),
            ("broken", "pods", 2021, "Failed"),
        ];
        let migrations = migrations.map(|(name, resource, year, condition)| {
            let object = json!({
                "metadata": {"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
                "spec": {"resource": {"resource": resource}},
                "status": {"conditions": [{"type": condition, "status": "True", "message": "why"}]},
            });
            Summary::decode(object.to_string().as_bytes()).unwrap()
        });
        let mut findings = Findings::default();
        let under_way = judge(migrations.into(), &mut findings);
        assert_eq!(findings.problems[0].objects, ["broken (pods): why"]);
        assert_eq!(Vec::from_iter(under_way.iter().map(|it| (&*it.name, &*it.message))), [("again", "why")]);
    }
}
