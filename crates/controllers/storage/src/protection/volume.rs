//! Keeps a volume while it is bound, as `pkg/controller/volume/pvprotection` does.

use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch};
use model::storage::PersistentVolume;

use super::has_work;
use crate::{
    details::{self, Phase},
    object::{Object, set_finalizer},
};

const FINALIZER: &str = "kubernetes.io/pv-protection";
const WORKERS: usize = 5;

struct VolumeProtection {
    volumes: Store<PersistentVolume>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| VolumeProtection {
        volumes: watches.add(Watch::primary(PersistentVolume::parts())),
    })
}

impl Controller for VolumeProtection {
    type Key = ObjectKey;

    const NAME: &'static str = "pv-protection";
    const QUEUE: &'static str = "pvprotection";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.volumes.all().iter().filter(|it| has_work(&it.meta, FINALIZER)).for_each(|it| queue.add(&it.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        if let Some(volume) = cx.state(|state| state.volumes.get("", &key.name))
            && has_work(&volume.meta, FINALIZER)
            && (!volume.meta.deleting || details::phase(&volume).is_some_and(|phase| phase != Phase::Bound))
        {
            set_finalizer(cx, &*volume, FINALIZER, !volume.meta.deleting).await?;
        }
        Ok(Requeue::OnChange)
    }
}
