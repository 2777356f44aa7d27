//! The DeviceClasses, by name and by the extended resource that they provide.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use model::{Name, Shared, Text};

use crate::demand::Rejection;
use crate::records::{Alternative, ClassSpec, DeviceClass};

/// Followed by a class's name, it is an extended resource of that class.
const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Of the classes that name one resource, the first provides it: the newest, and then the first by name.
type Provider = (Text, Reverse<i64>, Name);

#[derive(Debug, Default)]
pub(crate) struct Classes {
    by_name: HashMap<Name, Arc<DeviceClass>>,
    providers: BTreeSet<Provider>,
}

fn provider(class: &DeviceClass) -> Option<Provider> {
    Some((class.extended_resource.clone()?, Reverse(class.created), class.meta.name.clone()))
}

impl Classes {
    pub(crate) fn insert(&mut self, class: Arc<DeviceClass>) {
        self.remove(&class.meta.name);
        self.providers.extend(provider(&class));
        self.by_name.insert(class.meta.name.clone(), class);
    }

    pub(crate) fn remove(&mut self, name: &Name) {
        if let Some(provider) = self.by_name.remove(name).and_then(|old| provider(&old)) {
            self.providers.remove(&provider);
        }
    }

    pub(crate) fn spec_for(&self, wanted: &Alternative) -> Result<Shared<ClassSpec>, Rejection> {
        let reject =
            |problem: &str| Rejection(format!("request {}: device class {} {problem}", wanted.name, wanted.class));
        let class = self.by_name.get(wanted.class.as_str()).ok_or_else(|| reject("does not exist"))?;
        class.spec.clone().map_err(|flaw| reject(&flaw))
    }

    pub(crate) fn providing(&self, resource: &Text) -> Option<&DeviceClass> {
        let explicit = || {
            let (other, _, name) =
                self.providers.range((resource.clone(), Reverse(i64::MAX), Name::default())..).next()?;
            (other == resource).then_some(name.as_str())
        };
        self.by_name.get(resource.strip_prefix(IMPLICIT_PREFIX).or_else(explicit)?).map(Arc::as_ref)
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.providers.is_empty()
    }
}
