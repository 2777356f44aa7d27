//! Decides which occurrences become writes, so that a stuck object cannot flood etcd.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
    time::Duration,
};

use tokio::time::Instant;

use super::{Entry, Event, ObjectRef};
use crate::TokenBucket;

const COMBINED_PREFIX: &str = "(combined from similar events): ";
const COMBINE_FROM: usize = 10;
const COMBINE_WITHIN: Duration = Duration::from_secs(600);
const SPAM_BURST: u32 = 25;
const SPAM_REFILL: Duration = Duration::from_secs(300);
const SERIES_ENDS_AFTER: Duration = Duration::from_secs(360);
const SERIES_REFRESH: Duration = Duration::from_secs(1800);
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct Correlator {
    hasher: RandomState,
    similar: Recent<Similar>,
    spam: Recent<TokenBucket>,
    repeats: Recent<(i64, u32)>,
    series: Recent<Series>,
}

struct Similar {
    messages: HashSet<u64>,
    seen_at: Instant,
}

struct Series {
    first: i64,
    count: u32,
    seen_at: Instant,
    written_at: Instant,
    unwritten: Option<Box<Entry>>,
}

impl Correlator {
    /// What to write for this occurrence, if anything.
    pub(super) fn observe(&mut self, entry: Entry, now: Instant) -> Option<Entry> {
        if entry.action.is_some() { self.observe_series(entry, now) } else { self.observe_core(entry, now) }
    }

    /// Forgets series that have ended, and returns the counts that are due to be written.
    pub(super) fn sweep(&mut self, now: Instant) -> Vec<Entry> {
        let mut due = Vec::new();
        self.series.retain(|series| {
            let ended = now - series.seen_at >= SERIES_ENDS_AFTER;
            if ended || now - series.written_at >= SERIES_REFRESH {
                due.extend(series.unwritten.take().map(|entry| *entry));
                series.written_at = now;
            }
            !ended
        });
        due
    }

    pub(super) fn take_unwritten(&mut self) -> Vec<Entry> {
        let mut due = Vec::new();
        self.series.retain(|series| {
            due.extend(series.unwritten.take().map(|entry| *entry));
            true
        });
        due
    }

    fn observe_series(&mut self, entry: Entry, now: Instant) -> Option<Entry> {
        let Event { related, reason, message, .. } = &entry.event;
        let key = self.key((self.subject(&entry), entry.action, reason, message, related.as_deref().map(by_content)));
        let fresh = || Series { first: entry.first, count: 0, seen_at: now, written_at: now, unwritten: None };
        let series = self.series.get_or(key, fresh);
        (series.count, series.seen_at) = (series.count.saturating_add(1), now);
        let entry = Entry { first: series.first, count: series.count, ..entry };
        // The second occurrence shows that there is a series. Later ones wait for a sweep.
        if entry.count <= 2 {
            return Some(entry);
        }
        series.unwritten = Some(Box::new(entry));
        None
    }

    fn observe_core(&mut self, mut entry: Entry, now: Instant) -> Option<Entry> {
        let subject = self.subject(&entry);
        let group = self.key((subject, entry.event.reason));
        let mut identity = self.key((group, &entry.event.message));

        let similar = self.similar.get_or(group, || Similar { messages: HashSet::new(), seen_at: now });
        if now - std::mem::replace(&mut similar.seen_at, now) > COMBINE_WITHIN {
            similar.messages.clear();
        }
        if similar.messages.len() < COMBINE_FROM - 1 {
            similar.messages.insert(identity);
        } else if !similar.messages.contains(&identity) {
            entry.event.message = format!("{COMBINED_PREFIX}{}", entry.event.message).into();
            identity = group;
        }

        let (first, count) = self.repeats.get_or(identity, || (entry.first, 0));
        *count = count.saturating_add(1);
        (entry.first, entry.count) = (*first, *count);
        self.spam.get_or(subject, || TokenBucket::new(SPAM_REFILL, SPAM_BURST, now)).try_take(now).then_some(entry)
    }

    fn subject(&self, entry: &Entry) -> u64 {
        self.key((&*entry.source, by_content(&entry.event.regarding), entry.event.warning))
    }

    fn key(&self, parts: impl Hash) -> u64 {
        self.hasher.hash_one(parts)
    }
}

