use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::TryStreamExt;
use kube::api::{ApiResource, DynamicObject, ResourceExt};
use kube_runtime::watcher::{Config, Event, watcher};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::RETRY;
use crate::{Api, lock};

type Objects = Mutex<BTreeMap<(String, String), Arc<Value>>>;

/// A copy of a collection that follows the server.
pub(super) struct Mirror {
    objects: Arc<Objects>,
    _task: AbortOnDropHandle<()>,
}

impl Mirror {
    /// Starts following every object of a kind, and signals `changed` after each change.
    pub(super) fn start<K: kube::Resource<DynamicType = ()>>(api: &Api, changed: &Arc<Notify>) -> Self {
        let objects = Arc::<Objects>::default();
        let api = kube::Api::all_with(api.kube(), &ApiResource::erase::<K>(&()));
        let (copy, changed) = (objects.clone(), changed.clone());
        let task = tokio::spawn(async move {
            // After an error a watcher would resume, from a version that an etcd restore may have taken back.
            loop {
                let _ = follow(api.clone(), &copy, &changed).await;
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

async fn follow(api: kube::Api<DynamicObject>, objects: &Objects, changed: &Notify) -> Result<()> {
    let key = |it: &DynamicObject| (it.namespace().unwrap_or_default(), it.name_any());
    let (mut events, mut listed) = (Box::pin(watcher(api, Config::default())), BTreeMap::new());
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => drop(listed.insert(key(&object), Arc::new(json!(object)))),
            Event::InitDone => *lock(objects) = std::mem::take(&mut listed),
            Event::Apply(object) => drop(lock(objects).insert(key(&object), Arc::new(json!(object)))),
            Event::Delete(object) => drop(lock(objects).remove(&key(&object))),
        }
        changed.notify_one();
    }
    Ok(())
}
