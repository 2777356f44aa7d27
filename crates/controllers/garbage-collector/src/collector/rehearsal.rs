//! The rules on a copy of the cluster, where nothing lags, fails or changes unseen. `what-if --delete` runs on this.

use std::sync::Arc;

use model::{Meta, Shared};

use super::{Collector, OwnerCheck};
use crate::action::Action;
use crate::catalog::{Address, ResourceType};
use crate::graph::{ObjectId, Phase};
use crate::key::Key;
use crate::ledger::Ledger;

impl Collector {
    pub fn for_rehearsal(resources: impl IntoIterator<Item = Shared<ResourceType>>) -> Self {
        Self { catalog: resources.into_iter().collect(), ledger: Some(Ledger::default()), ..Self::default() }
    }

    /// The write at which the key's sync would end, if `read` were the API server.
    pub fn rehearse(&mut self, key: &Key, read: impl Fn(&Address) -> Option<Arc<Meta>>) -> Option<(ObjectId, Action)> {
        match key {
            Key::Object(id, _) => {
                let address = self.address_if_due(id)?;
                let object = read(&address).filter(|object| object.uid == id.uid)?;
                let owners =
                    object.owners.iter().map(|reference| match self.check_owner(&address, &object, reference) {
                        OwnerCheck::Known(state) => state,
                        OwnerCheck::Read(owner) => self.owner_was_read(&object, reference, read(&owner).as_deref()),
                    });
                let owners = owners.collect();
                return Some((id.clone(), self.decide(id, &object, owners)?));
            }
            Key::VirtualOwner(id, _) => {
                for (address, places) in self.virtual_owner_reads(id) {
                    self.virtual_owner_was_read(id, places, read(&address).as_deref());
                }
                self.wake_dependents_if_absent(id);
            }
            Key::ForegroundRound => self.skip_round(Phase::Waiting),
            Key::OrphanRound => self.skip_round(Phase::Orphaning),
        }
        None
    }
}
