//! The revisions at which an object is known to be in the new form, so that later passes need not repeat the first.
//!
//! An etcd restore leaves this true. An object that it takes back returns to a revision that was never known, and a
//! revision that it frees goes to a new write. Forgetting a revision costs a request, so the saved text has a limit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

/// How many unbroken runs of revisions are saved.
const SAVED_RUNS: usize = 2000;
/// How far past the first list the saved runs are read.
const SAVED_SPAN: u64 = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Saved")]
pub(super) struct Revisions {
    /// The revision of the first list.
    listed: Option<u64>,
    /// No write in the old form can come after this revision.
    drained: Option<u64>,
    /// What rewrites returned, as a bitmap in words of 64 revisions.
    confirmed: BTreeMap<u64, u64>,
}

impl Revisions {
    pub(super) fn listed(&self) -> Option<u64> {
        self.listed
    }

    /// Notes a new list. It is `drained` if it began when no write in the old form could still land.
    pub(super) fn note_list(&mut self, revision: Option<u64>, drained: bool) {
        self.listed = self.listed.or(revision);
        if drained {
            // A restore may have set the revision back. A server without numbers has only the first pass to go by.
            let revision = revision.unwrap_or(0);
            self.drained = Some(self.drained.map_or(revision, |earlier| earlier.min(revision)));
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.drained.is_some()
    }

    pub(super) fn insert(&mut self, revision: Option<u64>) {
        if let Some(revision) = revision.filter(|_| !self.covers(revision)) {
            *self.confirmed.entry(revision / 64).or_default() |= 1 << (revision % 64);
        }
    }

    pub(super) fn covers(&self, revision: Option<u64>) -> bool {
        let Some(revision) = revision else { return self.is_drained() };
        self.drained.is_some_and(|drained| revision > drained)
            || self.confirmed.get(&(revision / 64)).is_some_and(|word| word & (1 << (revision % 64)) != 0)
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    listed: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    drained: Option<u64>,
    /// `[gap, length]` for each run after `listed`, where the gap counts from the end of the run before.
    ours: Vec<[u64; 2]>,
}

impl Serialize for Revisions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { listed, drained, ref confirmed } = *self;
        let first = listed.unwrap_or(u64::MAX);
        let revisions = confirmed
            .range(first / 64..)
            .flat_map(|(index, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index * 64 + bit));
        let (mut offsets, mut end) = (revisions.filter_map(|revision| revision.checked_sub(first)).peekable(), 0);
        let runs = std::iter::from_fn(|| {
            let start = offsets.next().filter(|start| *start < SAVED_SPAN)?;
            let gap = start - end;
            end = start + 1;
            while offsets.next_if_eq(&end).is_some() {
                end += 1;
            }
            Some([gap, end - start])
        });
        Saved { listed, drained, ours: runs.take(SAVED_RUNS).collect() }.serialize(serializer)
    }
}

impl From<Saved> for Revisions {
    fn from(Saved { listed, drained, ours }: Saved) -> Self {
        let (mut revisions, mut end) = (Self { listed, drained, confirmed: BTreeMap::new() }, 0_u64);
        for [gap, length] in ours {
            let start = end.saturating_add(gap).min(SAVED_SPAN);
            end = start.saturating_add(length).min(SAVED_SPAN);
            (start..end).for_each(|offset| revisions.insert(listed.and_then(|listed| listed.checked_add(offset))));
        }
        revisions
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_confirmed_revisions_and_those_after_the_wait_are_covered() {
        let mut revisions = Revisions::default();
        let covered = |revisions: &Revisions| [7, 8, 101, 102, 111].map(|revision| revisions.covers(Some(revision)));
        revisions.note_list(Some(100), false);
        revisions.insert(Some(8));
        revisions.insert(Some(102));
        assert_eq!(covered(&revisions), [false, true, false, true, false]);
        revisions.note_list(Some(110), true);
        revisions.note_list(Some(120), true);
        assert_eq!(covered(&revisions), [false, true, false, true, true]);
        revisions.note_list(Some(100), true);
        assert_eq!(covered(&revisions), [false, true, true, true, true]);
    }

    #[test]
    fn absurd_saved_runs_are_cut_short() {
        let saved = json!({"listed": u64::MAX - 9, "ours": [[SAVED_SPAN - 5, u64::MAX], [9, 9]]});
        assert!(serde_json::from_value::<Revisions>(saved).unwrap().confirmed.is_empty());
    }

    #[test]
    fn saving_keeps_the_first_runs_and_adds_nothing() {
        let mut revisions = Revisions::default();
        revisions.note_list(Some(300), false);
        (1..30_000).filter(|revision| revision % 3 != 0).for_each(|revision| revisions.insert(Some(revision)));
        let loaded: Revisions = serde_json::from_value(json!(revisions)).unwrap();
        let kept = (301..30_000).filter(|revision| revision % 3 != 0).take(2 * SAVED_RUNS);
        assert!((0..30_000).filter(|revision| loaded.covers(Some(*revision))).eq(kept));
    }
}
