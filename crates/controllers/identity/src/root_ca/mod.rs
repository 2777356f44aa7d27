//! Keeps `kube-root-ca.crt` in every namespace.
//!
//! The rules are those of `pkg/controller/certificates/rootcacertpublisher/publisher.go`.

mod bundle;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use client::Client;
use controller::{
    Context, Controller, ObjectKey, Query, Queue, Requeue, Result, StockController, Store, SyncContext, Watch, Write,
};
use model::{Meta, Namespace, Parts, StringMap, json_record, nullable};
use serde::Deserialize;
use serde_json::json;

pub use self::bundle::Options;
use crate::{
    WORKERS, config_map,
    document::Document,
    namespaces,
    sync_metrics::SyncMetrics,
    wire::{Details, Digest, digest},
};

const NAME: &str = "kube-root-ca.crt";
const KEY: &str = "ca.crt";
const DESCRIPTION_ANNOTATION: &str = "kubernetes.io/description";
const DESCRIPTION: &str = "Contains a CA bundle that can be used to verify the kube-apiserver when using internal \
    endpoints such as the internal service IP or kubernetes.default.svc. No other usage is guaranteed across \
    distributions of Kubernetes clusters.";

static METRICS: LazyLock<SyncMetrics> = LazyLock::new(|| {
    SyncMetrics::new("root_ca_cert_publisher_sync_total", "root_ca_cert_publisher_sync_duration_seconds")
});

pub fn register_metrics() {
    LazyLock::force(&METRICS);
}

/// What is kept of a `kube-root-ca.crt`.
#[derive(Debug, PartialEq)]
struct Published {
    meta: Meta,
    /// Of the bundle, if the ConfigMap has a description and no other data.
    digest: Option<Digest>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Details,
    #[serde(deserialize_with = "nullable")]
    data: StringMap,
}

json_record!(Published, "", "configmaps");

impl Published {
    fn new(meta: Meta, Wire { metadata, data }: Wire) -> Self {
        let is_described = metadata.annotations.get(DESCRIPTION_ANNOTATION).is_some_and(|text| !text.is_empty());
        let bundle = data.get(KEY).filter(|_| is_described && data.len() == 1);
        Self { meta, digest: bundle.map(|bundle| digest(bundle.as_bytes())) }
    }
}

struct Publisher {
    namespaces: Store<Namespace>,
    published: Store<Published>,
    bundle: Option<(String, Digest)>,
    /// The publisher's stock role may not read ConfigMaps.
    process_client: Client,
}

pub fn start(
    context: &Context,
    options: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let bundle = options.bundle(context.process_client())?.map(|pem| (pem.clone(), digest(pem.as_bytes())));
    if bundle.is_none() {
        tracing::warn!("neither --root-ca-file nor the kubeconfig names a CA, so each new {NAME} will be empty");
    }
    let process_client = context.process_client().clone();
    Ok(controller::start(context, WORKERS, move |watches| {
        let namespaces = Watch::<Publisher, Namespace>::new(Parts::NONE).on_change(|_, queue, old, new| {
            new.or(old).into_iter().for_each(|namespace| queue.add(namespaces::key(namespace, NAME)));
        });
        let published = Watch::of(Query::of::<Published>().fields(&format!("metadata.name={NAME}")), Parts::NONE);
        let (namespaces, published) = (watches.add(namespaces), watches.add(published.enqueuing_changes()));
        Publisher { namespaces, published, bundle, process_client }
    }))
}

impl Controller for Publisher {
    type Key = ObjectKey;

    const NAME: &'static str = "root-ca-certificate-publisher";
    const QUEUE: &'static str = "root_ca_cert_publisher";
    /// Two publishers with different bundles would overwrite each other without end.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["root-ca-certificate-publisher-controller", "root-ca-cert-publisher"],
        on_by_default: true,
        event_source: "root-ca-cert-publisher",
    });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.namespaces.all().iter().for_each(|namespace| queue.add(namespaces::key(namespace, NAME)));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        METRICS.measure(publish(cx, key)).await
    }
}

async fn publish(cx: &SyncContext<Publisher>, key: &ObjectKey) -> Result<Requeue> {
    if !cx.state(|state| namespaces::is_active(&state.namespaces, &key.namespace)) {
        return Ok(Requeue::OnChange);
    }
    let Some(published) = cx.state(|state| state.published.get(&key.namespace, NAME)) else {
        let object = cx.state(|state| state.fill(Document(json!({"metadata": {"name": NAME}}))));
        return namespaces::create::<_, Published>(cx, key, object, "create the ConfigMap").await;
    };
    // Without a bundle of our own, whatever is there is better than nothing.
    if cx.state(|state| state.bundle.as_ref().is_none_or(|(_, digest)| published.digest == Some(*digest))) {
        return Ok(Requeue::OnChange);
    }
    let client = cx.state(|state| state.process_client.clone());
    let Some(document) = Document::read_with(cx, &*published, |path| client.get(path)).await? else {
        return Ok(Requeue::SOON);
    };
    cx.write(Write::update(&*published, cx.state(|state| state.fill(document)), "restore the CA bundle")).await?;
    Ok(Requeue::OnChange)
}

impl Publisher {
    fn fill(&self, mut document: Document) -> model::Encoded {
        document["data"] = json!({KEY: self.bundle.as_ref().map_or("", |(pem, _)| pem)});
        document["metadata"]["annotations"][DESCRIPTION_ANNOTATION] = DESCRIPTION.into();
        document.encode(config_map::TYPE)
    }
}
