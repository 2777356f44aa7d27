//! Whether a pod uses a Secret. The references are those of `VisitPodSecretNames` in `pkg/api/v1/pod/util.go`.

use client::Client;
use controller::{Path, Result};
use model::{Format, Meta, Pod};
use serde::Deserialize;
use serde_json::Value;

const PAGE_SIZE: usize = 500;

const IN_VOLUMES: [&str; 10] = [
    "/azureFile/secretName",
    "/cephfs/secretRef/name",
    "/cinder/secretRef/name",
    "/csi/nodePublishSecretRef/name",
    "/flexVolume/secretRef/name",
    "/iscsi/secretRef/name",
    "/rbd/secretRef/name",
    "/scaleIO/secretRef/name",
    "/secret/secretName",
    "/storageos/secretRef/name",
];

#[derive(Deserialize)]
struct Wire {
    spec: Value,
}

/// Asks the server. Few clusters have a token that needs this, so no pod is kept in memory for it.
pub(super) async fn any_uses(client: &Client, secret: &Meta) -> Result<bool> {
    let (pods, mut next_page) = (Path::of::<Pod>().namespace(&secret.namespace), String::new());
    loop {
        let mut items =
            client.get(&pods).query("limit", PAGE_SIZE).query("continue", &next_page).items(Format::Json).await?;
        while let Some(pod) = items.next().await? {
            // One that cannot be read may use it.
            if serde_json::from_slice(&pod).ok().is_none_or(|pod: Wire| uses(&pod.spec, &secret.name)) {
                return Ok(true);
            }
        }
        next_page.clone_from(&items.list_meta().continue_token);
        if next_page.is_empty() {
            return Ok(false);
        }
    }
}

fn uses(spec: &Value, secret: &str) -> bool {
    let any_names =
        |list: &Value, field: &str| each(list).any(|item| item.pointer(field).is_some_and(|it| it == secret));
    let mut containers = ["initContainers", "containers", "ephemeralContainers"].iter().flat_map(|it| each(&spec[it]));
    any_names(&spec["imagePullSecrets"], "/name")
        || containers.any(|container| {
            any_names(&container["envFrom"], "/secretRef/name")
                || any_names(&container["env"], "/valueFrom/secretKeyRef/name")
        })
        || IN_VOLUMES.iter().any(|field| any_names(&spec["volumes"], field))
        || each(&spec["volumes"]).any(|volume| any_names(&volume["projected"]["sources"], "/secret/name"))
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
