//! VolumeRestrictions: some inline disks cannot be shared on a node, and a ReadWriteOncePod claim not at all.

use model::storage::{AccessModes, Disk, PodVolume};
use model::{Pod, Uid};

use crate::claims::{self, Key};
use crate::nodes::NodeVolumes;
use crate::{Code, Rejection, Volumes};

const DISK_TAKEN: &str = "node(s) had no available disk";
const CLAIM_TAKEN: &str =
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod";

#[derive(Debug)]
pub(crate) struct Needs {
    disks: Vec<Disk>,
    single_pod_claims: Vec<Key>,
    /// The pods that use those claims now, on any node.
    users: Vec<Uid>,
}

impl Needs {
    pub(crate) fn of(pod: &Pod, state: &Volumes) -> Result<Option<Self>, Rejection> {
        let mut needs =
            Self { disks: exclusive_disks(pod).cloned().collect(), single_pod_claims: vec![], users: vec![] };
        for key in claims::named_by(pod) {
            if state.claim(&key)?.access_modes.contains(AccessModes::READ_WRITE_ONCE_POD) {
                needs.users.extend(state.users.get(&key).iter().map(|user| user.pod.clone()));
                needs.single_pod_claims.push(key);
            }
        }
        Ok((!needs.disks.is_empty() || !needs.single_pod_claims.is_empty()).then_some(needs))
    }

    pub(crate) fn check(&self, here: Option<&NodeVolumes>, without: &[&Pod], with: &[&Pod]) -> Result<(), Rejection> {
        let stays = |uid: &Uid| without.iter().all(|gone| gone.meta.uid != *uid);
        let has_disk = |disk| {
            let staying = here.into_iter().flat_map(NodeVolumes::pods).filter(|pod| stays(&pod.meta.uid));
            staying.chain(with.iter().copied()).flat_map(exclusive_disks).any(|other| conflict(disk, other))
        };
        if self.disks.iter().any(has_disk) {
            return Err(Rejection::new(Code::Unschedulable, DISK_TAKEN));
        }
        let uses_a_claim = |pod: &&Pod| self.single_pod_claims.iter().any(|claim| claim.is_used_by(pod));
        if self.users.iter().any(stays) || with.iter().any(uses_a_claim) {
            return Err(Rejection::new(Code::Unschedulable, CLAIM_TAKEN));
        }
        Ok(())
    }
}

/// The pod's inline disks of the kinds that can conflict.
pub(crate) fn exclusive_disks(pod: &Pod) -> impl Iterator<Item = &Disk> {
    let disks = pod.volumes.iter().filter_map(PodVolume::disk);
    disks.filter(|disk| matches!(disk, Disk::AwsEbs(_) | Disk::GcePd(_) | Disk::Iscsi(_) | Disk::Rbd(_)))
}

fn conflict(a: &Disk, b: &Disk) -> bool {
    let (same, both_read_only) = match (a, b) {
        (Disk::AwsEbs(a), Disk::AwsEbs(b)) => (a.volume_id == b.volume_id, false),
        (Disk::GcePd(a), Disk::GcePd(b)) => (a.pd_name == b.pd_name, a.read_only && b.read_only),
        (Disk::Iscsi(a), Disk::Iscsi(b)) => (a.iqn == b.iqn, a.read_only && b.read_only),
        (Disk::Rbd(a), Disk::Rbd(b)) => {
            let same_cluster = a.monitors.iter().any(|monitor| b.monitors.contains(monitor));
            (same_cluster && a.pool == b.pool && a.image == b.image, a.read_only && b.read_only)
        }
        _ => return false,
    };
    same && !both_read_only
}
