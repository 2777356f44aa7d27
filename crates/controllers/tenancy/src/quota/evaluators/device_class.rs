//! The extended resources that a DeviceClass's devices are charged as.

use std::collections::BTreeMap;

use model::{Meta, Shared, json_record};
use serde_json::Value;

use crate::quota::{
    amount::Amount,
    names::{DEVICE_CLASS, IMPLICIT_RESOURCE},
    usage::{Link, Scopes, Usage},
};

#[derive(Debug, PartialEq)]
pub(in crate::quota) struct DeviceClass {
    meta: Meta,
    /// What each of its devices costs.
    pub(in crate::quota) usage: Shared<Usage>,
}

json_record!(DeviceClass, "resource.k8s.io", "deviceclasses");

impl DeviceClass {
    /// Admission charges claims under the implicit name only if the class has a name of its own too.
    fn new(meta: Meta, class: Value) -> Self {
        let names = class["spec"]["extendedResourceName"]
            .as_str()
            .map(|explicit| [format!("requests.{explicit}"), format!("requests.{IMPLICIT_RESOURCE}{}", meta.name)]);
        let amounts = BTreeMap::from_iter(names.into_iter().flatten().map(|name| (name, Amount::count(1))));
        let mut usage = Usage::new(amounts, Scopes::None);
        usage.link = Link::Devices(format!("{}{DEVICE_CLASS}", meta.name).into());
        Self { meta, usage: usage.into() }
    }
}
