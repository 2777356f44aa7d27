//! One pass over a resource: pages are read ahead while their objects are rewritten, out of order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::retry::Failures;
use super::{Object, Outcome, Progress, Tally, Task};

/// The next page is read once fewer objects than this are unsettled, which bounds memory.
const READ_AHEAD: usize = 500;

#[derive(Debug, Default)]
pub(super) struct Sweep {
    cursor: Cursor,
    /// Pages with unsettled objects, by number. A page that settles is folded into the one before it.
    open: BTreeMap<u64, OpenPage>,
    pages_read: u64,
    ready: VecDeque<Task>,
    /// Failed tasks, by when they are due.
    delayed: BTreeMap<Instant, Vec<Task>>,
    in_flight: usize,
    unsettled: usize,
}

#[derive(Debug, Default)]
enum Cursor {
    At(Option<String>),
    #[default]
    End,
}

#[derive(Debug)]
struct OpenPage {
    unsettled: usize,
    tally: Tally,
    next: Option<String>,
}

impl Sweep {
    pub(super) fn from(token: Option<String>) -> Self {
        Self { cursor: Cursor::At(token), ..Self::default() }
    }

    /// The token of the page to read next, if there is one and room for it.
    pub(super) fn wanted_page(&self) -> Option<&Option<String>> {
        match &self.cursor {
            Cursor::At(token) if self.unsettled < READ_AHEAD => Some(token),
            _ => None,
        }
    }

    pub(super) fn replace_token(&mut self, token: String) {
        self.cursor = Cursor::At(Some(token));
    }

    pub(super) fn add_page(&mut self, objects: Vec<Object>, next: Option<String>, progress: &mut Progress) {
        let page = self.pages_read;
        self.pages_read += 1;
        self.cursor = next.clone().map_or(Cursor::End, |token| Cursor::At(Some(token)));
        self.unsettled += objects.len();
        self.open.insert(page, OpenPage { unsettled: objects.len(), tally: Tally::default(), next });
        self.ready.extend(objects.into_iter().map(|object| Task { object, page, failures: Failures::default() }));
        self.close_if_settled(page, progress);
    }

    pub(super) fn take(&mut self, concurrency: usize, now: Instant) -> Option<Task> {
        while let Some(due) = self.delayed.first_entry().filter(|entry| *entry.key() <= now) {
            self.ready.extend(due.remove());
        }
        if self.in_flight >= concurrency {
            return None;
        }
        let task = self.ready.pop_front()?;
        self.in_flight += 1;
        Some(task)
    }

    pub(super) fn retry(&mut self, task: Task, due: Instant) {
        self.in_flight -= 1;
        self.delayed.entry(due).or_default().push(task);
    }

    /// `recount` is false for an object that an earlier pass may have counted; only news about it counts.
    pub(super) fn settle(&mut self, task: &Task, outcome: &Outcome, recount: bool, progress: &mut Progress) {
        let Some(page) = self.open.get_mut(&task.page) else { return };
        self.in_flight -= 1;
        self.unsettled -= 1;
        page.unsettled -= 1;
        match outcome {
            Outcome::Current(revision @ Some(_)) if *revision == task.object.revision => {
                page.tally.unchanged += u64::from(recount);
            }
            Outcome::Current(_) => page.tally.rewritten += 1,
            Outcome::Gone => page.tally.deleted += u64::from(recount),
            Outcome::Refused(cause) => page.tally.refuse(&task.object, cause),
        }
        self.close_if_settled(task.page, progress);
    }

    /// Progress moves only past pages with nothing unsettled before them, so a restart skips no object.
    fn close_if_settled(&mut self, number: u64, progress: &mut Progress) {
        let std::collections::btree_map::Entry::Occupied(page) = self.open.entry(number) else { return };
        if page.get().unsettled > 0 {
            return;
        }
        let page = page.remove();
        let (tally, token) = match self.open.range_mut(..number).next_back() {
            Some((_, earlier)) => (&mut earlier.tally, &mut earlier.next),
            None => (&mut progress.tally, &mut progress.token),
        };
        tally.add(&page.tally);
        *token = page.next;
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.cursor, Cursor::End) && self.open.is_empty()
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.delayed.keys().next().copied()
    }

    /// The counts that have not reached the saved progress yet.
    pub(super) fn open_tallies(&self) -> impl Iterator<Item = &Tally> {
        self.open.values().map(|page| &page.tally)
    }

    pub(super) fn unsettled(&self) -> usize {
        self.unsettled
    }
}
