//! Tells our own writes from everyone else's, so that the second pass need not repeat the first.
//!
//! Forgetting a revision costs a request, never safety, so both the memory and the saved text have a limit.

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How many revisions are remembered, at a bit each.
const SPAN: usize = 8 << 20;
/// How many unbroken runs of revisions are saved.
const SAVED_RUNS: usize = 2000;

/// The revisions at which an object is known to be in the new form, once the first pass is over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Revisions {
    /// The revision of the first pass's list. Whatever has not been written since was in that list.
    listed: Option<u64>,
    /// Offsets from `listed`.
    #[serde(serialize_with = "to_runs", deserialize_with = "from_runs")]
    ours: FixedBitSet,
}

impl Revisions {
    pub(super) fn since(listed: Option<u64>) -> Self {
        Self { listed, ours: FixedBitSet::new() }
    }

    pub(super) fn listed(&self) -> Option<u64> {
        self.listed
    }

    pub(super) fn insert(&mut self, revision: Option<u64>) {
        if let Some(offset) = self.offset(revision).filter(|offset| (1..SPAN).contains(offset)) {
            self.ours.grow_and_insert(offset);
        }
    }

    pub(super) fn covers(&self, revision: Option<u64>) -> bool {
        self.offset(revision).is_some_and(|offset| offset == 0 || self.ours.contains(offset))
    }

    fn offset(&self, revision: Option<u64>) -> Option<usize> {
        revision?.saturating_sub(self.listed?).try_into().ok()
    }
}

/// Writes `[gap, length]` for each run, where the gap counts from the end of the run before.
fn to_runs<S: Serializer>(offsets: &FixedBitSet, serializer: S) -> Result<S::Ok, S::Error> {
    let (mut offsets, mut end) = (offsets.ones().peekable(), 0);
    let runs = std::iter::from_fn(|| {
        let start = offsets.next()?;
        let gap = start - end;
        end = start + 1;
        while offsets.next_if_eq(&end).is_some() {
            end += 1;
        }
        Some([gap, end - start])
    });
    serializer.collect_seq(runs.take(SAVED_RUNS))
}

fn from_runs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FixedBitSet, D::Error> {
    let (mut offsets, mut end) = (FixedBitSet::new(), 0_usize);
    for [gap, length] in Vec::<[usize; 2]>::deserialize(deserializer)? {
        let start = end.saturating_add(gap).min(SPAN);
        end = start.saturating_add(length).min(SPAN);
        offsets.grow(end);
        offsets.insert_range(start..end);
    }
    Ok(offsets)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_old_revisions_and_our_own_are_covered() {
        let mut revisions = Revisions::since(Some(100));
        revisions.insert(Some(102));
        let covered = [7, 100, 101, 102, 103].map(|revision| revisions.covers(Some(revision)));
        assert_eq!(covered, [true, true, false, true, false]);
        assert!(!revisions.covers(None));
        assert!(!Revisions::since(None).covers(Some(1)));
    }

    #[test]
    fn a_distant_revision_is_forgotten_rather_than_stored() {
        let mut revisions = Revisions::since(Some(100));
        revisions.insert(Some(1 << 40));
        assert!(!revisions.covers(Some(1 << 40)));
        assert!(revisions.ours.is_empty());

        let absurd: Revisions = serde_json::from_value(json!({"listed": 1, "ours": [[5, u64::MAX], [9, 9]]})).unwrap();
        assert_eq!(absurd.ours.len(), SPAN);
    }

    #[test]
    fn saving_keeps_the_first_runs_and_adds_nothing() {
        let mut revisions = Revisions::since(Some(0));
        (1..30_000).filter(|revision| revision % 3 != 0).for_each(|revision| revisions.insert(Some(revision)));
        let loaded: Revisions = serde_json::from_value(json!(revisions)).unwrap();
        assert!(loaded.ours.ones().eq(revisions.ours.ones().take(2 * SAVED_RUNS)));
    }
}
