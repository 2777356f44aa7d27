//! Who listens to a watch, and which markers each is owed.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use client::Error;
use model::{Parts, Record};
use tokio::sync::watch;

use crate::{Event, Filter, HasMeta, MetadataEvent, WatchId, mailbox::Mailbox, query::Need};

pub(crate) enum Outlet<T> {
    /// With a filter, the subscriber is sent only news of the records that pass it.
    Records(Arc<Mailbox<Event<T>>>, Parts, Option<Filter<T>>),
    Metadata(Arc<Mailbox<MetadataEvent>>, WatchId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SubscriberId(u64);

enum Marker {
    Synced,
    CaughtUp(u64),
    Failed(Error),
}

impl Marker {
    fn into_event<T: ?Sized>(self) -> Event<T> {
        match self {
            Self::Synced => Event::Synced,
            Self::CaughtUp(token) => Event::CaughtUp(token),
            Self::Failed(error) => Event::Failed(error),
        }
    }
}

impl<T: Record> Outlet<T> {
    pub(super) fn record_changed(&self, old: Option<&Arc<T>>, new: Option<&Arc<T>>) {
        let Self::Records(mailbox, parts, filter) = self else { return };
        if filter.is_some_and(|passes| !old.into_iter().chain(new).any(|record| passes(record))) {
            return;
        }
        let is_news = old.zip(new).is_none_or(|(old, new)| old.differs_for(new, *parts));
        if is_news || filter.is_none() {
            Event::between(old, new, |event| mailbox.push_waking_if(is_news, event));
        }
    }

    pub(super) fn metadata_changed(&self, old: Option<&Arc<dyn HasMeta>>, new: Option<&Arc<dyn HasMeta>>) {
        if let Self::Metadata(mailbox, id) = self {
            let is_news = old.zip(new).is_none_or(|(old, new)| old.metadata() != new.metadata());
            Event::between(old, new, |event| mailbox.push_waking_if(is_news, (*id, event)));
        }
    }

    fn mark(&self, marker: Marker) {
        match self {
            Self::Records(mailbox, ..) => mailbox.push(marker.into_event()),
            Self::Metadata(mailbox, id) => mailbox.push((*id, marker.into_event())),
        }
    }
}

struct Subscriber<T> {
    id: SubscriberId,
    outlet: Outlet<T>,
    need: Need,
    synced: bool,
    /// Unanswered `catch_up` calls: their number on this watch, and the subscriber's token.
    waiting: VecDeque<(u64, u64)>,
    /// Unanswered `reach` calls: the version and the token.
    versions: BTreeSet<(u64, u64)>,
}

impl<T: Record> Subscriber<T> {
    fn sync(&mut self) {
        if !std::mem::replace(&mut self.synced, true) {
            self.outlet.mark(Marker::Synced);
        }
    }

    fn answer(&mut self, covers: u64) {
        while let Some((_, token)) = self.waiting.pop_front_if(|(call, _)| *call <= covers) {
            self.outlet.mark(Marker::CaughtUp(token));
        }
    }
}

pub(crate) struct Subscribers<T> {
    all: Vec<Subscriber<T>>,
    joined: u64,
    asked: u64,
    /// The number of the last `catch_up` call that the watch has satisfied.
    answered: watch::Sender<u64>,
    failure: Option<Error>,
}

impl<T> Default for Subscribers<T> {
    fn default() -> Self {
        Self { all: Vec::new(), joined: 0, asked: 0, answered: watch::Sender::new(0), failure: None }
    }
}

impl<T: Record> Subscribers<T> {
    pub(super) fn outlets(&self) -> impl Iterator<Item = &Outlet<T>> {
        self.all.iter().map(|subscriber| &subscriber.outlet)
    }

    pub(super) fn join(&mut self, outlet: Outlet<T>, need: Need, listed: bool) -> SubscriberId {
        self.joined += 1;
        let id = SubscriberId(self.joined);
        let mut subscriber =
            Subscriber { id, outlet, need, synced: false, waiting: VecDeque::new(), versions: BTreeSet::new() };
        if listed {
            subscriber.sync();
        } else if let Some(error) = self.failure.clone().filter(|_| need != Need::IfServed) {
            subscriber.outlet.mark(Marker::Failed(error));
        }
        self.all.push(subscriber);
        id
    }

    pub(crate) fn leave(&mut self, id: SubscriberId) {
        self.all.retain(|subscriber| subscriber.id != id);
    }

    /// Whether this subscriber has yet to be sent its `Synced`.
    pub(crate) fn is_syncing(&self, id: SubscriberId) -> bool {
        self.all.iter().any(|subscriber| subscriber.id == id && !subscriber.synced)
    }

    pub(crate) fn ask(&mut self, id: SubscriberId, token: u64) {
        self.asked += 1;
        if let Some(subscriber) = self.all.iter_mut().find(|subscriber| subscriber.id == id) {
            subscriber.waiting.push_back((self.asked, token));
        }
    }

    pub(super) fn await_version(&mut self, id: SubscriberId, version: u64, token: u64) {
        if let Some(subscriber) = self.all.iter_mut().find(|subscriber| subscriber.id == id) {
            subscriber.versions.insert((version, token));
        }
    }

    /// `position` is only called if someone waits.
    pub(super) fn reached(&mut self, position: impl Fn() -> Option<u64>) {
        for Subscriber { versions, outlet, .. } in &mut self.all {
            while let Some(&(_, token)) = versions.first().filter(|(version, _)| position() >= Some(*version)) {
                versions.pop_first();
                outlet.mark(Marker::CaughtUp(token));
            }
        }
    }

    pub(super) fn listed(&mut self, covers: u64) {
        self.failure = None;
        self.all.iter_mut().for_each(Subscriber::sync);
        self.caught_up(covers);
    }

    pub(super) fn caught_up(&mut self, covers: u64) {
        self.all.iter_mut().for_each(|subscriber| subscriber.answer(covers));
        self.answered.send_modify(|answered| *answered = covers.max(*answered));
    }
}

/// [`Subscribers`] of any record type.
pub(crate) trait AnySubscribers {
    fn needs(&self) -> Vec<Need>;
    fn asked(&self) -> u64;
    fn answered(&self) -> watch::Receiver<u64>;
    fn failed(&mut self, error: &Error);
    /// Lets the subscribers with this need go on without the resource.
    fn excuse(&mut self, need: Need);
    /// Discovery, asked after call number `covers`, does not list the resource. Only some can live with that.
    fn unserved(&mut self, covers: u64, error: &Error);
}

impl<T: Record> AnySubscribers for Subscribers<T> {
    fn needs(&self) -> Vec<Need> {
        self.all.iter().map(|subscriber| subscriber.need).collect()
    }

    fn asked(&self) -> u64 {
        self.asked
    }

    fn answered(&self) -> watch::Receiver<u64> {
        self.answered.subscribe()
    }

    fn failed(&mut self, error: &Error) {
        self.outlets().for_each(|outlet| outlet.mark(Marker::Failed(error.clone())));
        self.failure = Some(error.clone());
    }

    fn excuse(&mut self, need: Need) {
        for subscriber in self.all.iter_mut().filter(|subscriber| subscriber.need == need) {
            subscriber.sync();
            subscriber.answer(self.asked);
        }
    }

    fn unserved(&mut self, covers: u64, error: &Error) {
        for subscriber in &mut self.all {
            if subscriber.need == Need::IfServed {
                subscriber.sync();
                subscriber.answer(covers);
            } else {
                subscriber.outlet.mark(Marker::Failed(error.clone()));
            }
        }
        self.failure = Some(error.clone());
    }
}
