//! The `device` variable.

use std::any::Any;
use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::traits::{Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};

use super::library::versions::Version;
use super::values::Object;
use super::{Attribute, Profile, QualifiedName};

type Entries = HashMap<CelMapKey<'static>, Box<dyn Val>>;

pub(super) fn variable(device: &Profile) -> CelMap<'static> {
    let attributes = device.attributes.iter().map(|(name, value)| (name, attribute(value)));
    let capacity = device.capacity.iter().map(|(name, value)| (name, Box::new(Object(*value)) as Box<dyn Val>));
    CelMap::from(Entries::from([
        (key("driver"), Box::new(CelString::from(device.driver.to_string())) as Box<dyn Val>),
        (key("allowMultipleAllocations"), Box::new(CelBool::from(device.allows_multiple_allocations))),
        (key("attributes"), Box::new(Domains::new(attributes))),
        (key("capacity"), Box::new(Domains::new(capacity))),
    ]))
}

fn attribute(value: &Attribute) -> Box<dyn Val> {
    match value {
        Attribute::Int(number) => Box::new(CelInt::from(*number)),
        Attribute::Bool(flag) => Box::new(CelBool::from(*flag)),
        Attribute::String(text) => Box::new(CelString::from(text.to_string())),
        Attribute::Version(version) => Box::new(Object(Version::from(semver::Version::clone(version)))),
    }
}

fn key(name: &str) -> CelMapKey<'static> {
    CelMapKey::String(name.to_owned().into())
}

/// A map from a domain to its names, in which an unknown domain is an empty map.
#[derive(Clone, Debug)]
pub(super) struct Domains(pub CelMap<'static>);

impl Domains {
    fn new<'a>(values: impl Iterator<Item = (&'a QualifiedName, Box<dyn Val>)>) -> Self {
        let mut domains = HashMap::<&str, Entries>::new();
        for (name, value) in values {
            domains.entry(&name.domain).or_default().insert(key(&name.name), value);
        }
        let boxed = domains.into_iter().map(|(domain, names)| (key(domain), Box::new(CelMap::from(names)) as _));
        Self(CelMap::from(boxed.collect::<Entries>()))
    }
}

impl Val for Domains {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        self.0.as_iterable()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }

    fn equals(&self, other: &dyn Val) -> bool {
        self.0.equals(other.downcast_ref::<Self>().map_or(other, |other| &other.0))
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Domains {}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError> {
        match Indexer::get(&self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::default())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError> {
        Indexer::get(&*self, domain).map(CowVal::into_owned)
    }
}
