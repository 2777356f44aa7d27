//! The state of one watch: its records, its subscribers and how far it has read. Synchronous, and free of I/O.

mod objects;
mod subscribers;
#[cfg(test)]
mod tests;

use client::{Change, WatchProgress};
use model::{Decoded, Encoding, Header, Meta, Name, Parts, Record};

use self::subscribers::Subscribers;
pub(crate) use self::{
    objects::Objects,
    subscribers::{AnySubscribers, Outlet, SubscriberId},
};
use crate::{
    query::{Need, Scope},
    table::Key,
};

/// Why the current stream should be abandoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Restart {
    /// Watch with a short timeout, which makes the server send a bookmark soon.
    ForBookmark,
    Relist,
}

/// The server's state at some moment after a `catch_up` call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    /// The last call that was made before the server was asked.
    pub(crate) covers: u64,
    pub(crate) version: u64,
    pub(crate) census: Option<Census>,
}

/// How many objects there were at a [`Goal`]'s version, and the version of the newest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    pub(crate) count: usize,
    pub(crate) newest: u64,
}

pub(crate) struct Cache<T> {
    pub(crate) objects: Objects<T>,
    pub(crate) subscribers: Subscribers<T>,
    /// A field selector that every subscriber so far has agreed to.
    pub(crate) narrowing: Option<&'static str>,
    /// What any subscriber so far has read.
    parts: Parts,
    pub(crate) restart: Option<Restart>,
    pub(crate) progress: WatchProgress,
    /// Whether a list has completed under the present narrowing.
    listed: bool,
    /// The version that the records reflect. `None` until a list completes, and during every later one.
    position: Option<Name>,
    /// A census moved `position` here, ahead of the stream, whose events up to this version are now history.
    skip_through: Option<u64>,
    goal: Option<Goal>,
    /// The `catch_up` calls that the list in progress will answer.
    list_covers: u64,
}

impl<T: Record> Cache<T> {
    pub(crate) fn new(scope: Scope, narrowing: Option<&'static str>) -> Self {
        Self {
            objects: Objects::new(scope),
            subscribers: Subscribers::default(),
            narrowing,
            parts: Parts::NONE,
            restart: None,
            progress: WatchProgress::default(),
            listed: false,
            position: None,
            skip_through: None,
            goal: None,
            list_covers: 0,
        }
    }

    /// Replays the records to a new subscriber.
    pub(crate) fn join(&mut self, outlet: Outlet<T>, need: Need) -> SubscriberId {
        self.objects.replay(&outlet);
        self.subscribers.join(outlet, need, self.listed)
    }

    /// Drops the narrowing unless it is `acceptable`, and returns whether that takes a new list.
    pub(crate) fn widen_unless(&mut self, acceptable: Option<&str>) -> bool {
        let widen = self.narrowing.is_some() && self.narrowing != acceptable;
        if widen {
            (self.narrowing, self.listed, self.restart) = (None, false, Some(Restart::Relist));
        }
        widen
    }

    /// Decodes these parts too from now on, and returns whether that takes a new list.
    pub(crate) fn add_parts(&mut self, parts: Parts) -> bool {
        let lacks_them = !self.parts.contains(parts) && !self.is_blank();
        self.parts = self.parts | parts;
        if lacks_them {
            (self.listed, self.restart) = (false, Some(Restart::Relist));
        }
        lacks_them
    }

    /// Sends the subscriber a `CaughtUp` once the records reflect this version.
    pub(crate) fn reach(&mut self, subscriber: SubscriberId, version: u64, token: u64) {
        self.subscribers.await_version(subscriber, version, token);
        self.check_goal();
    }

    fn saw(&self, Decoded { record, resource_version }: &Decoded<T>) {
        self.progress.saw(resource_version, false, || {
            let Meta { namespace, name, uid, .. } = record.meta().clone();
            Header { namespace, name, uid, resource_version: resource_version.clone(), initial_events_end: false }
        });
    }

    fn is_history(&self, version: Option<&Name>) -> bool {
        self.skip_through.is_some_and(|limit| version.and_then(|v| v.parse().ok()).is_some_and(|v: u64| v <= limit))
    }

