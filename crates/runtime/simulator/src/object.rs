//! How objects and their history are held.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use tokio::time::Instant;

use crate::{request::Request, storage::Key};

/// A tree is quick to inspect. Text takes a twentieth of the memory, and is ready to be sent.
#[derive(Clone)]
pub(crate) enum Object {
    Tree(Arc<Value>),
    Text(Bytes),
}

/// One write.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) key: Arc<Key>,
    pub(crate) old: Option<Object>,
    pub(crate) new: Option<Object>,
    pub(crate) at: Instant,
}

/// One write, with the object on both sides of it.
#[derive(Clone, Debug)]
pub struct Change {
    /// `pods`, or `replicasets.apps`.
    pub resource: String,
    pub old: Option<Arc<Value>>,
    pub new: Option<Arc<Value>>,
    pub at: Instant,
}

/// One write, in a form that costs nothing to give.
pub struct Written {
    /// `pods`, or `replicasets.apps`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// The JSON of the object as it is, or last was.
    pub object: Bytes,
    pub is_new: bool,
    pub is_gone: bool,
}

impl Object {
    pub(crate) fn value(&self) -> Value {
        match self {
            Self::Tree(tree) => Value::clone(tree),
            Self::Text(text) => serde_json::from_slice(text).unwrap_or_default(),
        }
    }

    pub(crate) fn text(&self) -> Bytes {
        match self {
            Self::Tree(tree) => tree.to_string().into(),
            Self::Text(text) => text.clone(),
        }
    }

    fn tree(&self) -> Arc<Value> {
        if let Self::Tree(tree) = self { tree.clone() } else { self.value().into() }
    }

    /// Whether a list or a watch includes the object that is at `key`.
    pub(crate) fn is_selected(&self, (resource, namespace, _): &Key, request: &Request) -> bool {
        *resource == request.resource
            && (request.namespace.is_empty() || *namespace == request.namespace)
            && (!request.has_selector() || request.selects(&self.tree()))
    }
}

/// Sets an object's resource version, without the cost of a tree.
pub(crate) fn with_version(json: &[u8], version: usize) -> Option<Bytes> {
    let version = to_raw_value(&version.to_string()).ok()?;
    let mut object: BTreeMap<&str, &RawValue> = serde_json::from_slice(json).ok()?;
    let mut metadata: BTreeMap<&str, &RawValue> = serde_json::from_str(object.get("metadata")?.get()).ok()?;
    metadata.insert("resourceVersion", &version);
    let metadata = to_raw_value(&metadata).ok()?;
    object.insert("metadata", &metadata);
    Some(serde_json::to_vec(&object).ok()?.into_boxed_slice().into())
}

impl Entry {
    pub(crate) fn change(&self) -> Change {
        let [old, new] = [&self.old, &self.new].map(|object| object.as_ref().map(Object::tree));
        Change { resource: self.key.0.clone(), old, new, at: self.at }
    }

    pub(crate) fn written(&self) -> Written {
        let ((resource, namespace, name), Self { old, new, .. }) = (Key::clone(&self.key), self);
        let object = new.as_ref().or(old.as_ref()).map(Object::text).unwrap_or_default();
        Written { resource, namespace, name, object, is_new: old.is_none(), is_gone: new.is_none() }
    }
}
