//! Counts of what happened to objects, in bounded space.

use serde::{Deserialize, Serialize};

use super::Object;

/// How many refused objects are named.
const NAMED: usize = 20;
/// How many characters of a refusal are kept, so that the names fit in a condition's message.
const CAUSE_LENGTH: usize = 240;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) rewritten: u64,
    /// Already in the current form, so the server wrote nothing.
    pub(crate) unchanged: u64,
    pub(crate) deleted: u64,
    pub(crate) refused: u64,
    pub(crate) named: Vec<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) object: String,
    pub(crate) cause: String,
}

impl Tally {
    pub(crate) fn total(&self) -> u64 {
        [self.unchanged, self.deleted, self.refused].into_iter().fold(self.rewritten, u64::saturating_add)
    }

    pub(super) fn refuse(&mut self, object: &Object, cause: &str) {
        self.refused += 1;
        if self.named.len() < NAMED {
            self.named.push(Refusal { object: object.to_string(), cause: cause.chars().take(CAUSE_LENGTH).collect() });
        }
    }

    /// For when the refused objects will be tried again.
    pub(super) fn forget_refusals(&mut self) {
        (self.refused, self.named) = (0, Vec::new());
    }

    /// Saturates, because saved counts come from an annotation that anyone may have edited.
    pub(crate) fn add(&mut self, later: &Self) {
        self.rewritten = self.rewritten.saturating_add(later.rewritten);
        self.unchanged = self.unchanged.saturating_add(later.unchanged);
        self.deleted = self.deleted.saturating_add(later.deleted);
        self.refused = self.refused.saturating_add(later.refused);
        let room = NAMED.saturating_sub(self.named.len());
        self.named.extend(later.named.iter().take(room).cloned());
    }

    pub(crate) fn unnamed(&self) -> u64 {
        self.refused.saturating_sub(self.named.len() as u64)
    }

    /// The refused objects on one line.
    pub(super) fn refusals(&self) -> String {
        let named = self.named.iter().map(|Refusal { object, cause }| format!("{object} ({cause})"));
        let rest = (self.unnamed() > 0).then(|| format!("and {} more", self.unnamed()));
        format!("{} refused: {}", self.refused, named.chain(rest).collect::<Vec<_>>().join(", "))
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { rewritten, unchanged, deleted, refused, .. } = self;
        write!(f, "{rewritten} rewritten, {unchanged} already current, {deleted} deleted meanwhile, {refused} refused")
    }
}
