//! Deletes requests that have served their purpose, or have long waited for a decision.
//!
//! The rules are those of `pkg/controller/certificates/cleaner/cleaner.go`.

use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use features::{Feature, Features};
use model::Parts;

use super::record::{APPROVED, Condition, Csr, DENIED, FAILED};
use crate::{
    WORKERS,
    time::{DAY, HOUR, parse_time, until},
};

struct Cleaner {
    requests: Store<Csr>,
    features: Features,
}

pub fn start(context: &Context, features: Features) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, move |watches| Cleaner {
        requests: watches.add(Watch::primary(Parts::NONE)),
        features,
    })
}

impl Controller for Cleaner {
    type Key = ObjectKey;

    const NAME: &'static str = "certificatesigningrequest-cleaner";
    const QUEUE: &'static str = "certificate_cleaner";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.requests.all().iter().for_each(|request| queue.add(&request.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let csr = cx.state(|state| state.requests.get("", &key.name)).filter(|csr| !csr.meta.deleting);
        let features = cx.state(|state| state.features);
        let Some((due, csr)) = csr.and_then(|csr| Some((due(&csr, features)?, csr))) else {
            return Ok(Requeue::OnChange);
        };
        if let Some(wait) = until(due, cx.now()) {
            return Ok(Requeue::After(wait));
        }
        cx.write(Write::delete(&*csr, "delete the old request").at_version(&csr.resource_version)).await?;
        Ok(Requeue::OnChange)
    }
}

fn due(csr: &Csr, features: Features) -> Option<i64> {
    if csr.conditions.is_empty() {
        return Some(csr.created? + DAY);
    }
    let end = |condition: &Condition| {
        let lifetime = match condition.kind.as_str() {
            DENIED | FAILED => HOUR,
            APPROVED if csr.is_issued => HOUR,
            APPROVED if features.has(Feature::UnissuedRequestsCleaned) => DAY,
            _ => return None,
        };
        Some(parse_time(condition.last_update_time.as_deref()?)? + lifetime)
    };
    csr.conditions.iter().filter_map(end).chain(csr.approval().and(csr.expiry)).min()
}
