//! The record of owners that were orphan-deleted while some of their dependents may have been out of sight.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use model::Uid;

use crate::catalog::ResourceType;

/// The name of its ConfigMap in kube-system.
pub const ORPHAN_RECORD: &str = "sternpost-orphaned";
/// A ConfigMap holds 1 MiB.
const CAPACITY: usize = 1_000_000;

/// A resource (`PLURAL.GROUP`) or a whole group (`_.GROUP`) that may hold unseen dependents.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Scope(String);

impl Scope {
    pub(crate) fn resource(name: impl fmt::Display) -> Self {
        Self(name.to_string())
    }

    pub(crate) fn group(name: &str) -> Self {
        Self(format!("_.{name}"))
    }

    pub(crate) fn is_group(&self) -> bool {
        self.0.starts_with("_.")
    }

    /// The group that contains this scope.
    pub(crate) fn whole_group(&self) -> Self {
        Self::group(self.0.split_once('.').map_or("", |(_, group)| group))
    }

    /// The two scopes that contain a resource.
    pub(crate) fn around(resource: &ResourceType) -> [Self; 2] {
        [Self::resource(resource), Self::group(&resource.group)]
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) fn list<'a>(scopes: impl IntoIterator<Item = &'a Scope>) -> String {
    Vec::from_iter(scopes.into_iter().map(|scope| scope.0.as_str())).join(", ")
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unrecordable {
    #[error("the record is full")]
    Full,
    #[error("UID {0:?} cannot be stored")]
    Uid(String),
}

/// Owner UIDs by scope.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger(BTreeMap<Scope, BTreeSet<Uid>>);

impl Ledger {
    /// Reads a ConfigMap's data: a key for each scope, holding UIDs separated by white space.
    pub(crate) fn from_data(data: &BTreeMap<String, String>) -> Self {
        let entries = data.iter().flat_map(|(scope, uids)| uids.split_whitespace().map(move |uid| (scope, uid)));
        entries.map(|(scope, uid)| (Scope(scope.clone()), Uid::from(uid))).collect()
    }

    pub(crate) fn to_data(&self) -> BTreeMap<String, String> {
        let lines = |uids: &BTreeSet<Uid>| uids.iter().map(|uid| format!("{uid}\n")).collect();
        self.0.iter().map(|(scope, uids)| (scope.0.clone(), lines(uids))).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&Scope, &Uid)> {
        self.0.iter().flat_map(|(scope, uids)| uids.iter().map(move |uid| (scope, uid)))
    }

    pub(crate) fn lists(&self, owner: &Uid) -> bool {
        self.0.values().any(|uids| uids.contains(owner))
    }

    pub(crate) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.0.keys()
    }

    pub(crate) fn has_scope(&self, scope: &Scope) -> bool {
        self.0.contains_key(scope)
    }

    pub(crate) fn holds(&self, scope: &Scope, owner: &Uid) -> bool {
        self.0.get(scope).is_some_and(|uids| uids.contains(owner))
    }

    /// This ledger with more entries, if they can be stored and read back.
    pub(crate) fn with(&self, more: &Self) -> Result<Self, Unrecordable> {
        let mut added = more.entries().map(|(_, uid)| uid.to_string());
        if let Some(uid) = added.find(|uid| uid.is_empty() || uid.contains(char::is_whitespace)) {
            return Err(Unrecordable::Uid(uid));
        }
        let sum: Self = self.entries().chain(more.entries()).map(|(scope, uid)| (scope.clone(), uid.clone())).collect();
        let size: usize = sum.to_data().iter().map(|(key, value)| key.len() + value.len()).sum();
        if size > CAPACITY { Err(Unrecordable::Full) } else { Ok(sum) }
    }

    pub(crate) fn without(&self, fewer: &Self) -> Self {
        let kept = self.entries().filter(|(scope, uid)| !fewer.holds(scope, uid));
        kept.map(|(scope, uid)| (scope.clone(), uid.clone())).collect()
    }
}

impl FromIterator<(Scope, Uid)> for Ledger {
    fn from_iter<I: IntoIterator<Item = (Scope, Uid)>>(entries: I) -> Self {
        let mut ledger = Self::default();
        for (scope, uid) in entries {
            ledger.0.entry(scope).or_default().insert(uid);
        }
        ledger
    }
}

/// The owners in each scope, from the ConfigMap's data.
pub fn recorded_orphans(data: &BTreeMap<String, String>) -> BTreeMap<String, Vec<Uid>> {
    Ledger::from_data(data).0.into_iter().map(|(scope, owners)| (scope.0, Vec::from_iter(owners))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(uids: impl IntoIterator<Item = impl AsRef<str>>) -> Ledger {
        uids.into_iter().map(|uid| (Scope::group("dead.test"), Uid::from(uid.as_ref()))).collect()
    }

    #[test]
    fn an_edited_record_reads_like_a_clean_one() {
        let edited = [("_.dead.test".into(), " b\r\n\r\na  a".into()), ("emptied".into(), "\n".into())];
        assert_eq!(Ledger::from_data(&edited.into()), ledger(["a", "b"]));
        assert_eq!(ledger(["a", "b"]).to_data(), [("_.dead.test".into(), "a\nb\n".into())].into());
    }

    #[test]
    fn the_first_format_is_read_and_written_whole() {
        let uid = "5b1c0c3e-7a54-4a0f-9d53-0f6b1f0e2a11";
        let stored =
            ["_.dead.example.com", "secrets", "widgets.example.com"].map(|key| (key.into(), format!("{uid}\n")));
        let ledger = Ledger::from_data(&stored.clone().into());
        let scopes =
            [Scope::group("dead.example.com"), Scope::resource("secrets"), Scope::resource("widgets.example.com")];
        assert!(scopes.iter().all(|scope| ledger.holds(scope, &uid.into())));
        assert_eq!(ledger.to_data(), stored.into());
    }

    #[test]
    fn what_cannot_be_stored_is_refused() {
        let uids = |count: usize| ledger((0..count).map(|n| format!("{n:036}")));
        assert!(uids(27_000).with(&ledger(["a"])).unwrap().lists(&"a".into()));
        assert_eq!(uids(27_100).with(&ledger(["a"])), Err(Unrecordable::Full));
        assert_eq!(ledger(["a"]).with(&ledger(["b c"])), Err(Unrecordable::Uid("b c".into())));
    }
}
