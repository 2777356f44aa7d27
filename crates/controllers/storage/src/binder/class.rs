//! What the binder reads of a StorageClass.

use std::cmp::Reverse;

use controller::Store;
use model::{Meta, Name, Text};
use serde_json::Value;

use crate::object::{annotation, json_record};

const DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

#[derive(Debug, PartialEq)]
pub(super) struct StorageClass {
    pub(super) meta: Meta,
    pub(super) provisioner: Text,
    pub(super) waits_for_consumer: bool,
    /// For a default class, when it was created.
    pub(super) default_since: Option<jiff::Timestamp>,
}

json_record!(StorageClass, "storage.k8s.io", "storageclasses");

impl StorageClass {
    fn new(meta: Meta, _: Name, class: &Value) -> Self {
        let is_default = DEFAULT.iter().any(|key| annotation(class, key) == Some("true"));
        let created = class["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
        Self {
            meta,
            provisioner: class["provisioner"].as_str().unwrap_or_default().into(),
            waits_for_consumer: class["volumeBindingMode"] == "WaitForFirstConsumer",
            default_since: is_default.then(|| created.unwrap_or_default()),
        }
    }
}

/// Of several, the newest counts, and then the first by name.
pub(super) fn default(classes: &Store<StorageClass>) -> Option<Name> {
    let defaults = classes.all().into_iter().filter_map(|it| Some((Reverse(it.default_since?), it.meta.name.clone())));
    defaults.min().map(|(_, name)| name)
}
