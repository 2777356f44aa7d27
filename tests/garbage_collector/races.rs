//! The cluster changes between the collector's read and its write, or behind a watch.

use serde_json::Value;
use testbed::objects::{self, Edit, owner};
use testbed::{Ending, Fault, When, until};

use super::rig::{Namespace, Rig, owners, path};
use crate::support::nobody;

scenarios! {
    an_adopted_dependent_survives_a_delete_in_flight,
    a_recreated_dependent_survives_a_delete_in_flight,
    a_stale_patch_does_not_land,
    a_failed_read_is_not_absence,
    an_unseen_dependent_is_orphaned,
    an_unseen_dependent_holds_a_foreground_deletion,
    a_delete_that_only_a_relist_shows_is_followed,
}

/// Holds back the collector's next write to `object`, which deleting `root` provokes, while `meanwhile` runs. The server
/// must then refuse it.
async fn overtake(rig: &Rig, ns: &Namespace<'_>, root: &Value, object: &Value, meanwhile: impl Future<Output = ()>) {
    let writes = When::write(&path(object));
    let held = rig.proxy.inject(writes.clone().times(1), Fault::Hold);
    ns.delete(root, "Background").await;
    held.until_hit().await;
    meanwhile.await;
    held.release();
    assert_eq!(until("the write is answered", async || rig.proxy.seen(&writes)[0].status).await, 409);
}

/// kubernetes/kubernetes#114603
async fn an_adopted_dependent_survives_a_delete_in_flight(rig: &Rig) {
    let ns = rig.namespace("adopted").await;
    let (root, adopter) = (ns.map("root", []).await, ns.map("adopter", []).await);
    let child = ns.map("child", [owner(&root)]).await;
    overtake(rig, &ns, &root, &child, ns.set_owners(&child, [owner(&root), owner(&adopter)])).await;
    ns.until_owners(&child, &[owner(&adopter)]).await;
}

async fn a_recreated_dependent_survives_a_delete_in_flight(rig: &Rig) {
    let ns = rig.namespace("recreated").await;
    let root = ns.map("root", []).await;
    let child = ns.map("child", [owner(&root)]).await;
    let recreate = async {
        ns.delete(&child, "Background").await;
        ns.map("child", []).await;
    };
    overtake(rig, &ns, &root, &child, recreate).await;
    ns.until_collecting().await;
    assert!(ns.api.exists(&path(&child)).await);
}

async fn a_stale_patch_does_not_land(rig: &Rig) {
    let ns = rig.namespace("reordered").await;
    let (root, keeper) = (ns.map("root", []).await, ns.map("keeper", []).await);
    let child = ns.map("child", [owner(&root), owner(&keeper)]).await;
    overtake(rig, &ns, &root, &child, ns.set_owners(&child, [owner(&keeper), owner(&root)])).await;
    ns.until_owners(&child, &[owner(&keeper)]).await;
}

async fn a_failed_read_is_not_absence(rig: &Rig) {
    let ns = rig.namespace("unanswered").await;
    let faults = [Fault::Status(500), Fault::Answer(404, "404 page not found".into()), Fault::LoseReply];
    for (name, fault) in ["erring", "unserved", "lost"].into_iter().zip(faults) {
        let root = ns.map(name, []).await;
        let child = ns.map("child", [owner(&root)]).await;
        let reads = When::get(&path(&root));
        // A second read shows that the first settled nothing.
        let second = rig.proxy.inject(reads.clone().skip(1), Fault::Hold);
        rig.proxy.inject(reads.times(1), fault);
        ns.delete(&root, "Background").await;
        second.until_hit().await;
        ns.assert_untouched(&child).await;
        second.release();
        ns.until_gone(&child).await;
    }
}

/// kubernetes/kubernetes#26120
async fn an_unseen_dependent_is_orphaned(rig: &Rig) {
    let ns = rig.namespace("unseen").await;
    let root = ns.map("root", []).await;
    let lag = rig.proxy.inject(When::any("/api/v1/secrets"), Fault::HoldReply);
    let child = ns.create(objects::object("v1", "Secret", "child").owners([owner(&root)])).await;
    let probes = When::get("/api/v1/secrets");
    let earlier = rig.proxy.count(&probes);
    ns.delete(&root, "Orphan").await;

    rig.proxy.until_seen(&probes, earlier + 1).await;
    testbed::holds("the owner waits", async || ns.api.exists(&path(&root)).await).await;
    lag.release();
    ns.until_gone(&root).await;
    assert!(owners(&ns.api.get(&path(&child)).await).is_empty());
}

async fn an_unseen_dependent_holds_a_foreground_deletion(rig: &Rig) {
    let ns = rig.namespace("unseen-blocker").await;
    let root = ns.map("root", []).await;
    let child = ns.map("child", [objects::controller(&root)]).await;
    let lag = rig.proxy.inject(When::any("/api/v1/secrets"), Fault::HoldReply);
    let grandchild = ns.create(objects::object("v1", "Secret", "s").owners([objects::controller(&child)])).await;
    ns.delete(&root, "Foreground").await;

    ns.until_collecting().await;
    testbed::holds("the owner waits", async || ns.api.exists(&path(&root)).await).await;
    lag.release();
    ns.until_gone(&root).await;
    assert!(!ns.api.exists(&path(&grandchild)).await);
}

/// kubernetes/kubernetes#115658, as the collector sees it.
async fn a_delete_that_only_a_relist_shows_is_followed(rig: &Rig) {
    let ns = rig.namespace("relist").await;
    let root = ns.create(objects::object("v1", "Secret", "root")).await;
    let child = ns.map("child", [owner(&root)]).await;
    // Secrets arrive in order, so once this one has gone the owner is in the graph.
    ns.until_gone(&ns.create(objects::object("v1", "Secret", "probe").owners([nobody("v1", "Secret")])).await).await;

    let watch = When::watch("/api/v1/secrets");
    let lag = rig.proxy.inject(watch.clone(), Fault::HoldReply);
    ns.delete(&root, "Background").await;
    until("the watch has expired", async || rig.proxy.end_watches(&watch, Ending::Error(410)) > 0).await;
    lag.release();
    ns.until_gone(&child).await;
}
