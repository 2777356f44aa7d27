//! Whole objects as JSON. The stock roles allow `update` but not `patch`, and an update must lose no unknown field.

use client::Reply;
use controller::{Controller, ObjectKey, ObjectRef, Path, Result, SyncContext, Write};
use model::{Encoded, Encoding, Kind, Meta, Name, Parts, Text};
use serde_json::{Value, json};

const PAGE_SIZE: usize = 500;

/// A record whose object can be updated.
pub(crate) trait Object: Kind {
    /// The `apiVersion` and `kind`.
    const TYPE: [&'static str; 2];

    fn resource_version(&self) -> &str;

    /// What the controllers read of it.
    fn parts() -> Parts {
        Parts::NONE
    }

    /// The object at this version, if it was kept to save a read.
    fn json(&self) -> Option<&[u8]> {
        None
    }

    fn reference(&self) -> ObjectRef {
        reference(Self::TYPE, self.meta())
    }
}

/// Edits all but the status, and returns the new record. It fails with a conflict unless `record` is the latest version.
pub(crate) async fn update<C: Controller, R: Object>(
    cx: &SyncContext<C>,
    record: &R,
    action: String,
    edit: impl FnOnce(&mut Value),
) -> Result<R> {
    let write = Write::update(record, edited(cx, record, edit).await?, action);
    Ok(cx.write_and_read(write, R::parts()).await?.record)
}

/// Like [`update`], but `edit` is given the status.
pub(crate) async fn update_status<C: Controller, R: Object>(
    cx: &SyncContext<C>,
    record: &R,
    action: String,
    edit: impl FnOnce(&mut Value),
) -> Result<R> {
    let write = Write::update_status(record, edited(cx, record, |it| edit(&mut it["status"])).await?, action);
    Ok(cx.write_and_read(write, R::parts()).await?.record)
}

async fn edited<C: Controller, R: Object>(
    cx: &SyncContext<C>,
    record: &R,
    edit: impl FnOnce(&mut Value),
) -> Result<Encoded> {
    let mut object: Value = match record.json().and_then(|json| serde_json::from_slice(json).ok()) {
        Some(kept) => kept,
        None if cx.is_shadow() => Value::Null,
        None => cx.get(&Path::of::<R>().object(record.meta())).json().await?,
    };
    edit(&mut object);
    // The decision rests on the record, however new the object that was read.
    object["metadata"]["resourceVersion"] = record.resource_version().into();
    object["metadata"]["uid"] = json!(record.meta().uid);
    remove(&mut object["metadata"], "managedFields");
    Ok(encoded(R::TYPE, object))
}

pub(crate) async fn set_finalizer<C: Controller, R: Object>(
    cx: &SyncContext<C>,
    record: &R,
    finalizer: &str,
    is_wanted: bool,
) -> Result<R> {
    let others = record.meta().finalizers.iter().map(Text::as_str).filter(|it| *it != finalizer);
    let finalizers: Value = others.chain(is_wanted.then_some(finalizer)).collect();
    let action = format!("{} the finalizer {finalizer}", if is_wanted { "add" } else { "remove" });
    update(cx, record, action, |it| it["metadata"]["finalizers"] = finalizers).await
}

/// Shows `visit` what the server has now, a page at a time. An unreadable object fails the list. A shadow is shown none.
pub(crate) async fn list_live<C: Controller, R: Kind>(
    cx: &SyncContext<C>,
    namespace: &str,
    parts: Parts,
    mut visit: impl FnMut(R),
) -> Result<()> {
    let (path, mut token) = (Path::of::<R>().namespace(namespace), String::new());
    if cx.is_shadow() {
        return Ok(());
    }
    loop {
        let mut page = cx.get(&path).query("limit", PAGE_SIZE).query("continue", &token).items(R::FORMAT).await?;
        while let Some(object) = page.next().await? {
            visit(Reply { encoding: page.encoding(), object }.record(parts)?.record);
        }
        token.clone_from(&page.list_meta().continue_token);
        if token.is_empty() {
            return Ok(());
        }
    }
}

/// A new object that `pod` controls, from a template with `metadata` and `spec`.
pub(crate) fn from_template(template: &Value, pod: &Meta) -> Value {
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": pod.name.as_str(), "uid": pod.uid,
        "controller": true, "blockOwnerDeletion": true,
    });
    let mut object = json!({"metadata": {"ownerReferences": [owner]}, "spec": template["spec"]});
    for field in ["labels", "annotations"] {
        if let Some(value) = template["metadata"].get(field) {
            object["metadata"][field] = value.clone();
        }
    }
    object
}

pub(crate) fn encoded([api_version, kind]: [&'static str; 2], mut object: Value) -> Encoded {
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    Encoded { api_version, kind, encoding: Encoding::Json, bytes: object.to_string().into_bytes() }
}

pub(crate) fn reference([api_version, kind]: [&str; 2], meta: &Meta) -> ObjectRef {
    let Meta { namespace, name, uid, .. } = meta.clone();
    ObjectRef { api_version: api_version.into(), kind: kind.into(), namespace, name, uid }
}

pub(crate) fn key(namespace: &Text, name: &str) -> ObjectKey {
    ObjectKey { namespace: namespace.clone(), name: Name::new(name) }
}

pub(crate) fn resource_version(object: &Value) -> Name {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// `None` removes it.
pub(crate) fn annotate(object: &mut Value, key: &str, value: Option<&str>) {
    let annotations = &mut object["metadata"]["annotations"];
    match value {
        Some(value) => annotations[key] = value.into(),
        None => remove(annotations, key),
    }
}

pub(crate) fn remove(map: &mut Value, key: &str) {
    if let Some(map) = map.as_object_mut() {
        map.remove(key);
    }
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
