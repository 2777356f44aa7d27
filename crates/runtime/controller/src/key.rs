//! What a workqueue holds.

use std::{fmt, hash::Hash};

use client::Flow;
use model::{Meta, Name, Text};

pub trait Key: Clone + Eq + Hash + fmt::Display + Send + Sync + 'static {
    /// The keys that are likely to be slow together. Workers are shared fairly among flows. A key about a namespace
    /// has the flow of [`ObjectKey`], so that a stock twin's event there holds it back.
    fn flow(&self) -> Flow;

    /// Each pool has the controller's number of workers to itself, so one that hangs in every flow delays no other.
    fn pool(&self) -> Flow {
        Flow::of(())
    }
}

/// An object's namespace and name. Its flow is its namespace, which is what a webhook usually selects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: Text,
    pub name: Name,
}

impl From<&Meta> for ObjectKey {
    fn from(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.clone(), name: meta.name.clone() }
    }
}

impl Key for ObjectKey {
    fn flow(&self) -> Flow {
        Flow::of(self.namespace.as_str())
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}
