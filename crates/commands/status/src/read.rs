//! Requests that end soon, however the server behaves.

use std::{collections::BTreeMap, time::Duration};

use client::{Client, Path};
use model::{DecodeError, Encoding, Format};
use serde::Deserialize;
use serde_json::Value;

use crate::KUBE_SYSTEM;

/// For one reply, with its retries.
const TIMEOUT: Duration = Duration::from_secs(10);
const PAGE: usize = 1000;
pub(crate) const AT_ONCE: usize = 16;

/// Something that was read, or why it was not.
pub(crate) type Seen<T> = Result<T, String>;

pub(crate) async fn in_time<T>(request: impl Future<Output = T>) -> Seen<T> {
    tokio::time::timeout(TIMEOUT, request).await.map_err(|_| format!("no answer in {TIMEOUT:?}"))
}

pub(crate) async fn seen<T>(request: impl Future<Output = client::Result<T>>) -> Seen<T> {
    in_time(request).await?.map_err(|error| error.message().to_owned())
}

/// Keeps no object, so a collection of any size takes the same memory.
pub(crate) async fn list(
    client: &Client,
    path: &Path,
    format: Format,
    mut take: impl FnMut(Encoding, &[u8]) -> Result<(), DecodeError>,
) -> Seen<()> {
    let mut token = String::new();
    loop {
        let page = client.get(path).query("limit", PAGE).query("continue", &token).items(format);
        let mut items = match in_time(page).await? {
            Ok(items) => items,
            // An expired list goes on from a newer state.
            Err(error) => {
                token = error.continue_token().filter(|offered| *offered != token).ok_or(error.message())?.into();
                continue;
            }
        };
        while let Some(object) = seen(items.next()).await? {
            take(items.encoding(), &object).map_err(|error| format!("an object cannot be read: {error}"))?;
        }
        token.clone_from(&items.list_meta().continue_token);
        if token.is_empty() {
            return Ok(());
        }
    }
}

/// `None` if the object does not exist.
pub(crate) async fn get(client: &Client, path: &Path) -> Seen<Option<Value>> {
    match in_time(client.get(path).json()).await? {
        Ok(object) => Ok(Some(object)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error.message().to_owned()),
    }
}

/// The data of a ConfigMap in kube-system, which is empty if there is none.
pub(crate) async fn config_map(client: &Client, name: &str) -> Seen<BTreeMap<String, String>> {
    let object = get(client, &Path::new("", "v1", "configmaps").namespace(KUBE_SYSTEM).name(name)).await?;
    Ok(object.and_then(|object| BTreeMap::deserialize(&object["data"]).ok()).unwrap_or_default())
}

pub(crate) fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub(crate) fn items(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}
