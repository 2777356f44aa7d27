//! Random histories against a simulated server: lagging watches, abandoned lists, bad objects and late subscribers.

use std::{collections::BTreeMap, sync::Arc};

use model::{DecodeError, Format, Meta};
use serde_json::{Value, json};

use super::*;
use crate::{Event, HasMeta, WatchId, mailbox::Mailbox};

#[derive(Debug, PartialEq)]
struct Thing {
    meta: Meta,
    size: u64,
}

impl Record for Thing {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let size = serde_json::from_value(serde_json::from_slice::<Value>(bytes)?["size"].take())?;
        Ok(Decoded { record: Self { meta, size }, resource_version })
    }
}

#[derive(Clone, Copy)]
struct Object {
    uid: usize,
    version: usize,
    /// `None` makes the object undecodable.
    size: Option<u64>,
}

impl Object {
    fn bytes(self, name: u8) -> Vec<u8> {
        let [name, uid, version] = [name.into(), self.uid, self.version].map(|number| number.to_string());
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": version});
        json!({"metadata": metadata, "size": self.size}).to_string().into()
    }
}

type Snapshot = BTreeMap<u8, Object>;

/// A subscriber's view, which checks each event against the ones before.
struct View<T: ?Sized> {
    records: BTreeMap<u8, Arc<T>>,
    synced: bool,
}

impl<T: HasMeta + ?Sized> View<T> {
    fn new() -> Self {
        Self { records: BTreeMap::new(), synced: false }
    }

    fn apply(&mut self, event: Event<T>) -> Option<u64> {
        let name = |record: &Arc<T>| record.metadata().name.parse::<u8>().unwrap();
        match event {
            Event::Added(new) => assert!(self.records.insert(name(&new), new).is_none()),
            Event::Updated { old, new } => {
                assert_eq!(old.metadata().uid, new.metadata().uid);
                assert!(Arc::ptr_eq(&old, &self.records.insert(name(&new), new).unwrap()));
            }
            Event::Deleted(old) => assert!(Arc::ptr_eq(&old, &self.records.remove(&name(&old)).unwrap())),
            Event::Synced => assert!(!std::mem::replace(&mut self.synced, true)),
            Event::CaughtUp(token) => return Some(token).inspect(|_| assert!(self.synced)),
            Event::Failed(error) => panic!("{error}"),
        }
        None
    }
}

struct Listener {
    id: SubscriberId,
    records: (Arc<Mailbox<Event<Thing>>>, View<Thing>),
    metadata: (Arc<Mailbox<crate::MetadataEvent>>, View<dyn HasMeta>),
    unanswered: usize,
}

struct World {
    random: fastrand::Rng,
    /// The server's state at each version, and the name that the step to it changed, if any of ours.
    history: Vec<(Snapshot, Option<u8>)>,
    cache: Cache<Thing>,
    /// The last version that the open stream has sent.
    stream: usize,
    listeners: Vec<Listener>,
    /// The newest version that a subscriber has been promised.
    promised: usize,
}

impl World {
    fn now(&self) -> usize {
        self.history.len() - 1
    }

    fn position(&self) -> Option<usize> {
        self.cache.position().map(|version| version.parse().unwrap())
    }

    fn write(&mut self) {
        let (mut state, version) = (self.history[self.now()].0.clone(), self.now() + 1);
        let (name, size) = (self.random.u8(..5), self.random.choice([Some(1), Some(1), Some(2), None]).unwrap());
        let changed = match (self.random.u8(..3), state.get(&name)) {
            (0, _) => None,
            (1, Some(_)) => state.remove(&name).map(|_| name),
            (_, old) => {
                state.insert(name, Object { uid: old.map_or(version, |old| old.uid), version, size });
                Some(name)
            }
        };
        self.history.push((state, changed));
    }

    fn list(&mut self, complete: bool) {
        self.cache.begin_list();
        let state = &self.history[self.now()].0;
        for (name, object) in state.iter().take(if complete { usize::MAX } else { self.random.usize(..4) }) {
            self.cache.list_item(Encoding::Json, &object.bytes(*name));
        }
        if complete {
            self.stream = self.now();
            self.cache.finish_list(self.stream.to_string().into());
        }
    }

    fn deliver(&mut self) {
        if self.position().is_none() || self.stream == self.now() {
            return;
        }
        self.stream += 1;
        let (state, Some(name)) = &self.history[self.stream] else { return };
        let (change, object) = match state.get(name) {
            Some(object) => (Change::Modified, *object),
            None => (Change::Deleted, Object { version: self.stream, ..self.history[self.stream - 1].0[name] }),
        };
        self.cache.watched(change, Encoding::Json, &object.bytes(*name));
    }

    fn probe(&mut self) {
        let state = &self.history[self.now()].0;
        let newest = state.values().map(|object| object.version as u64).max().unwrap_or_default();
        let (covers, census) = (self.cache.subscribers.asked(), Some(Census { count: state.len(), newest }));
        self.cache.aim_for(Goal { covers, version: self.now() as u64, census });
    }

    fn join(&mut self) {
        let (records, metadata) = (Arc::<Mailbox<_>>::default(), Arc::<Mailbox<_>>::default());
        let id = self.cache.join(Outlet::Records(records.clone(), Parts::DEFAULT, None), Need::Always);
        self.cache.join(Outlet::Metadata(metadata.clone(), WatchId(0)), Need::Always);
        let (records, metadata) = ((records, View::new()), (metadata, View::new()));
        self.listeners.push(Listener { id, records, metadata, unanswered: 0 });
    }

