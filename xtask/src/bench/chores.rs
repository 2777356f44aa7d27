//! A burst of work for one of kube-controller-manager's controllers.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{ControlPlane, paths};

use super::changes::Changes;
use super::report::Figures;
use super::subject::{MIGRATOR, Subject};
use super::usage::{self, Stopwatch};
use super::{LONGEST_RUN, cluster};

const AT_ONCE: usize = 16;
const MIGRATION_API: &str = "storagemigration.k8s.io/v1alpha1";

/// The clock runs from the owner's deletion until its last dependent is gone.
pub(super) async fn cascade(plane: &ControlPlane, subject: &Subject, count: usize) -> Result<Figures> {
    let (api, maps) = (plane.api(), paths::config_maps("default"));
    let owner = objects::owner(&api.create(&maps, objects::config_map("owner")).await);
    let dependent = |index| objects::config_map(&format!("d{index}")).label("of", "owner").owners([owner.clone()]);
    api.create_all(&maps, (0..count).map(dependent)).await;

    let running = subject.start(plane, &["garbagecollector"], &[]);
    cluster::until_collecting(api, &running).await?;
    let stopwatch = Stopwatch::start(plane).await?;
    api.delete(&format!("{maps}/owner")).await;
    cluster::until_none(api, &running, &format!("{maps}?labelSelector=of%3Downer")).await?;
    stopwatch.stop(&running, count, "object").await
}

/// Each node has a pod that needs a disk, and the driver answers at once. The clock runs from the controller's start
/// until every node lists its disk.
pub(super) async fn attach(plane: &ControlPlane, subject: &Subject, count: usize) -> Result<Figures> {
    let (api, disk) = (plane.api(), |node: &str| format!("disk-of-{node}"));
    cluster::populate(api, count, &[]).await;
    let add_user = async |node: String| {
        api.create_bound_volume("default", objects::volume(&disk(&node))).await;
        let volume = json!({"name": "settings", "persistentVolumeClaim": {"claimName": disk(&node)}});
        let pod = cluster::pod(&node, 100, 500).spec(json!({"volumes": [volume]})).on_node(&node);
        api.create(&paths::pods("default"), pod).await;
    };
    futures::stream::iter((0..count).map(cluster::node_name)).for_each_concurrent(AT_ONCE, add_user).await;

    let (attachments, mut nodes) =
        (Changes::from_now(api, paths::ATTACHMENTS, "").await?, Changes::from_now(api, paths::NODES, "").await?);
    let events =
        futures::stream::try_unfold(attachments, async |mut watch| anyhow::Ok(Some((watch.next().await?, watch))));
    let driver = events.try_for_each_concurrent(AT_ONCE, async |event| {
        if event["type"] == "ADDED" {
            let path = format!("{}/{}", paths::ATTACHMENTS, objects::name(&event["object"]));
            api.patch_status(&path, json!({"attached": true})).await;
        }
        Ok(())
    });
    let published = async {
        let mut done = HashSet::new();
        while done.len() < count {
            let event = nodes.next().await?;
            let (node, listed) = (objects::name(&event["object"]), objects::volumes_attached(&event["object"]));
            if !listed.is_empty() {
                ensure!(
                    listed == [objects::unique_volume_name(objects::DRIVER, &disk(node))],
                    "{node} lists {listed:?}"
                );
                done.insert(node.to_owned());
            }
        }
        Ok(())
    };
    let (stopwatch, running) = (Stopwatch::start(plane).await?, subject.start(plane, &["attachdetach"], &[]));
    tokio::select! {
        Err(error) = driver => return Err(error),
        published = tokio::time::timeout(LONGEST_RUN, published) => published.context("not every disk was attached")??,
    }
    stopwatch.stop(&running, count, "volume").await
}

pub(super) async fn plane_for_migrations() -> Result<ControlPlane> {
    let builder = ControlPlane::builder().feature_gates("StorageVersionMigrator=true");
    builder.runtime_config(&format!("{MIGRATION_API}=true")).try_start().await
}

/// Custom objects move from one stored version to the next. The clock runs from the request until it has succeeded.
pub(super) async fn migrate(plane: &ControlPlane, subject: &Subject, count: usize) -> Result<Figures> {
    let (api, group) = (plane.api(), "bench.test");
    let crd = api.create_crd(objects::crd(group, "Widget", &["v1", "v2"])).await;
    let (old, new) = (format!("{group}/v1"), format!("{group}/v2"));
    let widget = |index| objects::object(&old, "Widget", &format!("w{index}")).spec(json!({"size": index}));
    api.create_all(&paths::namespaced(&old, "default", "widgets"), (0..count).map(widget)).await;
    let versions = [objects::crd_version("v1", true, false), objects::crd_version("v2", true, true)];
    api.patch(&format!("{}/{}", paths::CRDS, objects::name(&crd)), json!({"spec": {"versions": versions}})).await;

    let running = subject.start(plane, &[MIGRATOR], &[]);
    // Sternpost outwaits the writes that began before the change, which is no part of its speed.
    tokio::time::sleep(std::time::Duration::from_secs(70)).await;
    usage::until_resting(&running).await?;
    let (migrations, stopwatch) =
        (format!("/apis/{MIGRATION_API}/storageversionmigrations"), Stopwatch::start(plane).await?);
    let resource = json!({"resource": {"group": group, "version": "v2", "resource": "widgets"}});
    api.create(&migrations, objects::object(MIGRATION_API, "StorageVersionMigration", "widgets").spec(resource)).await;
    let has_succeeded = async || {
        let migration = api.get(&format!("{migrations}/widgets")).await;
        objects::condition(&migration, "Succeeded")["status"] == "True"
    };
    cluster::until(&running, "the migration has succeeded", has_succeeded).await?;
    let figures = stopwatch.stop(&running, count, "object").await?;

    let stored = plane.etcd().values(&format!("/registry/{group}/widgets/")).await;
    let is_new = |value: &&Vec<u8>| serde_json::from_slice::<Value>(value).is_ok_and(|it| it["apiVersion"] == new);
    let migrated = stored.values().filter(is_new).count();
    ensure!(migrated == count, "{migrated} of {count} objects are stored as {new}");
    Ok(figures)
}
