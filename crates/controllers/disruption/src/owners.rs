//! The scale of the owners of a budget's pods, to which percentages and `maxUnavailable` are relative.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use controller::{Store, SyncContext, Watch, Watches};
use model::{Deployment, Owner, OwnerRef, Parts, Pod, ReplicaSet, ReplicationController, StatefulSet, Text, Uid};
use ownership::{CachedDiscovery, Scale, group_of};

use crate::Budgets;

pub(crate) struct Owners {
    deployments: Store<Deployment>,
    replica_sets: Store<ReplicaSet>,
    replication_controllers: Store<ReplicationController>,
    stateful_sets: Store<StatefulSet>,
    discovery: CachedDiscovery,
}

/// A kind of owner that is watched.
pub(crate) trait Scaled: Owner {
    /// Those that hold its replicas.
    const PARTS: Parts = Parts::WORKLOAD;

    fn replicas(&self) -> Option<i32>;
    fn store(owners: &Owners) -> &Store<Self>;
}

impl Scaled for Deployment {
    const PARTS: Parts = Parts::NONE;

    fn replicas(&self) -> Option<i32> {
        Some(self.replicas)
    }

    fn store(owners: &Owners) -> &Store<Self> {
        &owners.deployments
    }
}

impl Scaled for ReplicaSet {
    fn replicas(&self) -> Option<i32> {
        Some(self.replication.as_ref()?.replicas)
    }

    fn store(owners: &Owners) -> &Store<Self> {
        &owners.replica_sets
    }
}

impl Scaled for ReplicationController {
    fn replicas(&self) -> Option<i32> {
        Some(self.replication.as_ref()?.replicas)
    }

    fn store(owners: &Owners) -> &Store<Self> {
        &owners.replication_controllers
    }
}

impl Scaled for StatefulSet {
    fn replicas(&self) -> Option<i32> {
        self.workload.as_ref()?.ordinals.len().try_into().ok()
    }

    fn store(owners: &Owners) -> &Store<Self> {
        &owners.stateful_sets
    }
}

impl Owners {
    pub(crate) fn watch(watches: &mut Watches<'_, Budgets>) -> Self {
        fn watch<R: Scaled>() -> Watch<Budgets, R> {
            Watch::new(R::PARTS).on_change(Budgets::owner_changed)
        }
        Self {
            deployments: watches.add(watch()),
            replica_sets: watches.add(watch()),
            replication_controllers: watches.add(watch()),
            stateful_sets: watches.add(watch()),
            discovery: CachedDiscovery::default(),
        }
    }
}

/// Finds the scale of one budget's owners.
pub(crate) struct Lookup<'a> {
    cx: &'a SyncContext<Budgets>,
    namespace: &'a Text,
    /// Whether it has asked the server, so that no watch may tell of a change.
    pub(crate) has_asked: bool,
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(cx: &'a SyncContext<Budgets>, namespace: &'a Text) -> Self {
        Self { cx, namespace, has_asked: false }
    }

    /// The sum of their replicas. A pod without a controller adds nothing.
    pub(crate) async fn total(&mut self, pods: &[Arc<Pod>]) -> Result<i32, String> {
        // Sorted, so that a failure has the same message each time.
        let owners: BTreeMap<_, _> =
            pods.iter().filter_map(|pod| pod.meta.controller()).map(|it| (&it.uid, it)).collect();
        let mut scales = HashMap::new();
        for owner in owners.into_values() {
            let missing = || format!("found no controller for the pods of {} {:?}", owner.kind, owner.name);
            let (uid, replicas) = self.scale(owner).await?.ok_or_else(missing)?;
            scales.insert(uid, replicas);
        }
        Ok(scales.into_values().fold(0, i32::saturating_add))
    }

    /// The replicas that count for the owner's pods, and whose they are. `None` if the owner is gone.
    async fn scale(&mut self, owner: &OwnerRef) -> Result<Option<(Uid, i32)>, String> {
        fn of<R: Scaled>(owner: Option<Arc<R>>) -> Option<(Uid, i32)> {
            owner.and_then(|owner| Some((owner.meta().uid.clone(), owner.replicas()?)))
        }
        if is::<ReplicaSet>(owner) {
            let set = self.find::<ReplicaSet>(owner).await?;
            let deployment = match set.as_ref().and_then(|set| set.meta.controller()).filter(|it| is::<Deployment>(it))
            {
                Some(deployment) => self.find::<Deployment>(deployment).await?,
                None => None,
            };
            Ok(of(deployment).or(of(set)))
        } else if is::<StatefulSet>(owner) {
            self.find::<StatefulSet>(owner).await.map(of)
        } else if is::<ReplicationController>(owner) {
            self.find::<ReplicationController>(owner).await.map(of)
        } else {
            self.subresource(owner).await
        }
    }

    /// The watch of an owner may be behind that of its pods, so only the server can say that it is gone.
    async fn find<R: Scaled>(&mut self, owner: &OwnerRef) -> Result<Option<Arc<R>>, String> {
        let is_it = |found: &Arc<R>| found.meta().uid == owner.uid;
        if let Some(found) = self.cx.state(|it| R::store(&it.owners).get(self.namespace, &owner.name)).filter(is_it) {
            return Ok(Some(found));
        }
        self.will_ask();
        let found = self.cx.get_named::<R>(self.namespace, &owner.name, R::PARTS).await;
        Ok(found.map_err(|error| error.message().to_owned())?.map(|found| Arc::new(found.record)).filter(is_it))
    }

    async fn subresource(&mut self, owner: &OwnerRef) -> Result<Option<(Uid, i32)>, String> {
        self.will_ask();
        let discovery = self.cx.state(|state| state.owners.discovery.clone());
        let resource =
            discovery.resource(self.cx, &owner.api_version, &owner.kind).await.map_err(|it| it.to_string())?;
        let scale = Scale::get(self.cx, &resource, self.namespace, &owner.name).await.map_err(|it| it.to_string())?;
        Ok((scale.meta.uid == owner.uid).then_some((scale.meta.uid, scale.replicas)))
    }

    /// The request may hang, and other budgets must not wait for it.
    fn will_ask(&mut self) {
        self.has_asked = true;
        self.cx.release_worker();
    }
}

/// Old references name the `extensions` group in place of `apps`.
fn is<R: Owner>(owner: &OwnerRef) -> bool {
    let group = Some(group_of(&owner.api_version)).filter(|group| *group != "extensions").unwrap_or("apps");
    owner.kind == R::KIND && group == R::RESOURCE.group
}
