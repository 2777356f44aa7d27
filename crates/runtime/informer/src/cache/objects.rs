//! The records of one watch, and the events that changes to them cause.

use std::sync::{Arc, Weak};

use model::{DecodeError, Decoded, Encoding, Meta, Parts, Record};

use super::subscribers::{Outlet, Subscribers};
use crate::{
    HasMeta,
    query::Scope,
    table::{Key, Table},
};

/// Follows the table, under the cache's lock.
pub(crate) trait Indexer<T>: Send + Sync {
    fn replace(&self, old: Option<&Arc<T>>, new: Option<&Arc<T>>);
}

pub(crate) struct Objects<T> {
    scope: Scope,
    pub(crate) table: Table<T>,
    /// Objects whose latest version gave no record. Those who read only metadata see these instead.
    unreadable: Table<Meta>,
    /// During a list, what it has not mentioned yet.
    unlisted: (Table<T>, Table<Meta>),
    indexers: Vec<Weak<dyn Indexer<T>>>,
}

impl<T: Record> Objects<T> {
    pub(super) fn new(scope: Scope) -> Self {
        let (table, unreadable, unlisted) = Default::default();
        Self { scope, table, unreadable, unlisted, indexers: Vec::new() }
    }

    /// How many objects exist, readable or not.
    pub(crate) fn count(&self) -> usize {
        self.table.len() + self.unreadable.iter().filter(|meta| self.table.get((&***meta).into()).is_none()).count()
    }

    pub(crate) fn add_indexer(&mut self, indexer: &Arc<impl Indexer<T> + 'static>) {
        self.table.iter().for_each(|record| indexer.replace(None, Some(record)));
        self.indexers.retain(|indexer| indexer.strong_count() > 0);
        self.indexers.push(Arc::downgrade(indexer) as Weak<dyn Indexer<T>>);
    }

    pub(super) fn replay(&self, outlet: &Outlet<T>) {
        for record in self.table.iter() {
            outlet.record_changed(None, Some(record));
            if self.unreadable.get(record.meta().into()).is_none() {
                outlet.metadata_changed(None, Some(&(record.clone() as _)));
            }
        }
        self.unreadable.iter().for_each(|meta| outlet.metadata_changed(None, Some(&(meta.clone() as _))));
    }

    pub(super) fn begin_list(&mut self) {
        self.unlisted = (self.table.snapshot(), self.unreadable.snapshot());
    }

    pub(super) fn finish_list(&mut self, subscribers: &Subscribers<T>) {
        let (records, unreadable) = std::mem::take(&mut self.unlisted);
        for meta in records.iter().map(|record| record.meta()).chain(unreadable.iter().map(|meta| &**meta)) {
            self.remove(meta.into(), subscribers);
        }
    }

    pub(super) fn upsert(
        &mut self,
        decoded: Result<Decoded<T>, DecodeError>,
        encoding: Encoding,
        bytes: &[u8],
        parts: Parts,
        subscribers: &Subscribers<T>,
    ) {
        let error = match decoded {
            Ok(decoded) => return self.put(decoded.record, subscribers),
            Err(error) => error,
        };
        let resource = &self.scope;
        if let Some(mut stand_in) = T::salvage(encoding, bytes) {
            stand_in.extend(encoding, bytes, parts);
            if self.table.get(stand_in.meta().into()).is_none_or(|old| **old != stand_in) {
                tracing::error!(%resource, object = %stand_in.meta(), "cannot decode an object: {error}");
            }
            return self.put(stand_in, subscribers);
        }
        let Ok(Decoded { record: meta, .. }) = Meta::decode(encoding, bytes) else {
            tracing::error!(%resource, "cannot decode an object, nor even its name: {error}");
            // It could be any of the objects that the list has not mentioned, so none of them is proven gone.
            self.unlisted = Default::default();
            return;
        };
        if self.unreadable.get((&meta).into()).is_none() {
            tracing::error!(%resource, object = %meta, "cannot decode an object: {error}");
        }
        self.put_unreadable(meta, subscribers);
    }

    pub(super) fn remove(&mut self, key: Key<'_>, subscribers: &Subscribers<T>) {
        let (old, old_meta) = (self.table.remove(key), self.unreadable.remove(key));
        self.publish((old, old_meta), (None, None), subscribers);
    }

    fn put(&mut self, record: T, subscribers: &Subscribers<T>) {
        let key = record.meta().into();
        self.mentioned(key);
        let old_meta = self.unreadable.remove(key);
        let new = match self.table.get(key) {
            Some(old) if **old == record && old_meta.is_none() => return,
            Some(old) if **old == record => old.clone(),
            _ => Arc::new(record),
        };
        let old = self.table.insert(new.clone());
        self.publish((old, old_meta), (Some(new), None), subscribers);
    }

    /// The old record stays, unless it belongs to an earlier object of the same name.
    fn put_unreadable(&mut self, meta: Meta, subscribers: &Subscribers<T>) {
        let key = (&meta).into();
        self.mentioned(key);
        if self.unreadable.get(key).is_some_and(|old| **old == meta) {
            return;
        }
        let old = self.table.get(key).cloned();
        let kept = old.clone().filter(|old| old.meta().uid == meta.uid);
        if kept.is_none() {
            self.table.remove(key);
        }
        let meta = Arc::new(meta);
        let old_meta = self.unreadable.insert(meta.clone());
        self.publish((old, old_meta), (kept, Some(meta)), subscribers);
    }

    fn mentioned(&mut self, key: Key<'_>) {
        self.unlisted.0.remove(key);
        self.unlisted.1.remove(key);
    }

    fn publish(&self, old: Known<T>, new: Known<T>, subscribers: &Subscribers<T>) {
        for indexer in self.indexers.iter().filter_map(Weak::upgrade) {
            indexer.replace(old.0.as_ref(), new.0.as_ref());
        }
        subscribers.outlets().for_each(|outlet| outlet.record_changed(old.0.as_ref(), new.0.as_ref()));
        let (old, new) = (as_metadata(old), as_metadata(new));
        subscribers.outlets().for_each(|outlet| outlet.metadata_changed(old.as_ref(), new.as_ref()));
    }
}

/// An object's entries in `table` and in `unreadable`.
type Known<T> = (Option<Arc<T>>, Option<Arc<Meta>>);

fn as_metadata<T: Record>((record, unreadable): Known<T>) -> Option<Arc<dyn HasMeta>> {
    unreadable.map(|meta| meta as _).or(record.map(|record| record as _))
}
