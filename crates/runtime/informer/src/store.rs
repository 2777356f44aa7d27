//! Look-ups in a watch's records.

use std::sync::Arc;

use client::{Call, Client};
use model::Record;

use crate::{table::Key, watch::Watch};

/// The latest records of a watch. It may be ahead of the events that a subscriber has taken, never behind.
///
/// Clones are cheap. A store keeps its watch running, so one who needs no events may drop the subscription.
pub struct Store<T>(pub(crate) Arc<Watch<T>>);

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Record> Store<T> {
    /// `namespace` is empty for a cluster-scoped object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.feed.cache().objects.table.get(Key { namespace, name }).cloned()
    }

    /// Every record, in no order.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.feed.cache().objects.table.records().cloned().collect()
    }

    /// A request for the objects that the watch selects.
    pub fn request(&self, client: &Client) -> Call {
        self.0.feed.scope.request(client, None)
    }
}
