//! A controller's workqueue, as its handlers see it.

use std::time::Duration;

use informer::WorkQueue;

use crate::{Key, own_writes::OwnWrites};

pub struct Queue<K> {
    pub(crate) keys: WorkQueue<K>,
    pub(crate) own_writes: OwnWrites<K>,
    pub(crate) is_active: bool,
}

impl<K: Key> Queue<K> {
    pub(crate) fn new(name: &str, workers: usize) -> Self {
        let keys = WorkQueue::named(name).with_workers(workers, K::flow);
        Self { keys, own_writes: OwnWrites::default(), is_active: false }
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
}
