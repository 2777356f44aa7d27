//! Requests that hang, as behind a webhook that does not answer.

use testbed::objects::{self, Edit, owner};
use testbed::{Fault, When, paths, until};

use super::rig::Rig;

scenarios! {
    hung_writes_hold_up_no_other_namespace,
}

const WORKERS: usize = 20;

async fn hung_writes_hold_up_no_other_namespace(rig: &Rig) {
    let (hung, healthy) = (rig.namespace("hung").await, rig.namespace("healthy").await);
    let (root, maps) = (hung.map("root", []).await, paths::config_maps(hung.name));
    let children = (0..2 * WORKERS).map(|number| objects::config_map(&format!("c{number}")).owners([owner(&root)]));
    hung.api.create_all(&maps, children).await;
    let held = rig.proxy.inject(When::write(&format!("{maps}/*")), Fault::Hold);
    hung.delete(&root, "Background").await;
    held.until_hits(WORKERS).await;

    healthy.until_collecting().await;
    assert_eq!(held.hits(), WORKERS);
    held.release();
    until("the hung namespace is collected too", async || hung.api.list(&maps).await.is_empty()).await;
}
