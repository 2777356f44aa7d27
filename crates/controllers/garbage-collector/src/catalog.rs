//! What the cluster serves, and which object an owner reference points at.

use std::collections::HashMap;
use std::fmt;

use controller::Path;
use model::{Meta, Name, OwnerRef, Shared, Text};

/// A served resource, at the one version that the collector uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResourceType {
    pub group: Text,
    pub version: Text,
    pub plural: Text,
    pub kind: Text,
    pub namespaced: bool,
}

impl ResourceType {
    /// Events are never collected.
    pub fn is_ignored(&self) -> bool {
        self.plural == "events" && matches!(self.group.as_str(), "" | "events.k8s.io")
    }

    pub(crate) fn path(&self) -> Path {
        Path::new(&self.group, &self.version, &self.plural)
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }
}

impl fmt::Display for ResourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// Where a dependent says that its owner is. Dependents of one UID need not agree.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Coordinates {
    pub(crate) api_version: Text,
    pub(crate) kind: Text,
    /// The dependent's namespace, whatever the owner's scope.
    pub(crate) namespace: Text,
    pub(crate) name: Name,
}

impl Coordinates {
    pub(crate) fn claimed(dependent: &Meta, reference: &OwnerRef) -> Self {
        Self {
            api_version: reference.api_version.clone(),
            kind: reference.kind.clone(),
            namespace: dependent.namespace.clone(),
            name: reference.name.clone(),
        }
    }
}

/// The address of one object on the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub resource: Shared<ResourceType>,
    pub namespace: Text,
    pub name: Name,
}

impl Address {
    pub(crate) fn collection(&self) -> Path {
        self.resource.path().namespace(&self.namespace)
    }

    pub(crate) fn path(&self) -> Path {
        self.collection().name(&self.name)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.resource.kind, self.namespace, self.name)
    }
}

/// Why an owner cannot be looked up. None of these shows that it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum Unresolvable {
    #[error("the reference is malformed")]
    Malformed,
    #[error("the API server does not serve its kind")]
    UnknownKind,
    #[error("more than one resource has its kind")]
    AmbiguousKind,
    #[error("its kind is namespaced and the dependent is not")]
    OutOfScope,
}

/// The readable resources, by group and kind.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Catalog {
    kinds: HashMap<(Text, Text), Vec<Shared<ResourceType>>>,
}

impl FromIterator<Shared<ResourceType>> for Catalog {
    fn from_iter<I: IntoIterator<Item = Shared<ResourceType>>>(resources: I) -> Self {
        let mut kinds = HashMap::<_, Vec<_>>::new();
        for resource in resources {
            // Kubernetes also accepts a kind written all in lower case.
            let lower = Text::from(resource.kind.to_lowercase().as_str());
            if lower != resource.kind {
                kinds.entry((resource.group.clone(), lower)).or_default().push(resource.clone());
            }
            kinds.entry((resource.group.clone(), resource.kind.clone())).or_default().push(resource);
        }
        Self { kinds }
    }
}

impl Catalog {
    /// Ignores the claimed version, which may no longer be served.
    pub(crate) fn resolve(&self, owner: &Coordinates) -> Result<Address, Unresolvable> {
        let group = group_of(&owner.api_version).ok_or(Unresolvable::Malformed)?;
        if matches!(owner.name.as_str(), "" | "." | "..") || owner.name.contains(['/', '%']) {
            return Err(Unresolvable::Malformed);
        }
        let resource = match self.with_kind(&Text::from(group), &owner.kind) {
            [] => return Err(Unresolvable::UnknownKind),
            [resource] => resource.clone(),
            _ => return Err(Unresolvable::AmbiguousKind),
        };
        if resource.namespaced && owner.namespace.is_empty() {
            return Err(Unresolvable::OutOfScope);
        }
        let namespace = if resource.namespaced { owner.namespace.clone() } else { Text::default() };
        Ok(Address { resource, namespace, name: owner.name.clone() })
    }

    /// The address of an object seen through `resource`, at the version served now.
    pub(crate) fn locate(&self, resource: &Shared<ResourceType>, object: &Meta) -> Address {
        let current = self.with_kind(&resource.group, &resource.kind).iter().find(|r| r.plural == resource.plural);
        Address {
            resource: current.unwrap_or(resource).clone(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
        }
    }

    fn with_kind(&self, group: &Text, kind: &Text) -> &[Shared<ResourceType>] {
        self.kinds.get(&(group.clone(), kind.clone())).map_or(&[], Vec::as_slice)
    }
}

/// The group of a well-formed `apiVersion`.
pub(crate) fn group_of(api_version: &str) -> Option<&str> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    (!version.is_empty() && !version.contains('/')).then_some(group)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::resource;

    fn resolve(api_version: &str, kind: &str, namespace: &str, name: &str) -> Result<String, Unresolvable> {
        let catalog = Catalog::from_iter([
            resource("", "nodes", "Node", false),
            resource("apps", "replicasets", "ReplicaSet", true),
            resource("twins.test", "left", "Twin", true),
            resource("twins.test", "right", "Twin", true),
        ]);
        let (api_version, kind, namespace) = (api_version.into(), kind.into(), namespace.into());
        let address = catalog.resolve(&Coordinates { api_version, kind, namespace, name: name.into() })?;
        Ok(format!("{} {address}", address.resource.api_version()))
    }

    #[test]
    fn an_owner_is_found_by_group_and_kind() {
        assert_eq!(resolve("apps/v1beta2", "ReplicaSet", "ns", "a").unwrap(), "apps/v1 ReplicaSet ns/a");
        assert_eq!(resolve("apps/v1", "replicaset", "ns", "a").unwrap(), "apps/v1 ReplicaSet ns/a");
        assert_eq!(resolve("v1", "Node", "ns", "a").unwrap(), "v1 Node a");
    }

    #[test]
    fn a_doubtful_reference_has_no_address() {
        assert_eq!(resolve("extensions/v1beta1", "ReplicaSet", "ns", "a"), Err(Unresolvable::UnknownKind));
        assert_eq!(resolve("twins.test/v1", "Twin", "ns", "a"), Err(Unresolvable::AmbiguousKind));
        assert_eq!(resolve("apps/v1", "ReplicaSet", "", "a"), Err(Unresolvable::OutOfScope));
        for (api_version, name) in [("", "a"), ("apps/", "a"), ("a/b/c", "a"), ("v1", ".."), ("v1", "a/status")] {
            assert_eq!(resolve(api_version, "Node", "", name), Err(Unresolvable::Malformed), "{api_version} {name}");
        }
    }
}
