//! A controller's workqueue, as its handlers see it.

use std::time::Duration;

use futures::future::AbortHandle;
use hashbrown::HashMap;
use informer::WorkQueue;
use model::Meta;

use crate::{Comparison, Key, Verb, own_writes::OwnWrites, shadowing::Shadow};

pub struct Queue<K> {
    pub(crate) keys: WorkQueue<K>,
    pub(crate) own_writes: OwnWrites<K>,
    pub(crate) syncing: HashMap<K, AbortHandle>,
    pub(crate) shadow: Option<Shadow<K>>,
    pub(crate) is_active: bool,
}

impl<K: Key> Queue<K> {
    pub(crate) fn new(keys: WorkQueue<K>, shadow: Option<Shadow<K>>) -> Self {
        Self { keys, own_writes: OwnWrites::default(), syncing: HashMap::new(), shadow, is_active: false }
    }

    /// False while the replica stands by, catches up or stands aside. Keys are then dropped, so a standby does not collect them.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    pub fn add(&mut self, key: impl Into<K>) {
        if self.is_active {
            self.keys.add(key.into());
        }
    }

    /// Of several delays for one key, the shortest counts.
    pub fn add_after(&mut self, key: impl Into<K>, delay: Duration) {
        if self.is_active {
            self.keys.add_after(key.into(), delay);
        }
    }

    /// The key's object is gone. Drops its delay and backoff, and gives it a last sync.
    pub fn forget(&mut self, key: impl Into<K>) {
        let key = key.into();
        self.keys.forget(&key);
        self.add(key);
    }

    /// Drops the key's sync, if one is running, at its next await. A write that it has sent may still land.
    pub fn abort(&mut self, key: &K) {
        self.syncing.get(key).into_iter().for_each(AbortHandle::abort);
    }

    /// Tells a shadow what became of an object. A [`Watch`](crate::Watch) does that by itself.
    pub fn observed(&mut self, verb: Verb, object: &Meta) {
        self.shadow.iter_mut().for_each(|shadow| shadow.observe(verb, None, object));
    }

    /// In a shadow, for a controller that can judge the cluster's writes better than by the writes of its syncs.
    pub fn comparison(&mut self) -> Option<&mut Comparison> {
        self.shadow.as_mut().map(|shadow| &mut shadow.comparison)
    }
}