    fn check_goal(&mut self) {
        self.subscribers.reached(|| self.position.as_ref()?.parse().ok());
        let Some(goal) = self.goal.filter(|_| self.listed) else { return };
        let Some(position) = self.position.as_ref().and_then(|position| position.parse::<u64>().ok()) else { return };
        if position < goal.version {
            // No object at the goal is newer than our position, so we hold each of them. If we hold no others, the
            // two states are equal, and anything in between came and went.
            if !goal.census.is_some_and(|census| census.newest <= position && census.count == self.objects.count()) {
                return;
            }
            let version = goal.version.to_string();
            self.progress.reached(&version);
            (self.position, self.skip_through) = (Some(version.into()), Some(goal.version));
        }
        self.goal = None;
        self.subscribers.caught_up(goal.covers);
    }
}

/// What the task that feeds a cache needs of it. That task is large, and is thus compiled once for all record types.
pub(crate) trait AnyCache: Send {
    fn count(&self) -> usize;
    fn narrowing(&self) -> Option<&'static str>;
    fn restart(&mut self) -> &mut Option<Restart>;
    fn progress(&self) -> &WatchProgress;
    fn subscribers(&mut self) -> &mut dyn AnySubscribers;
    fn position(&self) -> Option<&Name>;
    /// Whether the server has yet to give a list, or any part of one.
    fn is_blank(&self) -> bool;
    fn require_list(&mut self);
    /// A consistent list is about to be asked for. Its objects take effect as they arrive.
    fn begin_list(&mut self);
    fn list_item(&mut self, encoding: Encoding, bytes: &[u8]);
    fn finish_list(&mut self, version: Name);
    /// Applies an event of a watch that started at `position`.
    fn watched(&mut self, change: Change, encoding: Encoding, bytes: &[u8]);
    fn aim_for(&mut self, goal: Goal);
}

impl<T: Record> AnyCache for Cache<T> {
    fn count(&self) -> usize {
        self.objects.count()
    }

    fn narrowing(&self) -> Option<&'static str> {
        self.narrowing
    }

    fn restart(&mut self) -> &mut Option<Restart> {
        &mut self.restart
    }

    fn progress(&self) -> &WatchProgress {
        &self.progress
    }

    fn subscribers(&mut self) -> &mut dyn AnySubscribers {
        &mut self.subscribers
    }

    fn position(&self) -> Option<&Name> {
        self.position.as_ref()
    }

    fn is_blank(&self) -> bool {
        !self.listed && self.objects.count() == 0
    }

    fn require_list(&mut self) {
        (self.position, self.skip_through) = (None, None);
    }

    fn begin_list(&mut self) {
        self.require_list();
        self.list_covers = self.subscribers.asked();
        self.objects.begin_list();
        self.progress.reset();
    }

    fn list_item(&mut self, encoding: Encoding, bytes: &[u8]) {
        let decoded = T::decode_for(encoding, bytes, self.parts);
        decoded.iter().for_each(|decoded| self.saw(decoded));
        self.objects.upsert(decoded, encoding, bytes, self.parts, &self.subscribers);
    }

    fn finish_list(&mut self, version: Name) {
        if self.restart == Some(Restart::Relist) {
            return;
        }
        self.objects.finish_list(&self.subscribers);
        self.progress.reached(&version);
        (self.listed, self.position) = (true, Some(version));
        self.subscribers.listed(self.list_covers);
        self.check_goal();
    }

    fn watched(&mut self, change: Change, encoding: Encoding, bytes: &[u8]) {
        let version = match change {
            Change::Added | Change::Modified => {
                let decoded = T::decode_for(encoding, bytes, self.parts);
                let version = match &decoded {
                    Ok(Decoded { resource_version, .. }) => Some(resource_version.clone()),
                    Err(_) => Header::decode(encoding, bytes).ok().map(|header| header.resource_version),
                };
                if self.is_history(version.as_ref()) {
                    return;
                }
                decoded.iter().for_each(|decoded| self.saw(decoded));
                self.objects.upsert(decoded, encoding, bytes, self.parts, &self.subscribers);
                version
            }
            Change::Deleted | Change::Bookmark => {
                let Ok(header) = Header::decode(encoding, bytes) else { return };
                if self.is_history(Some(&header.resource_version)) {
                    return;
                }
                if change == Change::Deleted {
                    self.objects.remove(Key { namespace: &header.namespace, name: &header.name }, &self.subscribers);
                    self.progress.saw(&header.resource_version, true, || header.clone());
                }
                Some(header.resource_version)
            }
        };
        if let Some(version) = version.filter(|version| !version.is_empty()) {
            self.progress.reached(&version);
            (self.position, self.skip_through) = (Some(version), None);
            self.check_goal();
        }
    }

    fn aim_for(&mut self, goal: Goal) {
        self.goal = Some(goal);
        self.check_goal();
    }
}
