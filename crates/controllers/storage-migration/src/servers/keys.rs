//! Which key a resource's objects are under, from what API servers encrypted and decrypted during a migration.

use std::collections::BTreeSet;

use super::Survey;
use super::metrics::Report;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct KeyUse {
    /// Such as `aescbc key "key2"`.
    pub(crate) key: Option<String>,
    /// Objects were found under another key, or may have been, since a KMS provider has one prefix for all its keys.
    pub(crate) replaced_another: bool,
}

impl Survey {
    /// Compares with the survey from before the migration.
    pub(crate) fn key_use(&self, before: &Self, resource: &str) -> KeyUse {
        let (mut written, mut read) = (BTreeSet::new(), BTreeSet::new());
        for report in &self.reports {
            let earlier = before.reports.iter().find(|earlier| earlier.is_same_process(report));
            for (transformation, count) in report.transformations.iter().filter(|(it, _)| it.concerns(resource)) {
                let is_new = earlier.is_some_and(|earlier| earlier.transformations.get(transformation) < Some(count));
                match transformation.is_write {
                    // Without a reload, a process has only ever written with one key.
                    true if is_new || report.reloaded.is_none() => written.insert(&*transformation.prefix),
                    false if is_new => read.insert(&*transformation.prefix),
                    _ => false,
                };
            }
        }
        // With nothing written, every object was read and found to be under the key in use.
        let current = if written.is_empty() { &read } else { &written };
        let is_kms = current.iter().any(|prefix| prefix.starts_with("k8s:enc:kms:"));
        KeyUse { key: name(current, self.reports.first()), replaced_another: is_kms || !read.is_subset(current) }
    }
}

/// `None` unless the prefixes are those of one key.
fn name(prefixes: &BTreeSet<&str>, report: Option<&Report>) -> Option<String> {
    let (providers, keys): (Vec<&str>, Vec<&str>) = prefixes.iter().partition(|prefix| prefix.starts_with("k8s:enc:"));
    let parts = |prefix: &str| -> Vec<String> { prefix.split_terminator(':').skip(2).map(str::to_owned).collect() };
    match (&providers[..], &keys[..]) {
        ([], [""]) => Some(describe("identity", "")),
        ([provider], [key]) => Some(describe(parts(provider).first()?, key.strip_suffix(':')?)),
        ([provider], []) => {
            let name = parts(provider).get(2..).filter(|name| !name.is_empty())?.join(":");
            let id = report?.kms_keys.get(&name).map(|id| format!(" with key ID {}", super::short(id)));
            Some(describe("kms", &name) + &id.unwrap_or_default())
        }
        _ => None,
    }
}

pub(crate) fn describe(provider: &str, name: &str) -> String {
    match provider {
        "identity" => "no key (the identity provider)".to_owned(),
        "kms" => format!("KMS provider {name:?}"),
        _ => format!("{provider} key {name:?}"),
    }
}