/// Interned text hashes by address, and our keys outlive the text.
fn by_content(object: &ObjectRef) -> impl Hash {
    (&*object.api_version, &*object.kind, &*object.namespace, &object.name, object.uid.to_string())
}

/// A cache of at least the [`REMEMBERED`] most recently used keys, and at most twice that.
struct Recent<V> {
    young: HashMap<u64, V>,
    old: HashMap<u64, V>,
}

impl<V> Default for Recent<V> {
    fn default() -> Self {
        Self { young: HashMap::new(), old: HashMap::new() }
    }
}

impl<V> Recent<V> {
    fn get_or(&mut self, key: u64, fresh: impl FnOnce() -> V) -> &mut V {
        let aged = self.old.remove(&key);
        if self.young.len() >= REMEMBERED && !self.young.contains_key(&key) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.entry(key).or_insert_with(|| aged.unwrap_or_else(fresh))
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        for generation in [&mut self.young, &mut self.old] {
            generation.retain(|_, value| keep(value));
            generation.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, action: Option<&'static str>, message: &str, stamp: i64) -> Entry {
        let (api_version, kind, namespace) = ("v1".into(), "Pod".into(), "default".into());
        let regarding = ObjectRef { api_version, kind, namespace, name: name.into(), uid: name.into() };
        let event = Event::warning(regarding, "Failed", message);
        Entry { event, source: "test".into(), action, first: stamp, last: stamp, count: 1, failures: 0 }
    }

    #[test]
    fn core_repeats_count_up_until_the_burst_is_spent() {
        let (mut correlator, now) = (Correlator::default(), Instant::now());
        let mut repeat =
            |stamp, now| correlator.observe(entry("a", None, "same", stamp), now).map(|e| (e.first, e.count));
        let written: Vec<_> = (1..=40).filter_map(|stamp| repeat(stamp, now)).collect();
        assert_eq!(written, (1..=25).map(|count| (1, count)).collect::<Vec<_>>());
        assert_eq!(repeat(41, now + SPAM_REFILL), Some((1, 41)));
        assert!(correlator.observe(entry("b", None, "same", 42), now).is_some());
    }

    #[test]
    fn core_messages_combine_from_the_tenth_until_a_quiet_spell() {
        let (mut correlator, now) = (Correlator::default(), Instant::now());
        let mut distinct = |stamp: i64, now| {
            let written = correlator.observe(entry("a", None, &format!("m{stamp}"), stamp), now).unwrap();
            (written.event.message.into_string(), written.first, written.count)
        };
        (1..=9).for_each(|stamp| assert_eq!(distinct(stamp, now), (format!("m{stamp}"), stamp, 1)));
        assert_eq!(distinct(10, now), ("(combined from similar events): m10".into(), 10, 1));
        assert_eq!(distinct(11, now), ("(combined from similar events): m11".into(), 10, 2));
        assert_eq!(distinct(12, now + 2 * COMBINE_WITHIN), ("m12".into(), 12, 1));
    }

    #[test]
    fn a_series_is_written_twice_and_then_when_it_ends() {
        let (mut correlator, now) = (Correlator::default(), Instant::now());
        let occur = |correlator: &mut Correlator, message, stamp| {
            correlator.observe(entry("a", Some("Act"), message, stamp), now).map(|e| (e.first, e.count))
        };
        let written: Vec<_> = (1..=5).filter_map(|stamp| occur(&mut correlator, "same", stamp)).collect();
        assert_eq!(written, [(1, 1), (1, 2)]);
        assert_eq!(occur(&mut correlator, "other", 6), Some((6, 1)));
        assert!(correlator.sweep(now + SERIES_ENDS_AFTER / 2).is_empty());
        let ended = correlator.sweep(now + SERIES_ENDS_AFTER);
        assert_eq!(ended.iter().map(|e| (e.first, e.last, e.count)).collect::<Vec<_>>(), [(1, 5, 5)]);
        assert_eq!(occur(&mut correlator, "same", 7), Some((7, 1)));
    }

    #[test]
    fn the_cache_is_bounded_and_keeps_what_is_in_use() {
        let mut recent = Recent::default();
        for key in 1..10 * REMEMBERED as u64 {
            *recent.get_or(0, || 0) += 1;
            recent.get_or(key, || 0);
            assert_eq!(*recent.get_or(0, || 0), key);
            assert!(recent.young.len() + recent.old.len() <= 2 * REMEMBERED);
        }
    }
}
