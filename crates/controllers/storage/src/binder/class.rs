//! Which StorageClass is the default.

use std::cmp::Reverse;

use controller::Store;
use model::{Encoding, Extension, Name, storage::StorageClass};
use serde_json::Value;

use crate::object::annotation;

const DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// Only a class that is marked as a default has it.
#[derive(Debug, PartialEq)]
pub(super) struct DefaultClass {
    created: jiff::Timestamp,
}

impl Extension for DefaultClass {
    type Of = StorageClass;

    fn decode(_: &StorageClass, _: Encoding, bytes: &[u8]) -> Option<Self> {
        let class: Value = serde_json::from_slice(bytes).ok()?;
        let is_default = DEFAULT.iter().any(|key| annotation(&class, key) == Some("true"));
        let created = class["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
        is_default.then(|| Self { created: created.unwrap_or_default() })
    }
}

/// Of several, the newest counts, and then the first by name.
pub(super) fn default(classes: &Store<StorageClass>) -> Option<Name> {
    let defaults = classes.all().into_iter().filter_map(|class| {
        let created = class.extensions.get::<DefaultClass>()?.created;
        Some((Reverse(created), class.meta.name.clone()))
    });
    defaults.min().map(|(_, name)| name)
}
