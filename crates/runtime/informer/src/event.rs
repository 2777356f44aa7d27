//! What a subscriber is told.

use std::{fmt, sync::Arc};

use model::{Meta, Record};

/// Any record, seen only as its metadata.
pub trait HasMeta: fmt::Debug + Send + Sync + 'static {
    fn metadata(&self) -> &Meta;
}

impl<R: Record> HasMeta for R {
    fn metadata(&self) -> &Meta {
        self.meta()
    }
}

/// One step in a subscriber's view of a resource.
///
/// `old`, and a deleted record, are the very `Arc` that this subscriber was last given for the object, unless it
/// [has a filter](crate::Context::subscribe_filtered).
#[derive(Debug)]
pub enum Event<T: ?Sized> {
    Added(Arc<T>),
    /// The records differ and have one UID. A new UID under an old name is a `Deleted` and then an `Added`.
    Updated {
        old: Arc<T>,
        new: Arc<T>,
    },
    /// The object is gone, or no longer matches the query.
    Deleted(Arc<T>),
    /// Everything that existed has been added. Sent once.
    Synced,
    /// Everything written before the `catch_up` call with this token has been delivered. Never comes before `Synced`.
    CaughtUp(u64),
    /// An attempt to read the resource failed. It has been logged and will be retried; no record is dropped meanwhile.
    Failed(client::Error),
}

impl<T: HasMeta + ?Sized> Event<T> {
    /// Emits the events that lead from `old` to `new` under one name.
    pub(crate) fn between(old: Option<&Arc<T>>, new: Option<&Arc<T>>, mut emit: impl FnMut(Self)) {
        match (old, new) {
            (Some(old), Some(new)) if Arc::ptr_eq(old, new) => {}
            (Some(old), Some(new)) if old.metadata().uid == new.metadata().uid => {
                emit(Self::Updated { old: old.clone(), new: new.clone() });
            }
            _ => old.cloned().map(Self::Deleted).into_iter().chain(new.cloned().map(Self::Added)).for_each(emit),
        }
    }
}
