//! Tells our own writes from everyone else's, so that the second pass need not repeat the first.

use fixedbitset::FixedBitSet;

/// How many revisions are remembered, at a bit each. Forgetting one costs a request, never safety.
const SPAN: usize = 8 << 20;

/// The revisions at which an object is known to be in the new form.
#[derive(Debug, Default)]
pub(super) struct Revisions {
    /// The revision of the first pass's list. Whatever has not been written since was in that list.
    listed: Option<u64>,
    ours: FixedBitSet,
}

impl Revisions {
    pub(super) fn since(listed: Option<u64>) -> Self {
        Self { listed, ours: FixedBitSet::new() }
    }

    pub(super) fn insert(&mut self, revision: Option<u64>) {
        if let Some(offset) = self.offset(revision).filter(|&offset| offset < SPAN) {
            self.ours.grow_and_insert(offset);
        }
    }

    /// Whether a finished first pass left nothing to do for an object at this revision.
    pub(super) fn covers(&self, revision: Option<u64>) -> bool {
        self.offset(revision).is_some_and(|offset| offset == 0 || self.ours.contains(offset))
    }

    fn offset(&self, revision: Option<u64>) -> Option<usize> {
        revision?.saturating_sub(self.listed?).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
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
    }
}
