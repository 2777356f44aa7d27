//! Shows the engine the simulator's writes.

use std::sync::Arc;

use anyhow::Result;
use devices::DeviceChange;
use model::{Node, Record};
use placement::ObjectChange;
use simulator::Written;
use volumes::{StorageChange, Update};

use super::Scheduler;
use crate::simulation::decode;
use crate::simulation::key::{
    BUDGETS, CLAIMS, CSI_NODES, DEVICE_CLAIMS, NAMESPACES, NODES, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS,
    STORAGE_CLASSES, VOLUMES,
};

impl Scheduler<'_> {
    /// Follows a write to anything but a pod.
    pub(in crate::simulation) fn follow(&mut self, written: &Written) -> Result<()> {
        fn change<R: Record>(written: &Written) -> Result<ObjectChange<R>> {
            let record = Some(Arc::new(decode(&written.object)?));
            let (old, new) = if written.is_gone { (record, None) } else { (None, record) };
            Ok(ObjectChange { old, new })
        }
        fn update<R: Record>(written: &Written) -> Result<Update<R>> {
            let record = Arc::new(decode(&written.object)?);
            Ok(if written.is_gone { Update::Deleted(record) } else { Update::Applied(record) })
        }
        // A workload's selector never changes.
        let (engine, comes_or_goes) = (&mut self.engine, written.is_new || written.is_gone);
        match &*written.resource {
            NODES => {
                let node: Node = decode(&written.object)?;
                let images = self.nodes.get(&node.name).map(|old| old.images.clone()).unwrap_or_default();
                self.show_node(Node { images, ..node });
            }
            NAMESPACES => engine.namespace_changed(change(written)?),
            "services" => engine.service_changed(change(written)?),
            REPLICA_SETS if comes_or_goes => engine.replica_set_changed(change(written)?),
            REPLICATION_CONTROLLERS if comes_or_goes => engine.replication_controller_changed(change(written)?),
            STATEFUL_SETS if comes_or_goes => engine.stateful_set_changed(change(written)?),
            BUDGETS => engine.budget_changed(change(written)?),
            CLAIMS => engine.storage_changed(StorageChange::Claim(update(written)?)),
            VOLUMES => engine.storage_changed(StorageChange::Volume(update(written)?)),
            STORAGE_CLASSES => engine.storage_changed(StorageChange::Class(update(written)?)),
            CSI_NODES => engine.storage_changed(StorageChange::CsiNode(update(written)?)),
            "csidrivers.storage.k8s.io" => engine.storage_changed(StorageChange::Driver(update(written)?)),
            DEVICE_CLAIMS => engine.devices_changed(match update(written)? {
                Update::Applied(claim) => DeviceChange::Claim(claim),
                Update::Deleted(claim) => DeviceChange::ClaimDeleted(claim.meta().clone()),
            }),
            "deviceclasses.resource.k8s.io" => {
                engine.devices_changed(DeviceChange::Class(decode::<devices::DeviceClass>(&written.object)?.into()));
            }
            _ => {}
        }
        Ok(())
    }
}
