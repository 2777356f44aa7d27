//! A device as a selector sees it.

use model::{Quantity, Shared, Text};

use super::Results;

/// All that a selector can see of a device. Equal devices share one, and with it the selectors' results.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Profile {
    pub driver: Text,
    pub attributes: Vec<(QualifiedName, Attribute)>,
    pub capacity: Vec<(QualifiedName, Quantity)>,
    pub allows_multiple_allocations: bool,
    pub results: Results,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Attribute {
    Int(i64),
    Bool(bool),
    String(Text),
    Version(Shared<semver::Version>),
}

impl Profile {
    pub(crate) fn attribute(&self, wanted: &QualifiedName) -> Option<&Attribute> {
        self.attributes.iter().rev().find_map(|(name, value)| (name == wanted).then_some(value))
    }
}

/// The name of an attribute or a capacity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QualifiedName {
    pub domain: Text,
    pub name: Text,
}

impl QualifiedName {
    pub(crate) fn parse(text: &str, default_domain: &str) -> Self {
        let (domain, name) = text.split_once('/').unwrap_or((default_domain, text));
        Self { domain: domain.into(), name: name.into() }
    }
}
