//! Keeps the [`Ledger`] in a ConfigMap.

use anyhow::Context;
use client::Client;
use controller::{ErrorKind, Path};
use k8s_openapi::api::core::v1::ConfigMap;

use super::{Cx, collector};
use crate::ledger::{Ledger, ORPHAN_RECORD as NAME, Unrecordable};

const NAMESPACE: &str = "kube-system";
/// Of kube-controller-manager's accounts, the only one whose stock role may create a ConfigMap.
const STOCK_WRITER: &str = "root-ca-cert-publisher";

fn config_maps() -> Path {
    Path::new("", "v1", "configmaps").namespace(NAMESPACE)
}

async fn save(client: &Client, object: &ConfigMap) -> client::Result<()> {
    match object.metadata.resource_version {
        Some(_) => client.update(&config_maps().name(NAME), object).discard().await,
        None => client.create(&config_maps(), object).discard().await,
    }
}

/// Changes the stored ledger, unless someone else does so meanwhile, and gives the collector what is now stored.
pub(super) async fn edit(cx: &Cx, change: impl FnOnce(&Ledger) -> Result<Ledger, Unrecordable>) -> anyhow::Result<()> {
    let (client, path) = (cx.state(|state| state.ledger_client.clone()), config_maps().name(NAME));
    let edit = async {
        let mut object = match client.get(&path).json::<ConfigMap>().await {
            Err(error) if error.is_not_found() => ConfigMap::default(),
            read => read?,
        };
        let stored = Ledger::from_data(&object.data.take().unwrap_or_default());
        let changed = change(&stored)?;
        if changed != stored {
            object.metadata.name = Some(NAME.to_owned());
            object.data = Some(changed.to_data());
            match save(&client, &object).await {
                Err(error) if error.kind() == ErrorKind::Forbidden && cx.state(|state| state.is_in_stock_place) => {
                    save(&client.as_service_account(STOCK_WRITER).await?, &object).await?;
                }
                saved => saved?,
            }
        }
        anyhow::Ok(changed)
    };
    let stored = edit.await.with_context(|| format!("ConfigMap {NAMESPACE}/{NAME}"));
    cx.state(|state| {
        state.is_ledger_stale = stored.as_ref().inspect_err(|it| state.reporter.ledger_failed(it)).is_err()
    });
    stored.map(|ledger| collector(cx, |it| it.set_ledger(ledger)))
}
