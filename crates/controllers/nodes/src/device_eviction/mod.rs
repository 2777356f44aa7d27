//! Deletes the pods that do not tolerate a `NoExecute` taint of their devices, or no longer do, as
//! `pkg/controller/devicetainteviction/device_taint_eviction.go` does.
//!
//! A pod uses the claims that are reserved for it, which includes the one for its extended resources.

mod pod;
mod records;
mod status;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use controller::{
    AnyVersion, Context, Controller, Flow, Index, ObjectKey, Query, Queue, Requeue, Result, Store, SyncContext, Watch,
};
use features::{Feature, Features};
use model::{Name, Parts, Pod, ResourceClaim, Uid};

pub use self::pod::register_metrics;
use self::records::{AllocatedDevice, AllocatedDevices, Pool, Rule, Slice};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many pods are evicted for their devices' taints at once
    #[arg(long, value_name = "N", default_value = "8")]
    pub concurrent_device_taint_eviction_syncs: NonZeroUsize,
}

struct DeviceEviction {
    pods: Store<Pod>,
    claims: Store<ResourceClaim>,
    claims_by_consumer: Index<Uid, ResourceClaim>,
    claims_by_pool: Index<Pool, ResourceClaim>,
    slices: Store<Slice>,
    slices_by_pool: Index<Pool, Slice>,
    rules: Option<AnyVersion<Rule>>,
    /// The pods that are to be evicted, each with its UID and the rules that are why.
    pending: HashMap<ObjectKey, (Uid, Vec<Name>)>,
    /// How many pods this process has evicted for each rule.
    evicted: HashMap<Uid, usize>,
}

type Cx = SyncContext<DeviceEviction>;

/// Where a taint comes from.
enum Origin {
    Slice(Arc<Slice>),
    Rule(Arc<Rule>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Pod(ObjectKey),
    Rule(Name),
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        match self {
            Self::Pod(pod) => pod.flow(),
            Self::Rule(_) => Flow::of(()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(pod) => write!(f, "pod {pod}"),
            Self::Rule(name) => write!(f, "rule {name}"),
        }
    }
}

impl Options {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start(context, self.concurrent_device_taint_eviction_syncs.get(), move |watches| {
            // Servers before 1.34 do not have these kinds.
            let claims = Watch::of(Query::of::<ResourceClaim>().optional(), Parts::of::<AllocatedDevices>());
            let slices = Watch::of(Query::of::<Slice>().optional(), Parts::NONE);
            let claims = watches.add(claims.on_change(DeviceEviction::claim_changed));
            let slices = watches.add(slices.on_change(DeviceEviction::slice_changed));
            let rules = Watch::new(Parts::NONE).on_change(DeviceEviction::rule_changed);
            DeviceEviction {
                pods: watches.add(Watch::new(Parts::NONE).on_change(DeviceEviction::pod_changed)),
                rules: features.has(Feature::DRADeviceTaintRules).then(|| watches.add_any_version(rules)),
                claims_by_consumer: claims
                    .index(|claim: &ResourceClaim| Vec::from_iter(claim.consumers.iter().map(|it| it.uid.clone()))),
                claims_by_pool: claims.index(|claim: &ResourceClaim| {
                    Vec::from_iter(AllocatedDevices::of(claim).iter().map(AllocatedDevice::pool))
                }),
                slices_by_pool: slices.index(|slice: &Slice| [slice.pool.clone()]),
                pending: HashMap::new(),
                evicted: HashMap::new(),
                claims,
                slices,
            }
        })
    }
}

impl Controller for DeviceEviction {
    type Key = Key;

    const NAME: &'static str = "device-taint-eviction";
    const QUEUE: &'static str = "device-taint-eviction-controller";
    const COMPONENT: &'static str = Self::QUEUE;
    const BACKOFF: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(30)];

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.rules().iter().for_each(|rule| queue.add(Key::Rule(rule.meta.name.clone())));
        self.pending.keys().for_each(|pod| queue.add(Key::Pod(pod.clone())));
        self.claims.all().iter().for_each(|claim| self.claim_changed(queue, None, Some(claim)));
    }

    async fn sync(cx: &Cx, key: &Key) -> Result<Requeue> {
        match key {
            Key::Pod(key) => pod::sync(cx, key).await,
            Key::Rule(name) => status::sync(cx, name).await,
        }
    }
}

