//! Addresses and ports, as pods, slices and Endpoints share them.

use std::net::IpAddr;

use model::{Meta, Name, Shared, Text, Uid};

use super::wire;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    V4,
    V6,
}

impl Family {
    pub(crate) const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::BOTH.into_iter().find(|family| family.name() == name)
    }

    pub(crate) fn of(canonical_ip: &str) -> Self {
        if canonical_ip.contains(':') { Self::V6 } else { Self::V4 }
    }
}

/// The usual spelling of an IP address. Older fields of the API allow leading zeros, and IPv4 mapped into IPv6.
pub(crate) fn canonical_ip(text: &str) -> Option<Name> {
    let with_leading_zeros = || {
        let octets = text.split('.').map(|octet| octet.parse().ok().filter(|_| !octet.starts_with('+')));
        <[u8; 4]>::try_from(octets.collect::<Option<Vec<u8>>>()?).ok().map(IpAddr::from)
    };
    Some(text.parse::<IpAddr>().ok().or_else(with_leading_zeros)?.to_canonical().to_string().into())
}

/// What an endpoint has in every Service that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) ip: Name,
    pub(crate) node: Option<Text>,
    pub(crate) target: Option<Target>,
}

impl Address {
    /// Endpoints list their addresses in this order, and each only once.
    pub(crate) fn rank(&self) -> (&str, Option<&Uid>) {
        (&self.ip, self.target.as_ref().map(|target| &target.uid))
    }
}

const SUFFIX_LENGTH: usize = 8;

/// A `targetRef`, without the resource version, which no comparison counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    /// What follows the last hyphen of the name, if that fits. It is padded with hyphens.
    suffix: [u8; SUFFIX_LENGTH],
    uid: Uid,
    scope: Shared<Scope>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Scope {
    api_version: Name,
    kind: Name,
    namespace: Name,
    field_path: Name,
    /// The rest of the name, which the pods of a workload share.
    prefix: Name,
}

impl Target {
    pub(super) fn pod(pod: &Meta) -> Self {
        let scope = Scope { kind: "Pod".into(), namespace: pod.namespace.as_str().into(), ..Scope::default() };
        Self::new(&pod.name, pod.uid.clone(), scope)
    }

    fn new(name: &str, uid: Uid, scope: Scope) -> Self {
        let start = name.rfind('-').map_or(0, |hyphen| hyphen + 1);
        let (prefix, end) = name.split_at(if name.len() - start <= SUFFIX_LENGTH { start } else { name.len() });
        let mut suffix = [b'-'; SUFFIX_LENGTH];
        suffix[..end.len()].copy_from_slice(end.as_bytes());
        Self { suffix, uid, scope: Scope { prefix: prefix.into(), ..scope }.into() }
    }

    pub(super) fn from_wire(reference: wire::Reference) -> Self {
        let scope = Scope {
            api_version: reference.api_version.into(),
            kind: reference.kind.into(),
            namespace: reference.namespace.into(),
            field_path: reference.field_path.into(),
            ..Scope::default()
        };
        Self::new(&reference.name, reference.uid.as_str().into(), scope)
    }

    pub(super) fn to_wire(&self) -> wire::Reference {
        wire::Reference {
            api_version: self.scope.api_version.to_string(),
            kind: self.scope.kind.to_string(),
            namespace: self.scope.namespace.to_string(),
            field_path: self.scope.field_path.to_string(),
            name: [&*self.scope.prefix, String::from_utf8_lossy(&self.suffix).trim_end_matches('-')].concat(),
            uid: self.uid.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Port {
    pub(crate) name: Text,
    pub(crate) protocol: Text,
    pub(crate) number: i32,
    pub(crate) app_protocol: Option<Text>,
}

impl Port {
    pub(super) fn new(name: String, protocol: String, number: i32, app_protocol: Option<String>) -> Self {
        Self { name: name.into(), protocol: protocol.into(), number, app_protocol: app_protocol.map(Text::from) }
    }
}

/// A set of ports. Kubernetes lists them in the order of a hash, which says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ports(Shared<Vec<Port>>);

impl FromIterator<Port> for Ports {
    fn from_iter<I: IntoIterator<Item = Port>>(ports: I) -> Self {
        let mut ports = Vec::from_iter(ports);
        ports.sort();
        Self(ports.into_iter().collect())
    }
}

impl std::ops::Deref for Ports {
    type Target = [Port];

    fn deref(&self) -> &[Port] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_keeps_its_name() {
        for name in ["", "a", "web-", "web-5d9f-x7k2p", "web-12345678", "web-123456789", "a--b", "é-ééé", "-"] {
            assert_eq!(Target::new(name, Uid::default(), Scope::default()).to_wire().name, name);
        }
    }

    #[test]
    fn irregular_addresses_get_their_usual_spelling() {
        for (text, usual) in [("010.001.0.9", "10.1.0.9"), ("::ffff:1.2.3.4", "1.2.3.4"), ("FD00:0::01", "fd00::1")] {
            assert_eq!(canonical_ip(text).unwrap(), usual);
        }
        assert!(["", "1.2.3", "1.2.3.256", "+1.2.3.4", "web"].iter().all(|text| canonical_ip(text).is_none()));
    }
}
