//! The annotations and finalizers that hand an in-tree plugin's volumes to its CSI driver.

use model::{Text, storage::InTreePlugin};

use crate::details::VolumeDetails;

const IN_TREE_FINALIZER: &str = "kubernetes.io/pv-controller";
const EXTERNAL_FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

/// The CSI driver that has replaced this provisioner.
pub(super) fn driver(provisioner: &str) -> Option<&'static str> {
    InTreePlugin::named(provisioner).map(InTreePlugin::driver)
}

pub(super) fn is_in_tree(provisioner: &str) -> bool {
    provisioner.starts_with("kubernetes.io/")
}

/// What `pv.kubernetes.io/migrated-to` must become, if it is wrong.
pub(super) fn corrected_driver(provisioner: Option<&Text>, migrated_to: Option<&Text>) -> Option<Option<&'static str>> {
    let wanted = driver(provisioner?);
    (wanted != migrated_to.map(Text::as_str).filter(|it| !it.is_empty())).then_some(wanted)
}

/// What a volume's finalizers must become, if they are wrong.
pub(super) fn corrected_finalizers(volume: &VolumeDetails, finalizers: &[Text]) -> Option<Vec<Text>> {
    let provisioner = volume.provisioned_by.as_ref().filter(|it| is_in_tree(it))?;
    let is_migrated = driver(provisioner).is_some();
    let is_deleted_in_tree = !is_migrated && volume.reclaim_policy == "Delete";
    let mut wanted = finalizers.to_vec();
    wanted.retain(|it| match it.as_str() {
        IN_TREE_FINALIZER => is_deleted_in_tree,
        EXTERNAL_FINALIZER => is_migrated,
        _ => true,
    });
    if is_deleted_in_tree && !wanted.iter().any(|it| it == IN_TREE_FINALIZER) {
        wanted.push(IN_TREE_FINALIZER.into());
    }
    (wanted != finalizers).then_some(wanted)
}
