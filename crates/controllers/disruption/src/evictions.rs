//! The evictions that a budget has allowed, whose pods may still look healthy.
//!
//! The API server lists each in `status.disruptedPods` before it deletes the pod, as
//! `pkg/registry/core/pod/storage/eviction.go` shows. The entry has only a name. It is remembered after it has left the
//! status, because the watch of pods may be so far behind that it has yet to show the pod at all.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use model::{Name, Pod, Time, Uid};

use crate::time_left;

#[derive(Default)]
pub(crate) struct Evictions(HashMap<Name, Eviction>);

struct Eviction {
    at: i64,
    /// The pod that had the name when the entry was first seen, unless it was terminating.
    pod: Option<Uid>,
}

#[derive(Default)]
pub(crate) struct Health<'a> {
    pub(crate) healthy: i32,
    /// The entries that must stay in the status.
    pub(crate) disrupted: BTreeMap<String, Time>,
    /// The pods whose deletion is overdue.
    pub(crate) not_deleted: Vec<&'a Pod>,
    /// When time alone may change this.
    pub(crate) lasts: Option<Duration>,
}

impl Evictions {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `listed` is the budget's `status.disruptedPods`.
    pub(crate) fn health<'a>(
        &mut self,
        pods: &'a [Arc<Pod>],
        listed: &BTreeMap<String, Time>,
        now: Timestamp,
    ) -> Health<'a> {
        let present = || pods.iter().filter(|pod| !pod.meta.deleting);
        for (name, &Time { seconds: at }) in listed {
            if self.0.get(&**name).is_none_or(|known| known.at != at) {
                let pod = present().find(|pod| pod.meta.name == **name).map(|pod| pod.meta.uid.clone());
                self.0.insert(name.into(), Eviction { at, pod });
            }
        }
        let mut health = Health::default();
        for pod in present() {
            let (name, lifecycle) = (&*pod.meta.name, pod.lifecycle());
            let is_listed = listed.contains_key(name);
            // A StatefulSet gives the name to the next pod.
            let eviction = self.0.get(name).filter(|eviction| match eviction.pod.as_ref() == Some(&pod.meta.uid) {
                true => is_listed,
                false => lifecycle.created < eviction.at,
            });
            match eviction {
                Some(&Eviction { at, .. }) if time_left(at, now).is_some() => {
                    health.disrupted.extend(is_listed.then(|| (name.into(), Time { seconds: at })));
                }
                overdue => {
                    health.not_deleted.extend(overdue.filter(|_| is_listed).map(|_| &**pod));
                    health.healthy += i32::from(lifecycle.ready_since.is_some());
                }
            }
        }
        self.0.retain(|_, eviction| time_left(eviction.at, now).is_some());
        health.lasts = self.0.values().filter_map(|eviction| time_left(eviction.at, now)).min();
        health
    }
}
