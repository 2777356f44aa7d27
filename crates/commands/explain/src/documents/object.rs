//! One object as compact JSON, with what identifies it.

use anyhow::Result;
use model::Name;
use serde_json::Value;

use super::compact::{Cursor, Stop};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Detail {
    #[default]
    Whole,
    /// Without the large or ever-varying fields that no answer reads. Templates stay whole, since controllers compare them.
    Pruned,
}

/// A time as the API server writes it, so that later ones compare greater.
pub(crate) type WrittenTime = [u8; "2006-01-02T15:04:05Z".len()];

/// The conditions of a pod that matter only while they do not hold.
const READ_IF_FALSE: [&str; 4] = [
    r#""type":"PodScheduled""#,
    r#""type":"PodReadyToStartContainers""#,
    r#""type":"Initialized""#,
    r#""type":"ContainersReady""#,
];

#[derive(Clone, Default)]
pub(crate) struct Object {
    /// As the API server would read it: without null fields, and with quantities as text. An item of a list may lack
    /// its `apiVersion` and `kind` here.
    pub(crate) json: Vec<u8>,
    pub(crate) api_version: Name,
    pub(crate) kind: Name,
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    pub(crate) uid: Name,
    /// The latest time at which it is known to have existed.
    pub(crate) newest: Option<WrittenTime>,
    pub(super) detail: Detail,
    pub(super) has_items: bool,
}

/// kubectl writes a list's `kind` after its `items`, so it may not be known yet.
pub(super) fn may_be_list(kind: &str) -> bool {
    kind.is_empty() || kind.ends_with("List")
}

impl Object {
    /// `kind` counts unless the text has its own.
    pub(crate) fn of_json(text: &[u8], detail: Detail, kind: &str) -> Result<Self> {
        let mut object = Self { detail, kind: kind.into(), ..Self::default() };
        Cursor::new(text).object(&mut object).map_err(Stop::into_error)?;
        Ok(object)
    }

    /// Empties it for the next item of a list, and keeps its buffer.
    pub(super) fn reset(&mut self, list: &Self) {
        self.json.clear();
        *self = Self { json: std::mem::take(&mut self.json), detail: list.detail, ..Self::default() };
        self.inherit_kind(list);
    }

    /// The items of a list straight from the API server leave their kind to the list.
    pub(super) fn inherit_kind(&mut self, list: &Self) {
        if let Some(kind) = list.item_kind().filter(|_| self.kind.is_empty() || self.api_version.is_empty()) {
            (self.api_version, self.kind) = (list.api_version.clone(), kind.into());
        }
    }

    pub(super) fn item_kind(&self) -> Option<&str> {
        self.kind.strip_suffix("List").filter(|kind| !kind.is_empty())
    }

    /// Gives it what a dump that was written by hand may lack. `namespace` is empty for a kind that has none.
    pub(crate) fn complete(&mut self, namespace: &str) -> Result<()> {
        let lacks_namespace = self.namespace.is_empty() && !namespace.is_empty();
        if self.uid.is_empty() || lacks_namespace {
            let mut object = self.to_value()?;
            if lacks_namespace {
                (self.namespace, object["metadata"]["namespace"]) = (namespace.into(), namespace.into());
            }
            if self.uid.is_empty() {
                self.uid = format!("{}/{}/{}", self.kind, self.namespace, self.name).into();
                object["metadata"]["uid"] = self.uid.as_str().into();
            }
            self.json = serde_json::to_vec(&object)?;
        }
        Ok(())
    }

    pub(super) fn to_value(&self) -> Result<Value> {
        let mut object: Value = serde_json::from_slice(&self.json)?;
        object["apiVersion"] = self.api_version.as_str().into();
        object["kind"] = self.kind.as_str().into();
        Ok(object)
    }

