//! Binds claims to volumes, asks drivers to provision, and releases volumes whose claims have gone. It follows
//! `pkg/controller/volume/persistentvolume/pv_controller.go`.
//!
//! A volume's `claimRef` is the lock. It is written first, under the volume's resource version, and the scheduler and
//! provisioners write it too. Every later step can be finished by whoever finds it.

mod available;
mod bind;
mod claim;
mod class;
mod metrics;
mod migration;
#[cfg(test)]
mod tests;
mod volume;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use clap::{ArgAction, builder::BoolishValueParser};
use controller::{
    Context, Controller, Event, Flow, Index, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext,
    Watch,
};
use model::{
    Parts, Pod, Text,
    storage::{Claim, PersistentVolume, StorageClass},
};

use self::{available::AvailableVolumes, class::DefaultClass};
pub use self::{metrics::register_metrics, volume::unsupported_reclaim};
use crate::object::{Object, key};

const WORKERS: usize = 10;
/// kube-controller-manager retries everything this often.
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct BinderOptions {
    /// Whether a claim that no volume matches is handed to its class's provisioner
    #[arg(
        long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true",
    )]
    pub enable_dynamic_provisioning: bool,
}

struct Binder {
    claims: Store<Claim>,
    volumes: Store<PersistentVolume>,
    classes: Store<StorageClass>,
    /// The claims that have no volume yet, by class.
    unmatched: Index<Text, Claim>,
    claims_by_volume: Index<Text, Claim>,
    volumes_by_claim: Index<ObjectKey, PersistentVolume>,
    unscheduled_pods_by_claim: Index<ObjectKey, Pod>,
    available: AvailableVolumes,
    /// The last event about each object that waits, so that a sync which finds nothing new says nothing.
    reported: HashMap<Key, Event>,
    provisions: bool,
}

type Cx = SyncContext<Binder>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Claim(ObjectKey),
    Volume(Text),
    /// A class that has gained available volumes. One look at its claims serves a burst of them.
    Class(Text),
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        match self {
            Self::Claim(claim) => controller::Key::flow(claim),
            Self::Volume(_) | Self::Class(_) => Flow::of(""),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(claim) => write!(f, "claim {claim}"),
            Self::Volume(name) => write!(f, "volume {name}"),
            Self::Class(name) => write!(f, "class {name}"),
        }
    }
}

impl From<&Arc<Claim>> for Key {
    fn from(claim: &Arc<Claim>) -> Self {
        Self::Claim((&claim.meta).into())
    }
}

impl From<&Arc<PersistentVolume>> for Key {
    fn from(volume: &Arc<PersistentVolume>) -> Self {
        Self::Volume(volume.name.clone())
    }
}

impl BinderOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let provisions = self.enable_dynamic_provisioning;
        controller::start(context, WORKERS, move |watches| {
            let claims = watches.add(Watch::new(Claim::parts()).on_change(Binder::claim_changed));
            let volumes = watches.add(Watch::new(PersistentVolume::parts()).on_change(Binder::volume_changed));
            let pods = watches.add(Watch::new(Parts::VOLUMES).only(Pod::may_have_storage).on_add(Binder::pod_added));
            Binder {
                classes: watches.add(Watch::new(Parts::of::<DefaultClass>()).on_change(Binder::class_changed)),
                unmatched: claims.index(|claim: &Claim| claim.volume_name.is_none().then(|| claim.class.clone())),
                claims_by_volume: claims.index(|claim: &Claim| claim.volume_name.clone()),
                volumes_by_claim: volumes.index(claim_of),
                unscheduled_pods_by_claim: pods.index(awaited_claims),
                claims,
                volumes,
                available: AvailableVolumes::default(),
                reported: HashMap::new(),
                provisions,
            }
        })
    }
}

fn claim_of(volume: &PersistentVolume) -> Option<ObjectKey> {
    volume.claim.as_ref().map(|claim| key(&claim.namespace, &claim.name))
}

/// The claims of a pod that waits for a node.
fn awaited_claims(pod: &Pod) -> Vec<ObjectKey> {
    let volumes = pod.volumes.iter().filter(|_| pod.node_name.is_none() && pod.is_active());
    volumes.filter_map(|volume| Some(key(&pod.meta.namespace, &volume.claim_name(&pod.meta.name)?))).collect()
}

