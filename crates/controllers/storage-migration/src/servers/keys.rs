//! Which key a resource's objects are under, from what API servers encrypted and decrypted during a migration.

use std::collections::BTreeSet;

use super::Survey;
use super::leases::sha256;
use super::metrics::Report;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct KeyUse {
    /// Such as `aescbc key "key2"`.
    pub(crate) key: Option<String>,
    /// Objects were found under another prefix. A KMS provider has one prefix for all its keys.
    pub(crate) replaced_another: bool,
    /// The name of the provider, if it is KMS v2.
    pub(crate) kms_v2: Option<String>,
}

/// What a migration shows of the key ID that a KMS v2 provider reports.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum KeyId {
    /// Objects were read under another ID, and written under this one.
    Changed,
    /// Servers still use another. They hear of an ID before they have a data key for it, which may fail.
    NotAdopted,
    /// Nothing shows a change.
    Unchanged,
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
        let kms_v2 = current.iter().find_map(|prefix| prefix.strip_prefix("k8s:enc:kms:v2:")?.strip_suffix(':'));
        KeyUse {
            key: name(current, self.reports.first()),
            replaced_another: !read.is_subset(current),
            kms_v2: kms_v2.map(str::to_owned),
        }
    }

    /// Compares with the survey from before the migration.
    pub(crate) fn key_id(&self, before: &Self, provider: &str) -> KeyId {
        let (mut has_read_other, mut has_written_reported) = (false, false);
        for report in &self.reports {
            let Some(earlier) = before.reports.iter().find(|earlier| earlier.is_same_process(report)) else { continue };
            let Some(reported) = report.kms_keys.get(provider) else { continue };
            let used = |is_reported: bool, is_write: bool| {
                let new = report.kms_uses.iter().filter(|(it, count)| earlier.kms_uses.get(it) < Some(count));
                new.map(|(it, _)| it).any(|it| {
                    it.provider == provider && (it.key == *reported) == is_reported && it.is_write == is_write
                })
            };
            // Each server has its own data key. Any can read under the new ID; only a write shows that it has one.
            if used(false, true) || (used(false, false) && !used(true, true)) {
                return KeyId::NotAdopted;
            }
            has_read_other |= used(false, false);
            has_written_reported |= used(true, true);
        }
        if has_read_other && has_written_reported { KeyId::Changed } else { KeyId::Unchanged }
    }

    /// Whether every server that answered has one of `ids` for the provider.
    pub(crate) fn has_key_id(&self, provider: &str, ids: &[String]) -> bool {
        let is_expected = |hash: &String| ids.iter().any(|id| sha256(id) == *hash);
        !ids.is_empty() && self.reports.iter().all(|report| report.kms_keys.get(provider).is_some_and(is_expected))
    }

    /// The servers that have this key ID for none of their providers.
    pub(crate) fn lacking_key_id(&self, id: &str) -> Option<String> {
        let hash = sha256(id);
        let lacking = self.reports.iter().filter(|report| !report.kms_keys.values().any(|key| *key == hash));
        Some(self.loaded(lacking)).filter(|servers| !servers.is_empty())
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
