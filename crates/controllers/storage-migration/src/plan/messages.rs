//! What a migration asks its executor to do, and what it is told in return.

use std::fmt;
use std::time::Duration;

use model::{Name, Text};

use super::retry::Failures;
use super::{Form, Tally};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Read, live, how the resource is served and stored.
    Observe,
    /// Read a page consistently: the first, or the one that this continue token names.
    List(Option<String>),
    Rewrite(Task),
    Trim(Trim),
}

/// Ties a reply to the stage that asked for it, so that a late one is not taken for news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ticket(pub(super) u64);

/// One object to rewrite.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Task {
    pub(crate) object: Object,
    pub(super) page: u64,
    pub(super) failures: Failures,
}

/// Leave only `version` in the CRD's stored versions, provided the CRD is still at `resource_version`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trim {
    pub(crate) version: String,
    pub(crate) resource_version: String,
}

#[derive(Debug)]
pub(crate) enum ActionResult {
    Observed(Result<Observation, Fault>),
    Listed(Result<Listing, Fault>),
    Rewrote(Task, Result<Outcome, Fault>),
    Trimmed(Result<(), Fault>),
}

impl ActionResult {
    pub(crate) fn fault(&mut self) -> Option<&mut Fault> {
        match self {
            Self::Observed(result) => result.as_mut().err(),
            Self::Listed(result) => result.as_mut().err(),
            Self::Rewrote(_, result) => result.as_mut().err(),
            Self::Trimmed(result) => result.as_mut().err(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Observation {
    Stored(Storage),
    /// API servers report these different encoding versions.
    Disputed(Vec<String>),
    /// Discovery answered, and does not have the resource. It may yet appear.
    Missing {
        nearest: Vec<String>,
    },
    /// No wait would help.
    Unfit(Failure),
}

#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub(crate) form: Form,
    /// How long ago the form changed, at the least.
    pub(crate) age: Duration,
    /// What would finish the migration, for a CRD that lists other stored versions.
    pub(crate) trim: Option<Trim>,
}

#[derive(Debug)]
pub(crate) enum Listing {
    Page(Page),
    /// The continue token is no longer good. The server may offer another that goes on from the same key.
    Expired(Option<String>),
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) objects: Vec<Object>,
    pub(crate) revision: Option<u64>,
    pub(crate) next: Option<String>,
    pub(crate) remaining: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub(crate) namespace: Text,
    pub(crate) name: Name,
    /// The resourceVersion, where it is a number. An aggregated API's need not be.
    pub(crate) revision: Option<u64>,
    pub(crate) old_managers: Option<OldManagers>,
}

/// An object's `managedFields` name an old version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OldManagers {
    /// This patch moves them, if the object has not changed since it was listed.
    Patch(String),
    /// A webhook converts the object, so it must be read to see whether their fields are where they were.
    Unread,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", &*self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The object is stored in the current form, at this revision.
    Current(Option<u64>),
    Gone,
    Refused(String),
}

/// A request that failed, and proves nothing about the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) message: String,
    pub(crate) cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The API server is away, starting or busy.
    Outage,
    /// A healthy server failed this request.
    Request,
    /// An operator must grant a permission.
    Forbidden,
}

/// Why a migration ended with objects possibly left in an old form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("resource does not exist in discovery{}", crate::names::suggestion(nearest))]
    Missing { nearest: Vec<String> },
    #[error("the CRD serves no version, so its objects cannot be reached")]
    Unserved,
    #[error("resource {0:?} does not support discovery operations: [update patch list]")]
    Unwritable(String),
    #[error("migration encountered unhandled error: {}", .0.refusals())]
    Refused(Tally),
    #[error("gave up: {0}")]
    Stalled(String),
}