    /// `parent` is the key of the mapping that has the field, or of the sequence which that is in.
    pub(super) fn leaves_out(&self, parent: &[u8], key: &[u8], depth: usize) -> bool {
        let only_in = match (depth, parent, key) {
            (2, b"metadata", b"managedFields") => None,
            (3, b"annotations", b"kubectl.kubernetes.io/last-applied-configuration") => None,
            (2, b"metadata", b"resourceVersion") => Some("Pod"),
            (2, b"status", b"hostIP" | b"hostIPs" | b"podIP") | (6, b"running", b"startedAt") => Some("Pod"),
            (4, b"containers" | b"initContainers" | b"ephemeralContainers", _) if !is_read_in_container(key) => {
                Some("Pod")
            }
            (6, b"volumeMounts", b"name" | b"mountPath" | b"readOnly" | b"subPath") => Some("Pod"),
            (
                4,
                b"containerStatuses" | b"initContainerStatuses" | b"ephemeralContainerStatuses",
                b"containerID" | b"image" | b"imageID" | b"volumeMounts" | b"user",
            ) => Some("Pod"),
            (6, b"terminated", b"containerID") => Some("Pod"),
            (4, b"versions", b"schema") => Some("CustomResourceDefinition"),
            _ => return false,
        };
        self.detail == Detail::Pruned && only_in.is_none_or(|kind| self.kind == kind)
    }

    /// Whether the item that was just written at `start`, in the sequence under `key`, says nothing of a pod.
    pub(super) fn leaves_out_item(&self, key: &[u8], depth: usize, start: usize) -> bool {
        let item = || str::from_utf8(&self.json[start..]).unwrap_or_default();
        let is_pruned_pod = self.detail == Detail::Pruned && self.kind == "Pod";
        is_pruned_pod
            && match (depth, key) {
                (2, b"conditions") => {
                    let item = item();
                    item.contains(r#""status":"True""#) && READ_IF_FALSE.iter().any(|kind| item.contains(kind))
                }
                (2, b"volumes") => item().contains(r#""projected":{"#),
                (4, b"volumeMounts") => item() == "{},",
                _ => false,
            }
    }

    /// Notes a field whose value is this JSON string.
    pub(super) fn note(&mut self, parent: &[u8], key: &[u8], depth: usize, quoted: &[u8]) {
        let field = match (depth, parent, key) {
            (1, _, b"apiVersion") => &mut self.api_version,
            (1, _, b"kind") => &mut self.kind,
            (2, b"metadata", b"namespace") => &mut self.namespace,
            (2, b"metadata", b"name") => &mut self.name,
            (2, b"metadata", b"uid") => &mut self.uid,
            (.., b"creationTimestamp" | b"lastTransitionTime" | b"lastHeartbeatTime" | b"lastTimestamp") => {
                if let [b'"', time @ .., b'"'] = quoted
                    && let [b'1' | b'2', .., b'Z'] = time
                {
                    self.newest = self.newest.max(time.try_into().ok());
                }
                return;
            }
            _ => return,
        };
        *field = serde_json::from_slice(quoted).unwrap_or_default();
    }
}

/// Whether an answer may read this field of a pod's container.
pub(crate) fn is_read_in_container(key: &[u8]) -> bool {
    !matches!(key, b"env" | b"envFrom" | b"command" | b"args" | b"lifecycle" | b"imagePullPolicy")
        && !key.ends_with(b"Probe")
        && !key.starts_with(b"terminationMessage")
}

/// Kubernetes takes a number for a quantity.
pub(super) fn is_quantity(parent: &[u8], key: &[u8]) -> bool {
    match (parent, key) {
        // A CSINode's is a plain number.
        (b"allocatable", b"count") => false,
        (b"requests" | b"limits" | b"overhead" | b"podFixed" | b"capacity" | b"allocatable" | b"hard" | b"used", _) => {
            true
        }
        (b"default" | b"defaultRequest" | b"max" | b"min" | b"maxLimitRequestRatio", _) => true,
        (b"target", b"value" | b"averageValue") | (b"scaleUp" | b"scaleDown", b"tolerance") => true,
        (_, key) => matches!(key, b"sizeLimit" | b"divisor"),
    }
}
