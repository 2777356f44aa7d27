//! What the core asks of the API server, as plain data.

use model::{Meta, Name, Uid};

use crate::catalog::Target;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub target: Target,
    pub verb: Verb,
}

/// No write can be expressed without its preconditions.
#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    /// A consistent read.
    Get,
    Delete(Preconditions, Propagation),
    /// The edits apply in order. Their positions are those of the version that the preconditions name.
    Patch(Preconditions, Vec<Edit>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preconditions {
    pub uid: Uid,
    pub resource_version: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    RemoveOwner(usize),
    UnblockOwner(usize),
    RemoveFinalizer(usize),
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// The object as it was read, or as a patch left it.
    Found(Live),
    Deleted,
    /// The server named the object and said that it does not exist. Any other 404 is `Failed`.
    NotFound,
    Conflict,
    /// Nothing is known, not even whether a write took effect.
    Failed,
}

/// An object that came straight from the API server.
#[derive(Clone, Debug)]
pub struct Live {
    pub meta: Meta,
    pub resource_version: Name,
}

impl Live {
    pub(crate) fn preconditions(&self) -> Preconditions {
        Preconditions { uid: self.meta.uid.clone(), resource_version: self.resource_version.clone() }
    }
}
