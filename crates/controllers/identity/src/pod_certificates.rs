//! Deletes PodCertificateRequests once their kubelets have had time to collect them.
//!
//! The rules are those of `pkg/controller/certificates/cleaner/pcrcleaner.go`.

use controller::{AnyVersion, Context, Controller, ObjectKey, Queue, Requeue, Result, SyncContext, Watch, Write};
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Metadata, Parts, Record, Resource};

use crate::{WORKERS, time::until};

/// In seconds.
const LIFETIME: i64 = 15 * 60;

#[derive(Debug, PartialEq)]
struct Request {
    meta: Meta,
    created: i64,
}

impl Record for Request {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        Ok(Decoded { record: Self { meta, created: Metadata::of_object(encoding, bytes)?.created }, resource_version })
    }
}

impl Kind for Request {
    const RESOURCE: Resource =
        Resource { group: "certificates.k8s.io", version: "v1", plural: "podcertificaterequests" };
}

struct Cleaner {
    requests: AnyVersion<Request>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| Cleaner {
        requests: watches.add_any_version(Watch::primary(Parts::NONE)),
    })
}

impl Controller for Cleaner {
    type Key = ObjectKey;

    const NAME: &'static str = "podcertificaterequest-cleaner";
    const QUEUE: &'static str = "podcertificaterequest_cleaner";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.requests.served().iter().flat_map(|it| it.store.all()).for_each(|request| queue.add(&request.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(served) = cx.state(|state| state.requests.served()) else { return Ok(Requeue::OnChange) };
        let request = served.store.get(&key.namespace, &key.name).filter(|it| !it.meta.deleting);
        let Some(request) = request else { return Ok(Requeue::OnChange) };
        if let Some(wait) = until(request.created.saturating_add(LIFETIME), cx.now()) {
            return Ok(Requeue::After(wait));
        }
        cx.write(Write::delete(&*request, "delete the old request").in_version(&served.version)).await?;
        Ok(Requeue::OnChange)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use simulator::Cluster;

    use super::*;
    use crate::fixtures::*;

    const REQUESTS: &str = "/apis/certificates.k8s.io/v1beta1/namespaces/team/podcertificaterequests";

    fn with_request() -> Cluster {
        let cluster = cluster();
        cluster.add_to_discovery(
            "certificates.k8s.io/v1beta1",
            "podcertificaterequests",
            "PodCertificateRequest",
            true,
        );
        cluster.create(REQUESTS, named("a")).unwrap();
        cluster
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_lasts_a_quarter_of_an_hour_and_a_shadow_agrees() {
        let cluster = with_request();
        shadow_and_live(&cluster).iter().for_each(|context| drop(tokio::spawn(start(context))));
        seconds(300).await;
        cluster.create(REQUESTS, named("b")).unwrap();
        for (wait, left) in [(595, "a b"), (10, "b"), (300, "")] {
            seconds(wait).await;
            assert_eq!(names(&cluster, REQUESTS).join(" "), left);
        }
        assert_shadow_agreed("podcertificaterequest-cleaner", 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_namesake_gets_its_own_time_whatever_befalls_the_leaders() {
        for seed in 0..5 {
            let cluster = with_request();
            let leader = tokio::spawn(start(&lagging(&cluster)));
            seconds(899).await;
            cluster.delete(&format!("{REQUESTS}/a"), json!({})).unwrap();
            cluster.create(REQUESTS, named("a")).unwrap();
            seconds(400).await;
            leader.abort();
            let leader = tokio::spawn(start(&faulty(&cluster, seed)));
            for (wait, left) in [(495, 1), (120, 0)] {
                seconds(wait).await;
                assert_eq!(cluster.list(REQUESTS).len(), left, "seed {seed}");
            }
            leader.abort();
        }
    }
}
