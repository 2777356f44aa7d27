//! VolumeRestrictions: some inline disks cannot be shared on a node, and a ReadWriteOncePod claim not at all.

use hashbrown::{HashMap, HashSet};
use model::storage::{AccessModes, Disk};
use model::{Pod, Uid};

use crate::claims::{self, Key};
use crate::nodes::{NodeVolumes, exclusive_disks};
use crate::{Code, Rejection, Volumes};

const DISK_TAKEN: &str = "node(s) had no available disk";
const CLAIM_TAKEN: &str =
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod";

#[derive(Debug)]
pub(crate) struct Needs {
    /// By the name that [`exclusive_disks`] gives.
    disks: HashMap<String, Vec<Disk>>,
    single_pod_claims: HashSet<Key>,
    /// The pods that use those claims now, on any node.
    users: Vec<Uid>,
}

impl Needs {
    pub(crate) fn of(pod: &Pod, state: &Volumes) -> Result<Option<Self>, Rejection> {
        let mut needs = Self { disks: HashMap::new(), single_pod_claims: HashSet::new(), users: Vec::new() };
        for (name, disk) in exclusive_disks(pod) {
            needs.disks.entry_ref(name).or_default().push(disk.clone());
        }
        for key in claims::named_by(pod) {
            if state.claim(&key)?.access_modes.contains(AccessModes::READ_WRITE_ONCE_POD) {
                needs.users.extend(state.users.get(&key).iter().map(|user| user.pod.clone()));
                needs.single_pod_claims.insert(key);
            }
        }
        Ok((!needs.disks.is_empty() || !needs.single_pod_claims.is_empty()).then_some(needs))
    }

    pub(crate) fn check(&self, here: Option<&NodeVolumes>, without: &[&Pod], with: &[&Pod]) -> Result<(), Rejection> {
        let stays = |uid: &Uid| without.iter().all(|gone| gone.meta.uid != *uid);
        let is_wanted =
            |name: &str, other: &Disk| self.disks.get(name).into_iter().flatten().any(|own| conflict(own, other));
        let has_a_disk = |pod: &Pod| exclusive_disks(pod).any(|(name, disk)| is_wanted(name, disk));
        let mut present = here.into_iter().flat_map(NodeVolumes::pods);
        if !self.disks.is_empty()
            && (present.any(|pod| has_a_disk(pod) && stays(&pod.meta.uid)) || with.iter().any(|pod| has_a_disk(pod)))
        {
            return Err(Rejection::new(Code::Unschedulable, DISK_TAKEN));
        }
        let uses_a_claim = |pod: &&Pod| claims::of_pod(pod).any(|(key, _)| self.single_pod_claims.contains(&key));
        if self.users.iter().any(stays) || with.iter().any(uses_a_claim) {
            return Err(Rejection::new(Code::Unschedulable, CLAIM_TAKEN));
        }
        Ok(())
    }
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
