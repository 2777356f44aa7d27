//! Generates pods' ResourceClaims from templates, and frees devices once their pods are done. It follows
//! `pkg/controller/resourceclaim/controller.go`.

mod claim;
mod pod;
mod records;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    num::NonZeroUsize,
    sync::{Arc, LazyLock},
};

use controller::{
    Context, Controller, Flow, Index, ObjectKey, Query, Queue, Requeue, Result, StockController, Store, SyncContext,
    Watch,
};
use features::{Feature, Features};
use metrics::{Counters, Gauges, counters, gauges};
use model::{Parts, Pod, ResourceClaim, Uid};

use self::records::{ClaimDetails, PodClaims, Template, entries};
use crate::{gauge, object::key};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many ResourceClaims are created or freed at once
    #[arg(long, value_name = "N", default_value = "50")]
    pub concurrent_resourceclaim_syncs: NonZeroUsize,
}

static CREATES: LazyLock<Counters<2>> = LazyLock::new(|| {
    counters("resourceclaim_controller_creates_total", "Attempts to create a ResourceClaim", ["status", "admin_access"])
});
static CLAIMS: LazyLock<Gauges<3>> = LazyLock::new(|| {
    gauges("resourceclaim_controller_resource_claims", "ResourceClaims", ["allocated", "admin_access", "source"])
});

pub fn register_metrics() {
    let _ = (&*CREATES, &*CLAIMS);
}

struct ResourceClaims {
    pods: Store<Pod>,
    claims: Store<ResourceClaim>,
    templates: Store<Template>,
    /// Under their owner and each of their consumers.
    claims_by_pod: Index<Uid, ResourceClaim>,
    pods_by_claim: Index<ObjectKey, Pod>,
    pods_by_template: Index<ObjectKey, Pod>,
    /// Whether a generated claim holds up the foreground deletion of its pod.
    claims_block: bool,
}

type Cx = SyncContext<ResourceClaims>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Pod(ObjectKey),
    Claim(ObjectKey),
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        let (Self::Pod(object) | Self::Claim(object)) = self;
        controller::Key::flow(object)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(pod) => write!(f, "pod {pod}"),
            Self::Claim(claim) => write!(f, "claim {claim}"),
        }
    }
}

impl From<&Arc<Pod>> for Key {
    fn from(pod: &Arc<Pod>) -> Self {
        Self::Pod((&pod.meta).into())
    }
}

impl From<&Arc<ResourceClaim>> for Key {
    fn from(claim: &Arc<ResourceClaim>) -> Self {
        Self::Claim((&claim.meta).into())
    }
}

pub fn start(
    context: &Context,
    options: &Options,
    features: Features,
) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, options.concurrent_resourceclaim_syncs.get(), move |watches| {
        let pods = watches.add(Watch::new(Parts::of::<PodClaims>()).on_change(ResourceClaims::pod_changed));
        // Servers before 1.34 do not have these kinds.
        let claims = Watch::of(Query::of::<ResourceClaim>().optional(), Parts::of::<ClaimDetails>());
        let claims = watches.add(claims.on_change(ResourceClaims::claim_changed));
        let templates = Watch::of(Query::of::<Template>().optional(), Parts::NONE);
        ResourceClaims {
            templates: watches.add(templates.on_add(ResourceClaims::template_added)),
            claims_by_pod: claims.index(|claim: &ResourceClaim| {
                let consumers = claim.consumers.iter().map(|it| &it.uid);
                Vec::from_iter(consumers.chain(claim.owner().map(|it| &it.uid)).cloned())
            }),
            pods_by_claim: pods.index(|pod: &Pod| {
                Vec::from_iter(entries(pod).iter().filter_map(|it| Some(key(&pod.meta.namespace, it.claim.as_ref()?))))
            }),
            pods_by_template: pods.index(|pod: &Pod| {
                Vec::from_iter(
                    entries(pod).iter().filter_map(|it| Some(key(&pod.meta.namespace, it.template.as_ref()?))),
                )
            }),
            claims_block: !features.has(Feature::GeneratedClaimsDoNotBlock),
            pods,
            claims,
        }
    })
}

/// Whether the pod will never run again. One that is terminating on a node may still be using its devices.
fn is_done(pod: &Pod) -> bool {
    pod.finished || (pod.meta.deleting && pod.node_name.is_none())
}

fn label(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

fn labels(claim: &ResourceClaim) -> [&'static str; 3] {
    let details = ClaimDetails::of(claim);
    let source = match details {
        Some(ClaimDetails { is_for_extended_resources: true, .. }) => "extended_resource",
        Some(ClaimDetails { pod_claim_name: Some(_), .. }) => "resource_claim_template",
        _ => "",
    };
    [label(claim.is_allocated), label(details.is_some_and(|it| it.has_admin_access)), source]
}

impl ResourceClaims {
    fn pod_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some(pod) = new.or(old) else { return };
        if new.is_none() || is_done(pod) {
            self.claims_by_pod.get(&pod.meta.uid).iter().for_each(|claim| queue.add(claim));
        }
        if !entries(pod).is_empty() {
            if new.is_some() { queue.add(pod) } else { queue.forget(pod) }
        }
    }

    fn claim_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Option<&Arc<ResourceClaim>>,
        new: Option<&Arc<ResourceClaim>>,
    ) {
        for (claim, change) in new.map(|it| (it, 1)).into_iter().chain(old.map(|it| (it, -1))) {
            gauge::count(&CLAIMS, labels(claim), change);
        }
        let Some(claim) = new.or(old) else { return };
        if new.is_some() {
            queue.add(claim)
        } else {
            queue.forget(claim)
        }
        self.pods_by_claim.get(&ObjectKey::from(&claim.meta)).iter().for_each(|pod| queue.add(pod));
        claim.owner().into_iter().for_each(|owner| queue.add(Key::Pod(key(&claim.meta.namespace, &owner.name))));
    }

    fn template_added(&mut self, queue: &mut Queue<Key>, template: &Arc<Template>) {
        self.pods_by_template.get(&ObjectKey::from(&template.meta)).iter().for_each(|pod| queue.add(pod));
    }
}

impl Controller for ResourceClaims {
    type Key = Key;

    const NAME: &'static str = "resourceclaim";
    const QUEUE: &'static str = "resource_claim";
    const COMPONENT: &'static str = "resource_claim";
    // Generated names are random, so each of a pair would create a claim.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["resourceclaim-controller", "resource-claim-controller"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.pods.all().iter().filter(|pod| !entries(pod).is_empty()).for_each(|pod| queue.add(pod));
        self.claims.all().iter().for_each(|claim| queue.add(claim));
    }

    async fn sync(cx: &Cx, key: &Key) -> Result<Requeue> {
        match key {
            Key::Pod(key) => match cx.state(|state| state.pods.get(&key.namespace, &key.name)) {
                Some(pod) if pod.is_active() => pod::sync(cx, &pod).await,
                _ => Ok(Requeue::OnChange),
            },
            Key::Claim(key) => match cx.state(|state| state.claims.get(&key.namespace, &key.name)) {
                Some(claim) => claim::sync(cx, claim).await,
                None => Ok(Requeue::OnChange),
            },
        }
    }
}
