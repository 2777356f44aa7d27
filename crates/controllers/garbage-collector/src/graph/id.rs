//! What tells one object from another.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use model::{OwnerRef, Text, Uid};

use crate::catalog::{ResourceType, group_of};

/// A UID with its group and kind. An aggregated API may show another resource's objects under their own UIDs, or make
/// up UIDs that repeat, so a UID alone is not enough. A reference may spell the kind in lower case, so case is ignored.
#[derive(Clone, Debug)]
pub struct ObjectId {
    pub uid: Uid,
    pub(crate) group: Text,
    pub(crate) kind: Text,
}

impl ObjectId {
    pub fn new(resource: &ResourceType, uid: &Uid) -> Self {
        Self { uid: uid.clone(), group: resource.group.clone(), kind: resource.kind.clone() }
    }

    pub fn of_owner(reference: &OwnerRef) -> Self {
        Self { uid: reference.uid.clone(), group: claimed_group(reference).into(), kind: reference.kind.clone() }
    }

    pub fn is_in(&self, resource: &ResourceType) -> bool {
        self.group == resource.group && self.kind.eq_ignore_ascii_case(&resource.kind)
    }

    pub(super) fn is_named_by(&self, reference: &OwnerRef) -> bool {
        self.uid == reference.uid
            && *self.group == *claimed_group(reference)
            && self.kind.eq_ignore_ascii_case(&reference.kind)
    }

    fn lower_case_kind(&self) -> impl Iterator<Item = u8> {
        self.kind.bytes().map(|byte| byte.to_ascii_lowercase())
    }
}

/// A malformed `apiVersion` stands for a group that nothing serves.
pub(super) fn claimed_group(reference: &OwnerRef) -> &str {
    group_of(&reference.api_version).unwrap_or(&reference.api_version)
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        self.uid == other.uid && self.group == other.group && self.kind.eq_ignore_ascii_case(&other.kind)
    }
}

impl Eq for ObjectId {}

impl Hash for ObjectId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.uid.hash(state);
    }
}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_kind = || self.lower_case_kind().cmp(other.lower_case_kind());
        self.uid.cmp(&other.uid).then_with(|| self.group.cmp(&other.group)).then_with(by_kind)
    }
}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
