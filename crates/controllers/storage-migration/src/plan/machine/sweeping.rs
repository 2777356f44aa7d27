//! What pages and rewrites do to a migration that is in a pass.

use std::time::Instant;

use super::{Migration, Stage};
use crate::plan::progress::Pass;
use crate::plan::retry::RequestTimer;
use crate::plan::{Failure, Fault, Outcome, Page, Tally, Task, retry_delay};

/// How many continue tokens the server may reject in a row, and how often it may send a migration back to the start.
const MAX_REJECTIONS: u32 = 10;
/// When this many objects keep failing, the rest would too, at a minute a page.
const MAX_ABANDONED: u32 = 100;

impl Migration {
    pub(super) fn listed(&mut self, mut page: Page, now: Instant) {
        let (Stage::Sweeping(sweep), Some(progress)) = (&mut self.stage, &mut self.progress) else { return };
        if sweep.wanted_page() == Some(&None) {
            // Nothing shows that every server follows a CRD, so writes during its first pass are not taken on trust.
            let is_trusted = progress.pass == Pass::Second || progress.crd_version().is_none();
            progress.revisions.note_list(page.revision, self.pass_is_drained && is_trusted);
        }
        if progress.pass == Pass::First {
            let counted = sweep.open_tallies().map(Tally::total).fold(progress.tally.total(), u64::saturating_add);
            let known = counted.saturating_add((sweep.unsettled() + page.objects.len()) as u64);
            let remaining = if page.next.is_some() { page.remaining } else { Some(0) };
            self.expected = remaining.map(|remaining| known.saturating_add(remaining));
        } else {
            if page.objects.iter().any(|object| !progress.revisions.covers(object.revision)) {
                self.check.found_object();
            }
            // A client of the old version adds managers without end, so those alone call for no further pass.
            page.objects.retain(|object| object.old_managers.is_some() || !progress.revisions.covers(object.revision));
        }
        sweep.add_page(page.objects, page.next, progress);
        (self.list, self.rejections) = (RequestTimer::at(now), 0);
        self.swept_some(now);
    }

    pub(super) fn expired(&mut self, token: Option<String>, now: Instant) {
        let (Stage::Sweeping(sweep), Some(progress)) = (&mut self.stage, &mut self.progress) else { return };
        self.rejections += 1;
        self.restarts += u32::from(token.is_none());
        if self.rejections.max(self.restarts) >= MAX_REJECTIONS {
            let cause = format!("the server rejected its own continue tokens {MAX_REJECTIONS} times");
            return self.finish(Err(Failure::Stalled(cause)), now);
        }
        match token {
            // The rest comes from a later revision. What differs there was written after the wait.
            Some(token) => {
                sweep.replace_token(token);
                self.list = RequestTimer::at(now + retry_delay(self.rejections));
            }
            None => {
                progress.token = None;
                if progress.pass == Pass::First {
                    // The pass will count its objects again.
                    progress.tally = Tally::default();
                }
                self.resume(now);
            }
        }
    }

    pub(super) fn rewrote(&mut self, mut task: Task, result: Result<Outcome, Fault>, now: Instant) {
        let (Stage::Sweeping(sweep), Some(progress)) = (&mut self.stage, &mut self.progress) else { return };
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(fault) => {
                if let Some(due) = task.failures.record(&fault, now) {
                    self.trouble = Some(format!("{}: {}", task.object, fault.message));
                    return sweep.retry(task, due);
                }
                self.abandoned += 1;
                Outcome::Refused(fault.message)
            }
        };
        if let Outcome::Current(revision) = outcome {
            progress.revisions.insert(revision);
        }
        sweep.settle(&task, &outcome, progress.pass == Pass::First, progress);
        self.swept_some(now);
    }

    fn swept_some(&mut self, now: Instant) {
        self.advance(now);
        let (Stage::Sweeping(sweep), Some(progress)) = (&self.stage, &mut self.progress) else { return };
        if self.abandoned >= MAX_ABANDONED || (sweep.is_finished() && progress.tally.refused > 0) {
            self.finish(Err(Failure::Refused(self.tally())), now);
        } else if sweep.is_finished() && progress.pass == Pass::First && !self.settings.dry_run {
            progress.pass = Pass::Second;
            self.resume(now);
        } else if sweep.is_finished() {
            self.enter(Stage::Confirming, now);
            self.observe = RequestTimer::at(now);
        }
    }
}