fn can_be_evicted(pod: &Pod) -> bool {
    pod.is_active() && pod.node_name.is_some()
}

fn enqueue_consumers(queue: &mut Queue<Key>, claim: &ResourceClaim) {
    for consumer in claim.consumers.iter().filter(|it| it.is_pod) {
        queue.add(Key::Pod(ObjectKey { namespace: claim.meta.namespace.clone(), name: consumer.name.clone() }));
    }
}

impl DeviceEviction {
    fn pod_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some(pod) = new.or(old) else { return };
        if self.claims_by_consumer.count(&pod.meta.uid) > 0 || self.pending.contains_key(&ObjectKey::from(&pod.meta)) {
            let key = Key::Pod((&pod.meta).into());
            if new.is_some() { queue.add(key) } else { queue.forget(key) }
        }
    }

    fn claim_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Option<&Arc<ResourceClaim>>,
        new: Option<&Arc<ResourceClaim>>,
    ) {
        for claim in old.into_iter().chain(new) {
            if queue.is_active() && !self.deadlines(claim).is_empty() {
                enqueue_consumers(queue, claim);
            }
        }
    }

    fn slice_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Slice>>, new: Option<&Arc<Slice>>) {
        let Some(slice) = new.or(old).filter(|_| queue.is_active()) else { return };
        // Its generation may put the taints of the pool's other slices in force, or out of it.
        let others = self.slices_by_pool.get(&slice.pool);
        if others.iter().chain(old).chain(new).any(|it| !it.taints.is_empty()) {
            self.claims_by_pool.get(&slice.pool).iter().for_each(|claim| enqueue_consumers(queue, claim));
        }
    }

    fn rule_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Rule>>, new: Option<&Arc<Rule>>) {
        match (old, new) {
            (_, Some(rule)) => queue.add(Key::Rule(rule.meta.name.clone())),
            (Some(rule), None) => {
                self.evicted.remove(&rule.meta.uid);
                queue.forget(Key::Rule(rule.meta.name.clone()));
            }
            (None, None) => {}
        }
        if queue.is_active() && old.map(|it| &it.spec) != new.map(|it| &it.spec) {
            for rule in old.into_iter().chain(new).filter(|rule| rule.evicts()) {
                self.claims_against(rule).iter().for_each(|claim| enqueue_consumers(queue, claim));
            }
        }
    }

    fn rules(&self) -> Vec<Arc<Rule>> {
        self.rules.as_ref().and_then(AnyVersion::served).map(|served| served.store.all()).unwrap_or_default()
    }

    /// Those of its newest generation.
    fn slices_of(&self, pool: &Pool) -> Vec<Arc<Slice>> {
        let mut slices = self.slices_by_pool.get(pool);
        let newest = slices.iter().map(|slice| slice.generation).max();
        slices.retain(|slice| Some(slice.generation) == newest);
        slices
    }

    /// The claims with a device that the rule selects, and that does not tolerate it for ever.
    fn claims_against(&self, rule: &Rule) -> Vec<Arc<ResourceClaim>> {
        let is_hit =
            |it: &AllocatedDevice| rule.selects(&it.pool(), &it.name) && it.deadline(&rule.spec.taint).is_some();
        self.claims.all().into_iter().filter(|claim| AllocatedDevices::of(claim).iter().any(is_hit)).collect()
    }

    /// When each taint of the claim's devices evicts its pods.
    fn deadlines(&self, claim: &ResourceClaim) -> Vec<(i64, Origin)> {
        let (rules, mut deadlines) = (self.rules(), Vec::new());
        for device in AllocatedDevices::of(claim) {
            let pool = device.pool();
            for slice in self.slices_of(&pool) {
                let taints = slice.taints.iter().filter(|(name, _)| *name == device.name);
                deadlines
                    .extend(taints.filter_map(|(_, it)| Some((device.deadline(it)?, Origin::Slice(slice.clone())))));
            }
            let rules = rules.iter().filter(|rule| rule.evicts() && rule.selects(&pool, &device.name));
            deadlines.extend(rules.filter_map(|it| Some((device.deadline(&it.spec.taint)?, Origin::Rule(it.clone())))));
        }
        deadlines
    }
}
