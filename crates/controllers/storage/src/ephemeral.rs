//! Creates the claims of pods' generic ephemeral volumes, as `pkg/controller/volume/ephemeral` does.

use std::{
    num::NonZeroUsize,
    sync::{Arc, LazyLock},
};

use controller::{
    Context, Controller, Event, Index, ObjectKey, Path, Queue, Requeue, Result, Store, SyncContext, Watch, Write,
};
use metrics::{Counter, counter};
use model::{Parts, Pod, Text, storage::Claim};
use serde_json::Value;

use crate::object::{Object, encoded, from_template, items, key, reference};

static CREATES: LazyLock<Counter> =
    LazyLock::new(|| counter("ephemeral_volume_controller_create_total", "Attempts to create a pod's claim"));
static FAILURES: LazyLock<Counter> =
    LazyLock::new(|| counter("ephemeral_volume_controller_create_failures_total", "Failures to create a pod's claim"));

pub fn register_metrics() {
    let _ = (&*CREATES, &*FAILURES);
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct EphemeralOptions {
    /// How many pods have their claims created at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_ephemeralvolume_syncs: NonZeroUsize,
}

struct Ephemeral {
    pods: Store<Pod>,
    claims: Store<Claim>,
    pods_by_claim: Index<ObjectKey, Pod>,
}

impl EphemeralOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start(context, self.concurrent_ephemeralvolume_syncs.get(), |watches| {
            let pods =
                watches.add(Watch::new(Parts::VOLUMES).only(Pod::may_have_storage).on_change(Ephemeral::pod_changed));
            Ephemeral {
                claims: watches.add(Watch::new(Parts::NONE).on_change(Ephemeral::claim_changed)),
                pods_by_claim: pods.index(|pod: &Pod| Vec::from_iter(volumes(pod).map(|(_, claim)| claim))),
                pods,
            }
        })
    }
}

/// The name of each ephemeral volume, and its claim.
fn volumes(pod: &Pod) -> impl Iterator<Item = (&Text, ObjectKey)> {
    let ephemeral = pod.volumes.iter().filter(|volume| volume.is_ephemeral());
    ephemeral.filter_map(|it| Some((&it.name, key(&pod.meta.namespace, &it.claim_name(&pod.meta.name)?))))
}

impl Ephemeral {
    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some(pod) = new.or(old).filter(|pod| volumes(pod).next().is_some()) else { return };
        if new.is_some() { queue.add(&pod.meta) } else { queue.forget(&pod.meta) }
    }

    fn claim_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Claim>>, new: Option<&Arc<Claim>>) {
        if let Some(claim) = new.or(old).filter(|_| old.is_none() || new.is_none()) {
            self.pods_by_claim.get(&ObjectKey::from(&claim.meta)).iter().for_each(|pod| queue.add(&pod.meta));
        }
    }
}

impl Controller for Ephemeral {
    type Key = ObjectKey;

    const NAME: &'static str = "ephemeral-volume";
    const QUEUE: &'static str = "ephemeral_volume";
    const COMPONENT: &'static str = "ephemeral_volume";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.pods.all().iter().for_each(|pod| self.pod_changed(queue, None, Some(pod)));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let pod = cx.state(|state| state.pods.get(&key.namespace, &key.name));
        let Some(pod) = pod.filter(|pod| !pod.meta.deleting) else { return Ok(Requeue::OnChange) };
        let warn = |volume: &str, cause: String| {
            let message = format!("ephemeral volume {volume}: {cause}");
            cx.event(Event::warning(reference(["v1", "Pod"], &pod.meta), "FailedBinding", message));
        };
        let mut missing = Vec::new();
        for (volume, name) in volumes(&pod) {
            match cx.state(|state| state.claims.get(&name.namespace, &name.name)) {
                Some(claim) if claim.is_controlled_by(&pod.meta) => {}
                Some(_) => warn(volume, format!("PVC {name} was not created for pod {key} (pod is not owner)")),
                None => missing.push((volume, name.name)),
            }
        }
        if missing.is_empty() {
            return Ok(Requeue::OnChange);
        }
        // Templates are needed once, so they are read now and not kept for every pod.
        let live: Value = cx.get(&Path::of::<Pod>().object(&pod.meta)).json().await?;
        if live["metadata"]["uid"] != pod.meta.uid.to_string() || !live["metadata"]["deletionTimestamp"].is_null() {
            return Ok(Requeue::OnChange);
        }
        for (volume, name) in missing {
            let Some(source) = items(&live["spec"]["volumes"]).find(|it| it["name"] == volume.as_str()) else {
                continue;
            };
            let mut claim = from_template(&source["ephemeral"]["volumeClaimTemplate"], &pod.meta);
            claim["metadata"]["name"] = name.as_str().into();
            let write = Write::create::<Claim>(&pod.meta, encoded(Claim::TYPE, claim), format!("create claim {name}"));
            let outcome = cx.write(write).await;
            CREATES.inc();
            outcome.inspect_err(|error| {
                FAILURES.inc();
                warn(volume, format!("create PVC {name}: {}", error.message()));
            })?;
        }
        Ok(Requeue::OnChange)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        EphemeralOptions { concurrent_ephemeralvolume_syncs: NonZeroUsize::MIN }.start(context)
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_gets_its_own_claim_and_never_a_namesake() {
        let rig = Rig::new();
        let theirs = rig.add(CLAIMS, claim("p-scratch", 1));
        let pod = rig.add(PODS, ephemeral_pod("p"));
        rig.run(start);
        settle().await;
        assert_eq!(rig.get(CLAIMS, "p-scratch"), theirs);
        assert_eq!(rig.reasons("p"), ["FailedBinding"]);

        rig.delete(CLAIMS, "p-scratch");
        settle().await;
        let ours = rig.get(CLAIMS, "p-scratch");
        assert_eq!(ours["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
        assert_eq!((&ours["metadata"]["labels"], &ours["spec"]), (&json!({"use": "scratch"}), &json!({"novel": 1})));

        rig.delete(PODS, "p");
        rig.delete(CLAIMS, "p-scratch");
        settle().await;
        assert!(rig.cluster.list(CLAIMS).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_shadow_agrees() {
        let rig = Rig::new();
        rig.run_with_shadow(start).await;
        rig.add(PODS, ephemeral_pod("p"));
        assert_shadow_agrees(Ephemeral::NAME).await;
    }
}
