//! The records of one watch, and the events that changes to them cause.

use std::{
    any::{Any, TypeId},
    num::NonZeroU64,
    sync::{Arc, Mutex, Weak},
};

use client::lock;
use model::{DecodeError, Decoded, Encoding, Meta, Parts, Record};

use super::subscribers::{Outlet, Subscribers};
use crate::{
    HasMeta, Indexer, Position,
    query::Scope,
    table::{Key, Table},
};

trait AnyIndexer<T>: Any + Send + Sync {
    fn follow(&self, position: Position, old: Option<&T>, new: Option<&T>);
}

impl<T, I: Indexer<T>> AnyIndexer<T> for Mutex<I> {
    fn follow(&self, position: Position, old: Option<&T>, new: Option<&T>) {
        lock(self).replace(position, old, new);
    }
}

pub(crate) struct Objects<T> {
    scope: Scope,
    pub(crate) table: Table<T>,
    /// Objects whose latest version gave no record. Those who read only metadata see these instead.
    unreadable: Table<Meta>,
    /// During a list, what it has not mentioned yet.
    unlisted: (Table<T>, Table<Meta>),
    /// Those that can be shared have an identity.
    indexers: Vec<(Option<TypeId>, Weak<dyn AnyIndexer<T>>)>,
}

impl<T: Record> Objects<T> {
    pub(super) fn new(scope: Scope) -> Self {
        let (table, unreadable, unlisted) = Default::default();
        Self { scope, table, unreadable, unlisted, indexers: Vec::new() }
    }

    /// How many objects exist, readable or not.
    pub(crate) fn count(&self) -> usize {
        self.table.len() + self.unreadable.records().filter(|meta| self.table.get((&***meta).into()).is_none()).count()
    }

    /// The running indexer with this identity, or a new one that has been given every record.
    pub(crate) fn indexer<I: Indexer<T>>(
        &mut self,
        identity: Option<TypeId>,
        make: impl FnOnce() -> I,
    ) -> Arc<Mutex<I>> {
        self.indexers.retain(|(_, indexer)| indexer.strong_count() > 0);
        let running = self.indexers.iter().find(|(other, _)| identity.is_some() && *other == identity);
        let running = running.and_then(|(_, indexer)| indexer.upgrade());
        running.and_then(|indexer| (indexer as Arc<dyn Any + Send + Sync>).downcast().ok()).unwrap_or_else(|| {
            let indexer = Arc::new(Mutex::new(make()));
            self.table.iter().for_each(|(position, record)| indexer.follow(position, None, Some(&**record)));
            self.indexers.push((identity, Arc::downgrade(&indexer) as _));
            indexer
        })
    }

    pub(super) fn replay(&self, outlet: &Outlet<T>) {
        for record in self.table.records() {
            outlet.record_changed(None, Some(record));
            if self.unreadable.get(record.meta().into()).is_none() {
                outlet.metadata_changed(None, Some(&(record.clone() as _)));
            }
        }
        self.unreadable.records().for_each(|meta| outlet.metadata_changed(None, Some(&(meta.clone() as _))));
    }

    pub(super) fn begin_list(&mut self) {
        self.unlisted = (self.table.snapshot(), self.unreadable.snapshot());
    }

    pub(super) fn finish_list(&mut self, subscribers: &Subscribers<T>) {
        let (records, unreadable) = std::mem::take(&mut self.unlisted);
        for meta in records.records().map(|record| record.meta()).chain(unreadable.records().map(|meta| &**meta)) {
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
            Ok(decoded) => return self.put(decoded.record, decoded.resource_version.parse().ok(), subscribers),
            Err(error) => error,
        };
        let resource = &self.scope;
        if let Some(mut stand_in) = T::salvage(encoding, bytes) {
            stand_in.extend(encoding, bytes, parts);
            if self.table.get(stand_in.meta().into()).is_none_or(|old| **old != stand_in) {
                tracing::error!(%resource, object = %stand_in.meta(), "cannot decode an object: {error}");
            }
            return self.put(stand_in, None, subscribers);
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
        let old_meta = self.unreadable.remove(key).map(|(_, meta)| meta);
        publish((self.remove_record(key), old_meta), (None, None), subscribers);
    }

    fn put(&mut self, record: T, version: Option<NonZeroU64>, subscribers: &Subscribers<T>) {
        let key = record.meta().into();
        self.mentioned(key);
        let old_meta = self.unreadable.remove(key).map(|(_, meta)| meta);
        let same = self.table.get(key).filter(|old| ***old == record).cloned();
        let is_changed = same.is_none();
        let new = same.unwrap_or_else(|| Arc::new(record));
        let (position, old) = self.table.insert(new.clone(), version);
        if is_changed {
            self.reindex(position, old.as_deref(), Some(&new));
        }
        if is_changed || old_meta.is_some() {
            publish((old, old_meta), (Some(new), None), subscribers);
        }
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
        match &kept {
            Some(kept) => _ = self.table.insert(kept.clone(), None),
            None => _ = self.remove_record(key),
        }
        let meta = Arc::new(meta);
        let (_, old_meta) = self.unreadable.insert(meta.clone(), None);
        publish((old, old_meta), (kept, Some(meta)), subscribers);
    }

    fn remove_record(&mut self, key: Key<'_>) -> Option<Arc<T>> {
        let (position, old) = self.table.remove(key)?;
        self.reindex(position, Some(&old), None);
        Some(old)
    }

    fn mentioned(&mut self, key: Key<'_>) {
        self.unlisted.0.remove(key);
        self.unlisted.1.remove(key);
    }

    fn reindex(&self, position: Position, old: Option<&T>, new: Option<&T>) {
        for indexer in self.indexers.iter().filter_map(|(_, indexer)| indexer.upgrade()) {
            indexer.follow(position, old, new);
        }
    }
}

fn publish<T: Record>(old: Known<T>, new: Known<T>, subscribers: &Subscribers<T>) {
    subscribers.outlets().for_each(|outlet| outlet.record_changed(old.0.as_ref(), new.0.as_ref()));
    let (old, new) = (as_metadata(old), as_metadata(new));
    subscribers.outlets().for_each(|outlet| outlet.metadata_changed(old.as_ref(), new.as_ref()));
}

/// An object's entries in `table` and in `unreadable`.
type Known<T> = (Option<Arc<T>>, Option<Arc<Meta>>);

fn as_metadata<T: Record>((record, unreadable): Known<T>) -> Option<Arc<dyn HasMeta>> {
    unreadable.map(|meta| meta as _).or(record.map(|record| record as _))
}
