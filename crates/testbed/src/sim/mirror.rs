use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use http::Method;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{RETRY, attempt};
use crate::objects::{items, name, namespace, text};
use crate::{Api, lock};

type Objects = Mutex<BTreeMap<(String, String), Arc<Value>>>;

/// A copy of a collection that follows the server.
pub(super) struct Mirror {
    objects: Arc<Objects>,
    _task: AbortOnDropHandle<()>,
}

impl Mirror {
    /// Starts following `collection`, and signals `changed` after each change.
    pub(super) fn start(api: &Api, collection: &'static str, changed: &Arc<Notify>) -> Self {
        let objects = Arc::<Objects>::default();
        let (api, copy, changed) = (api.clone(), objects.clone(), changed.clone());
        let task = tokio::spawn(async move {
            loop {
                let _ = follow(&api, collection, &copy, &changed).await;
                tokio::time::sleep(RETRY).await;
            }
        });
        Self { objects, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<Value>> {
        lock(&self.objects).get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Value>> {
        lock(&self.objects).values().cloned().collect()
    }
}

async fn follow(api: &Api, collection: &str, objects: &Objects, changed: &Notify) -> Result<()> {
    let key = |object: &Value| (namespace(object).to_owned(), name(object).to_owned());
    let list = attempt(api, Method::GET, collection, None).await?;
    *lock(objects) = items(&list["items"]).iter().map(|object| (key(object), Arc::new(object.clone()))).collect();
    changed.notify_one();

    let version = text(&list["metadata"]["resourceVersion"]);
    let mut watch = api.watch(collection, version).await?;
    while let Some(mut event) = watch.next().await? {
        let object = event["object"].take();
        match text(&event["type"]) {
            "ADDED" | "MODIFIED" => lock(objects).insert(key(&object), Arc::new(object)),
            "DELETED" => lock(objects).remove(&key(&object)),
            _ => bail!("the watch failed: {object}"),
        };
        changed.notify_one();
    }
    Ok(())
}