impl Binder {
    fn claim_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Claim>>, new: Option<&Arc<Claim>>) {
        new.into_iter().for_each(|claim| metrics::count_claim(claim, 1));
        old.into_iter().for_each(|claim| metrics::count_claim(claim, -1));
        let Some(claim) = new.or(old) else { return };
        if new.is_some() {
            queue.add(claim)
        } else {
            queue.forget(claim)
        }
        self.volumes_by_claim.get(&ObjectKey::from(&claim.meta)).iter().for_each(|volume| queue.add(volume));
    }

    fn volume_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Option<&Arc<PersistentVolume>>,
        new: Option<&Arc<PersistentVolume>>,
    ) {
        new.into_iter().for_each(|volume| metrics::count_volume(volume, 1));
        if let Some(old) = old {
            metrics::count_volume(old, -1);
            self.available.remove(old);
        }
        if let Some(new) = new
            && self.available.insert(new)
        {
            queue.add(Key::Class(new.class.clone()));
        }
        let Some(volume) = new.or(old) else { return };
        if new.is_some() {
            queue.add(volume)
        } else {
            queue.forget(volume)
        }
        old.into_iter().chain(new).filter_map(|it| claim_of(it)).for_each(|claim| queue.add(Key::Claim(claim)));
        self.claims_by_volume.get(&volume.name).iter().for_each(|claim| queue.add(claim));
    }

    fn class_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Option<&Arc<StorageClass>>,
        new: Option<&Arc<StorageClass>>,
    ) {
        let Some(class) = new.or(old) else { return };
        let classless = class.extensions.get::<DefaultClass>().map(|_| Text::default());
        for name in classless.into_iter().chain([class.meta.name.as_str().into()]) {
            self.unmatched.get(&name).iter().for_each(|claim| queue.add(claim));
        }
    }

    fn pod_added(&mut self, queue: &mut Queue<Key>, pod: &Arc<Pod>) {
        awaited_claims(pod).into_iter().for_each(|claim| queue.add(Key::Claim(claim)));
    }

    fn wake_matching_claims(&mut self, queue: &mut Queue<Key>, class: &Text) {
        if !self.waits_for_consumer(class) {
            let claims = self.unmatched.get(class);
            claims.iter().filter(|claim| self.available.best_for(claim).is_some()).for_each(|claim| queue.add(claim));
        }
    }

    fn waits_for_consumer(&self, class: &str) -> bool {
        self.classes.get("", class).is_some_and(|class| class.waits_for_consumer)
    }

    /// Whether the event differs from the key's last.
    fn is_news(&mut self, key: Key, event: &Event) -> bool {
        self.reported.insert(key, event.clone()).as_ref() != Some(event)
    }
}

impl Controller for Binder {
    type Key = Key;

    const NAME: &'static str = "persistentvolume-binder";
    const QUEUE: &'static str = "claims";
    const COMPONENT: &'static str = "persistentvolume-controller";
    // Two binders can each take a volume for one claim, and the spare one may then be reclaimed.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["persistentvolume-binder-controller", "persistentvolume-binder"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });
    const BACKOFF: [Duration; 2] = [Duration::from_millis(5), LONGEST_BACKOFF];

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.reported.clear();
        for volume in &self.volumes.all() {
            // A sync that was dropped may have chosen it.
            self.available.insert(volume);
            queue.add(volume);
        }
        self.claims.all().iter().for_each(|claim| queue.add(claim));
    }

    async fn sync(cx: &Cx, key: &Key) -> Result<Requeue> {
        match key {
            Key::Claim(name) => {
                if let Some(claim) = cx.state(|state| state.claims.get(&name.namespace, &name.name)) {
                    return claim::sync(cx, &claim).await;
                }
            }
            Key::Volume(name) => {
                if let Some(volume) = cx.state(|state| state.volumes.get("", name)) {
                    return volume::sync(cx, &volume).await;
                }
            }
            Key::Class(class) => cx.update(|state, queue| state.wake_matching_claims(queue, class)),
        }
        cx.state(|state| state.reported.remove(key));
        Ok(Requeue::OnChange)
    }
}
