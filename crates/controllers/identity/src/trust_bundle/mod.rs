//! Publishes the API server's CA as the one ClusterTrustBundle of its signer.
//!
//! The rules are those of `pkg/controller/certificates/clustertrustbundlepublisher/publisher.go`.

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use controller::{
    AnyVersion, Context, Controller, ObjectKey, Query, Queue, Requeue, Result, StockController, SyncContext, Watch,
    Write,
};
use model::{Encoded, Encoding, Meta, Name, Parts, json_record};
use serde_json::{Value, json};

use crate::{root_ca::Options, sync_metrics::SyncMetrics, wire::digest};

const SIGNER: &str = "kubernetes.io/kube-apiserver-serving";

static METRICS: LazyLock<SyncMetrics> = LazyLock::new(|| {
    SyncMetrics::new("clustertrustbundle_publisher_sync_total", "clustertrustbundle_publisher_sync_duration_seconds")
});

pub fn register_metrics() {
    LazyLock::force(&METRICS);
}

/// It is kept whole, since the stock role may update a bundle but not read one.
#[derive(Debug, PartialEq)]
struct Bundle {
    meta: Meta,
    object: Value,
}

json_record!(Bundle, "certificates.k8s.io", "clustertrustbundles");

impl Bundle {
    fn new(meta: Meta, object: Value) -> Self {
        Self { meta, object }
    }
}

struct Publisher {
    bundles: AnyVersion<Bundle>,
    /// The name and the certificates of the bundle that should exist.
    wanted: Option<(Name, String)>,
}

pub fn start(
    context: &Context,
    options: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let wanted = options.bundle(context.process_client())?.map(|pem| (name_of(&pem), pem));
    if wanted.is_none() {
        tracing::warn!("neither --root-ca-file nor the kubeconfig names a CA, so no ClusterTrustBundle is published");
    }
    Ok(controller::start(context, 1, move |watches| {
        let query = Query::of::<Bundle>().fields(&format!("spec.signerName={SIGNER}"));
        let bundles = Watch::<Publisher, Bundle>::of(query, Parts::NONE);
        let bundles = watches.add_any_version(bundles.on_change(|state, queue, _, _| state.enqueue_all(queue)));
        Publisher { bundles, wanted }
    }))
}

fn name_of(pem: &str) -> Name {
    let hash: String = digest(pem.as_bytes()).iter().take(12).map(|byte| format!("{byte:02x}")).collect();
    format!("{}:{hash}", SIGNER.replace('/', ":")).into()
}

impl Controller for Publisher {
    type Key = ObjectKey;

    const NAME: &'static str = "clustertrustbundle-publisher";
    const QUEUE: &'static str = "ca_cert_publisher_cluster_trust_bundles";
    /// Two publishers with different CAs would delete each other's bundle without end.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["kube-apiserver-serving-clustertrustbundle-publisher-controller"],
        on_by_default: true,
        event_source: "kube-apiserver-serving-clustertrustbundle-publisher",
    });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        queue.add(ObjectKey { namespace: "".into(), name: SIGNER.into() });
    }

    async fn sync(cx: &SyncContext<Self>, _: &ObjectKey) -> Result<Requeue> {
        METRICS.measure(publish(cx)).await
    }
}

/// The old bundles go only once the new one is there, so that pods always have one.
async fn publish(cx: &SyncContext<Publisher>) -> Result<Requeue> {
    let Some((served, (name, pem))) = cx.state(|state| state.bundles.served().zip(state.wanted.clone())) else {
        return Ok(Requeue::OnChange);
    };
    let filled = |mut object: Value| {
        let (api_version, kind) = ("certificates.k8s.io/v1", "ClusterTrustBundle");
        (object["apiVersion"], object["kind"]) =
            (format!("certificates.k8s.io/{}", served.version).into(), kind.into());
        object["spec"]["trustBundle"] = pem.as_str().into();
        Encoded { api_version, kind, encoding: Encoding::Json, bytes: object.to_string().into_bytes() }
    };
    let write = match served.store.get("", &name) {
        Some(bundle) if bundle.object["spec"]["trustBundle"] == pem => None,
        Some(bundle) => Some(Write::update(&*bundle, filled(bundle.object.clone()), "restore the ClusterTrustBundle")),
        None => {
            let object = filled(json!({"metadata": {"name": name}, "spec": {"signerName": SIGNER}}));
            let meta = Meta { name: name.clone(), ..Meta::default() };
            Some(Write::create::<Bundle>(&meta, object, "publish the CA as a ClusterTrustBundle"))
        }
    };
    if let Some(write) = write {
        cx.write(write.in_version(&served.version)).await?;
    }
    let mut outcome = Ok(Requeue::OnChange);
    for old in served.store.all().iter().filter(|it| it.meta.name != name && !it.meta.deleting) {
        let deleted = cx.write(Write::delete(&**old, "delete the bundle of an earlier CA").in_version(&served.version));
        outcome = deleted.await.and(outcome);
    }
    outcome
}
