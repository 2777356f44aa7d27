//! Signs the kubeconfig in `cluster-info` with each bootstrap token, so that a joining node can trust it.
//!
//! The rules are those of `pkg/controller/bootstrap/bootstrapsigner.go`.

use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use model::Parts;
use serde_json::json;

use super::token::BootstrapToken;
use crate::{
    config_map::{self, ConfigMap},
    document::Document,
    time::until,
};

const NAMESPACE: &str = "kube-public";
const NAME: &str = "cluster-info";
const SIGNATURE_PREFIX: &str = "jws-kubeconfig-";

struct Signer {
    tokens: Store<BootstrapToken>,
    cluster_info: Store<ConfigMap>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, 1, |watches| {
        let tokens = BootstrapToken::watch::<Signer>().on_change(|state, queue, _, _| state.enqueue_all(queue));
        let cluster_info = Watch::of(ConfigMap::query(NAMESPACE, NAME), Parts::NONE).enqueuing_changes();
        Signer { tokens: watches.add(tokens), cluster_info: watches.add(cluster_info) }
    })
}

impl Controller for Signer {
    type Key = ObjectKey;

    const NAME: &'static str = "bootstrap-signer";
    const QUEUE: &'static str = "bootstrap_signer_queue";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        queue.add(ObjectKey { namespace: NAMESPACE.into(), name: NAME.into() });
    }

    async fn sync(cx: &SyncContext<Self>, _: &ObjectKey) -> Result<Requeue> {
        let Some(info) = cx.state(|state| state.cluster_info.get(NAMESPACE, NAME)) else {
            return Ok(Requeue::OnChange);
        };
        let Some(kubeconfig) = info.data.get("kubeconfig") else { return Ok(Requeue::OnChange) };
        let (mut tokens, now) = (cx.state(|state| state.tokens.all()), cx.now());
        tokens.retain(|token| token.expiry.is_none_or(|expiry| until(expiry, now).is_some()));

        let mut data = info.data.clone();
        data.retain(|key, _| !key.starts_with(SIGNATURE_PREFIX));
        let keys = tokens.iter().filter_map(|token| token.key.as_ref());
        data.extend(keys.map(|key| (format!("{SIGNATURE_PREFIX}{}", key.id), key.sign(kubeconfig))));
        if data != info.data {
            let Some(mut document) = Document::read(cx, &*info).await? else { return Ok(Requeue::SOON) };
            document["data"] = json!(data);
            cx.write(Write::update(&*info, document.encode(config_map::TYPE), "renew the signatures")).await?;
        }
        let next_expiry = tokens.iter().filter_map(|token| until(token.expiry?, now)).min();
        Ok(next_expiry.map_or(Requeue::OnChange, Requeue::After))
    }
}
