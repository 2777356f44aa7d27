//! How volumes and their attachments are named.

use model::Text;
use sha2::{Digest as _, Sha256};
use std::fmt;

/// Splits a CSI volume's unique name into driver and handle. Only the handle can contain `^`.
pub(crate) fn csi_parts(volume: &str) -> Option<(&str, &str)> {
    volume.strip_prefix("kubernetes.io/csi/")?.split_once('^')
}

pub(crate) fn csi_name(driver: &str, handle: &str) -> Text {
    format!("kubernetes.io/csi/{driver}^{handle}").into()
}

/// What stands for a volume on a node, apart from its entry in the node's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Backing {
    /// A VolumeAttachment named `csi-` and a hash.
    Csi,
    /// Nothing: the node connects by itself, as for iSCSI and Fibre Channel.
    StatusOnly,
    /// A VolumeAttachment under any other name. It is respected and never touched.
    Foreign,
}

/// One volume on one node.
///
/// The volume is identified by the hash that names its VolumeAttachment. Pods, node status and attachments all lead
/// to that hash, so they meet in one state even when the PersistentVolume is gone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VolumeOnNode {
    pub(crate) node: Text,
    pub(crate) backing: Backing,
    digest: [u8; 32],
}

impl VolumeOnNode {
    pub(crate) fn of_volume(volume: &str, node: &Text) -> Self {
        let (backing, hash) = match csi_parts(volume) {
            Some((driver, handle)) => {
                (Backing::Csi, Sha256::new_with_prefix(handle).chain_update(driver).chain_update(node.as_bytes()))
            }
            None => (Backing::StatusOnly, Sha256::new_with_prefix(volume)),
        };
        Self { node: node.clone(), backing, digest: hash.finalize().into() }
    }

    pub(crate) fn of_attachment(name: &str, node: &Text) -> Self {
        let (backing, digest) = match name.strip_prefix("csi-").and_then(parse_digest) {
            Some(digest) => (Backing::Csi, digest),
            None => (Backing::Foreign, Sha256::digest(name).into()),
        };
        Self { node: node.clone(), backing, digest }
    }

    /// The range that holds every volume on `node` in an ordered collection.
    pub(crate) fn all_on(node: &Text) -> std::ops::RangeInclusive<Self> {
        let bound = |backing, byte| Self { node: node.clone(), backing, digest: [byte; 32] };
        bound(Backing::Csi, 0)..=bound(Backing::Foreign, u8::MAX)
    }

    /// The name of its VolumeAttachment, if its backing is [`Backing::Csi`].
    pub(crate) fn attachment_name(&self) -> impl fmt::Display {
        let digest = self.digest;
        fmt::from_fn(move |f| {
            f.write_str("csi-")?;
            digest.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
        })
    }
}

fn parse_digest(hex: &str) -> Option<[u8; 32]> {
    if hex.len() != 64 || !hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    let mut digest = [0; 32];
    for (index, byte) in digest.iter_mut().enumerate() {
        *byte = u8::from_str_radix(&hex[2 * index..2 * index + 2], 16).ok()?;
    }
    Some(digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_an_attachment_as_kubernetes_does() {
        let name = "csi-7ba6b8ed285c3c863d675c3b4567d68ede4307ae1a37202e02bf2c4b9f42f28b";
        let id = VolumeOnNode::of_volume("kubernetes.io/csi/ebs.csi.aws.com^vol-1", &"node-a".into());
        assert_eq!(id.attachment_name().to_string(), name);
        assert_eq!(VolumeOnNode::of_attachment(name, &"node-a".into()), id);
    }

    #[test]
    fn a_handle_may_hold_any_characters() {
        assert_eq!(csi_parts("kubernetes.io/csi/d.test^a^b/ç \"\n"), Some(("d.test", "a^b/ç \"\n")));
    }

    #[test]
    fn other_names_are_foreign() {
        for name in ["backup".to_owned(), "csi-abc".into(), format!("csi-{}", "é".repeat(32))] {
            assert_eq!(VolumeOnNode::of_attachment(&name, &"a".into()).backing, Backing::Foreign, "{name}");
        }
    }
}