    fn ask(&mut self) {
        let (token, asker) = (self.now() as u64, self.random.usize(..self.listeners.len()));
        self.listeners[asker].unanswered += 1;
        self.cache.subscribers.ask(self.listeners[asker].id, token);
    }

    fn check(&mut self) {
        let position = self.position();
        for Listener { records: (mailbox, records), metadata: (metas, metadata), unanswered, .. } in &mut self.listeners
        {
            while let Some(event) = mailbox.pop() {
                assert!(!matches!(&event, Event::Updated { old, new } if old == new));
                if let Some(token) = records.apply(event) {
                    (*unanswered, self.promised) = (*unanswered - 1, self.promised.max(token as usize));
                }
            }
            while let Some((_, event)) = metas.pop() {
                metadata.apply(event);
            }
            let Some(position) = position else { continue };
            assert!(position >= self.promised, "a marker came early, or the view went back in time");
            let state = &self.history[position].0;
            assert!(records.synced && metadata.records.keys().eq(state.keys()));
            assert!(records.records.keys().all(|name| state.contains_key(name)));
            for (name, object) in state {
                let (uid, record) = (object.uid.to_string(), records.records.get(name));
                assert_eq!(metadata.records[name].metadata().uid.to_string(), uid);
                assert!(record.is_none_or(|record| record.meta.uid.to_string() == uid));
                assert!(object.size.is_none() || object.size == record.map(|record| record.size));
            }
        }
    }
}

#[test]
fn subscribers_see_exactly_the_state_at_the_position_and_markers_never_come_early() {
    for seed in 0..150 {
        let mut world = World {
            random: fastrand::Rng::with_seed(seed),
            history: vec![Default::default()],
            cache: Cache::new(Scope::default(), None),
            stream: 0,
            listeners: Vec::new(),
            promised: 0,
        };
        world.join();
        for _ in 0..200 {
            match world.random.u8(..100) {
                0..35 => world.write(),
                35..70 => world.deliver(),
                70..80 => world.ask(),
                80..92 => world.probe(),
                92..94 => world.stream = world.position().unwrap_or_default(),
                94..97 => world.list(true),
                97..99 => world.list(false),
                _ => world.join(),
            }
            world.check();
        }
        if world.position().is_none() {
            world.list(true);
        }
        world.probe();
        (0..world.history.len()).for_each(|_| world.deliver());
        world.check();
        assert!(world.listeners.iter().all(|listener| listener.unanswered == 0), "seed {seed}: a call is unanswered");
    }
}

#[test]
fn a_bad_object_keeps_its_record_and_a_nameless_one_proves_nothing_gone() {
    let mut cache = Cache::<Thing>::new(Scope::default(), None);
    let mut list = |items: &[Vec<u8>]| {
        cache.begin_list();
        items.iter().for_each(|item| cache.list_item(Encoding::Json, item));
        cache.finish_list("9".into());
        cache.objects.table.records().map(|thing| thing.size).collect::<Vec<_>>()
    };
    let sized = |size| Object { uid: 1, version: 1, size }.bytes(1);
    assert_eq!(list(&[sized(Some(7))]), [7]);
    assert_eq!(list(&[sized(None)]), [7]);
    assert_eq!(list(&[br#"{"metadata": 3}"#.to_vec()]), [7]);
    assert!(list(&[]).is_empty());
}

#[test]
fn an_object_whose_add_is_still_queued_is_deleted_when_a_list_omits_it() {
    let (mut cache, mailbox) = (Cache::<Thing>::new(Scope::default(), None), Arc::<Mailbox<_>>::default());
    cache.join(Outlet::Records(mailbox.clone(), Parts::DEFAULT, None), Need::Always);
    cache.finish_list("1".into());
    cache.watched(Change::Added, Encoding::Json, &Object { uid: 2, version: 2, size: Some(1) }.bytes(1));
    cache.begin_list();
    cache.finish_list("3".into());
    let events = mailbox.pop_many(usize::MAX);
    assert!(matches!(&events[..], [Event::Synced, Event::Added(a), Event::Deleted(b)] if Arc::ptr_eq(a, b)));
    assert_eq!(cache.objects.table.len(), 0);
}

#[test]
fn a_filter_lets_through_the_changes_into_and_out_of_it() {
    let (mut cache, mailbox) = (Cache::<Thing>::new(Scope::default(), None), Arc::<Mailbox<_>>::default());
    cache.join(Outlet::Records(mailbox.clone(), Parts::DEFAULT, Some(|thing| thing.size == 3)), Need::Always);
    for (version, size) in (1..).zip([1, 2, 3, 4, 5]) {
        cache.watched(Change::Modified, Encoding::Json, &Object { uid: 1, version, size: Some(size) }.bytes(1));
    }
    let sizes = |event| if let Event::Updated::<Thing> { old, new } = event { [old.size, new.size] } else { panic!() };
    assert_eq!(Vec::from_iter(mailbox.pop_many(usize::MAX).into_iter().map(sizes)), [[2, 3], [3, 4]]);
}

#[test]
fn a_version_is_known_only_while_the_record_is_true_of_it() {
    let mut cache = Cache::<Thing>::new(Scope::default(), None);
    let versions = [(5, Some(1)), (6, Some(1)), (7, None), (8, Some(1))].map(|(version, size)| {
        cache.watched(Change::Modified, Encoding::Json, &Object { uid: 1, version, size }.bytes(1));
        cache.objects.table.get_with_version(Key { namespace: "", name: "1" }).map(|(_, version)| version.get())
    });
    assert_eq!(versions, [Some(5), Some(6), None, Some(8)]);
}
