//! The stages of a migration, and the rules for moving between them.

use std::time::{Duration, Instant};

use super::progress::Pass;
use super::revisions::Revisions;
use super::sweep::Sweep;
use super::{
    Action, Failure, Fault, Form, Listing, Observation, Outcome, Page, Progress, Reply, Storage, Tally, Task, Ticket,
    Trim, retry_delay,
};

/// How long API servers get to follow a CRD's new storage version.
pub(super) const SETTLING: Duration = Duration::from_secs(5);
/// How often the form is read again while waiting or rewriting.
const OBSERVE_EVERY: Duration = Duration::from_secs(2);
/// How long a resource may be absent from discovery.
const ABSENCE: Duration = Duration::from_secs(60);
/// How many continue tokens the server may reject in a row, and how often it may send a migration back to the start.
const MOST_REJECTIONS: u32 = 10;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// Rewrites in flight.
    pub(crate) concurrency: usize,
    /// How long to go on without getting anywhere; for ever if `None`.
    pub(crate) patience: Option<Duration>,
    /// Rewrites are not stored, so there is nothing to wait for, catch up on or trim.
    pub(crate) dry_run: bool,
}

#[derive(Debug)]
enum Stage {
    /// Waiting to learn the form, for this reason.
    Observing(String),
    Settling {
        form: Form,
        until: Instant,
    },
    Sweeping(Sweep),
    /// Waiting for an observation that began after the last rewrite ended.
    Confirming,
    Trimming(Trim),
    Done(Result<(), Failure>),
}

/// A request of which only one is in flight at a time.
#[derive(Debug)]
struct Slot {
    /// `None` while in flight.
    due: Option<Instant>,
    failures: u32,
}

impl Slot {
    fn at(due: Instant) -> Self {
        Self { due: Some(due), failures: 0 }
    }

    fn claim(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    fn back_off(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.due = Some(now + retry_delay(self.failures));
    }
}

#[derive(Debug)]
pub(crate) struct Migration {
    settings: Settings,
    stage: Stage,
    ticket: Ticket,
    /// Present from the moment that every server can be taken to write its form.
    progress: Option<Progress>,
    observe: Slot,
    list: Slot,
    trim: Slot,
    /// Continue tokens that were rejected since the last page.
    rejections: u32,
    /// Passes that began again because the server offered no token to go on with.
    restarts: u32,
    expected: Option<u64>,
    missing_until: Option<Instant>,
    advanced: Instant,
    /// The latest failed request, until something goes right.
    trouble: Option<String>,
}

impl Migration {
    /// `age` is how long ago the migration was asked for.
    pub(crate) fn new(settings: Settings, saved: Option<Progress>, age: Duration, now: Instant) -> Self {
        Self {
            settings,
            stage: Stage::Observing("looking up the resource".into()),
            ticket: Ticket::default(),
            missing_until: saved.is_none().then(|| now + ABSENCE.saturating_sub(age)),
            progress: saved,
            observe: Slot::at(now),
            list: Slot::at(now),
            trim: Slot::at(now),
            rejections: 0,
            restarts: 0,
            expected: None,
            advanced: now,
            trouble: None,
        }
    }

    /// The next request to start. Call it until it gives none, after every reply and at [`Self::wake_at`].
    pub(crate) fn next(&mut self, now: Instant) -> Option<(Ticket, Action)> {
        if let Stage::Settling { form, until } = &self.stage
            && *until <= now
        {
            self.begin(form.clone(), now);
        }
        if self.give_up_at().is_some_and(|limit| limit <= now) {
            self.finish(Err(Failure::Stalled(self.activity())), now);
        }
        let action = match &mut self.stage {
            Stage::Done(_) => return None,
            Stage::Trimming(trim) => self.trim.claim(now).then(|| Action::Trim(trim.clone()))?,
            _ if self.observe.claim(now) => Action::Observe,
            Stage::Sweeping(sweep) => match sweep.wanted_page() {
                Some(token) if self.list.claim(now) => Action::List(token.clone()),
                _ => Action::Rewrite(sweep.take(self.settings.concurrency, now)?),
            },
            Stage::Observing(_) | Stage::Settling { .. } | Stage::Confirming => return None,
        };
        Some((self.ticket, action))
    }

    /// When [`Self::next`] may have something new without any reply.
    pub(crate) fn wake_at(&self) -> Option<Instant> {
        let times = match &self.stage {
            Stage::Done(_) => return None,
            Stage::Trimming(_) => [self.trim.due, None, None],
            Stage::Observing(_) | Stage::Confirming => [self.observe.due, None, None],
            Stage::Settling { until, .. } => [self.observe.due, Some(*until), None],
            Stage::Sweeping(sweep) => [self.observe.due, sweep.wanted_page().and(self.list.due), sweep.next_retry()],
        };
        times.into_iter().chain([self.give_up_at()]).flatten().min()
    }

    pub(crate) fn handle(&mut self, ticket: Ticket, reply: Reply, now: Instant) {
        if ticket != self.ticket {
            return;
        }
        match reply {
            Reply::Observed(Ok(observation)) => self.observed(observation, now),
            Reply::Observed(Err(fault)) => {
                self.observe.back_off(now);
                self.suffer(fault, now);
            }
            Reply::Listed(Ok(Listing::Page(page))) => self.listed(page, now),
            Reply::Listed(Ok(Listing::Expired(token))) => self.expired(token, now),
            Reply::Listed(Err(fault)) => {
                self.list.back_off(now);
                self.suffer(fault, now);
            }
            Reply::Rewrote(task, result) => self.rewrote(task, result, now),
            Reply::Trimmed(Ok(())) => self.finish(Ok(()), now),
            // Usually the CRD has changed. Whatever the cause, look at it again before another try.
            Reply::Trimmed(Err(fault)) => {
                self.trim.back_off(now);
                self.enter(Stage::Confirming, now);
                self.observe.due = self.trim.due;
                self.suffer(fault, now);
            }
        }
    }

    fn observed(&mut self, observation: Observation, now: Instant) {
        self.observe = Slot::at(now + OBSERVE_EVERY);
        if matches!(self.stage, Stage::Observing(_)) {
            self.trouble = None;
        }
        if !matches!(observation, Observation::Missing { .. }) {
            self.missing_until = None;
        }
        match observation {
            Observation::Stored(storage) => self.follow(storage, now),
            Observation::Unfit(failure) => self.finish(Err(failure), now),
            Observation::Disputed(versions) => {
                self.progress = None;
                let versions = versions.join(", ");
                let reason =
                    format!("waiting for API servers to agree on an encoding version; they write [{versions}]");
                self.enter(Stage::Observing(reason), now);
            }
            Observation::Missing { nearest } => {
                if *self.missing_until.get_or_insert(now + ABSENCE) <= now {
                    return self.finish(Err(Failure::Missing { nearest }), now);
                }
                let hint = crate::names::suggestion(&nearest);
                self.enter(Stage::Observing(format!("waiting for the resource to appear in discovery{hint}")), now);
            }
        }
    }

    fn follow(&mut self, Storage { form, seen, trim }: Storage, now: Instant) {
        let known = match &mut self.stage {
            Stage::Settling { form, .. } => Some(form),
            _ => self.progress.as_mut().map(|progress| &mut progress.form),
        };
        let Some(known) = known.filter(|known| form.continues(known)) else {
            self.progress = None;
            let until = match form {
                Form::Custom { .. } if !self.settings.dry_run => (seen.unwrap_or(now) + SETTLING).max(now),
                _ => now,
            };
            self.advance(until);
            return self.enter(Stage::Settling { form, until }, now);
        };
        *known = form;
        match (&self.stage, trim) {
            (Stage::Observing(_), _) => self.resume(now),
            (Stage::Confirming, Some(trim)) if !self.settings.dry_run => self.enter(Stage::Trimming(trim), now),
            (Stage::Confirming, _) => self.finish(Ok(()), now),
            _ => {}
        }
    }

    fn begin(&mut self, form: Form, now: Instant) {
        self.progress = Some(Progress::new(form));
        self.resume(now);
    }

    /// Takes up the pass that the progress names.
    fn resume(&mut self, now: Instant) {
        let Some(progress) = &self.progress else { return };
        match progress.pass {
            Pass::First | Pass::Second => self.enter(Stage::Sweeping(Sweep::from(progress.token.clone())), now),
            Pass::Finished if progress.tally.refused > 0 => {
                self.finish(Err(Failure::Refused(progress.tally.clone())), now);
            }
            Pass::Finished => {
                self.enter(Stage::Confirming, now);
                self.observe = Slot::at(now);
            }
        }
    }

    fn listed(&mut self, mut page: Page, now: Instant) {
        let (Stage::Sweeping(sweep), Some(progress)) = (&mut self.stage, &mut self.progress) else { return };
        if progress.pass == Pass::First {
            if sweep.wanted_page() == Some(&None) {
                progress.revisions = Revisions::since(page.revision);
            }
            let counted = sweep.open_tallies().map(Tally::total).fold(progress.tally.total(), u64::saturating_add);
            let known = counted.saturating_add((sweep.unsettled() + page.objects.len()) as u64);
            let remaining = if page.next.is_some() { page.remaining } else { Some(0) };
            self.expected = remaining.map(|remaining| known.saturating_add(remaining));
        } else {
            page.objects.retain(|object| !progress.revisions.covers(object.revision));
        }
        sweep.add_page(page.objects, page.next, progress);
        (self.list, self.rejections) = (Slot::at(now), 0);
        self.swept_some(now);
    }

    fn expired(&mut self, token: Option<String>, now: Instant) {
        let (Stage::Sweeping(sweep), Some(progress)) = (&mut self.stage, &mut self.progress) else { return };
        self.rejections += 1;
        self.restarts += u32::from(token.is_none());
        if self.rejections.max(self.restarts) >= MOST_REJECTIONS {
            let cause = format!("the server rejected its own continue tokens {MOST_REJECTIONS} times");
            return self.finish(Err(Failure::Stalled(cause)), now);
        }
        match token {
            // The rest comes from a later revision. What differs there was written after the wait.
            Some(token) => {
                sweep.replace_token(token);
                self.list.back_off(now);
            }
            None => {
                progress.token = None;
                // The pass will count its objects again.
                let kept = if progress.pass == Pass::First { &Tally::default() } else { &progress.tally };
                progress.tally = Tally { refused: 0, named: Vec::new(), ..*kept };
                self.resume(now);
            }
        }
    }

    fn rewrote(&mut self, task: Task, result: Result<Outcome, Fault>, now: Instant) {
        let (Stage::Sweeping(sweep), Some(progress)) = (&mut self.stage, &mut self.progress) else { return };
        match result {
            Ok(outcome) => {
                if let (Outcome::Current(revision), Some(_)) = (&outcome, progress.crd_version()) {
                    progress.revisions.insert(*revision);
                }
                sweep.settle(&task, &outcome, progress.pass == Pass::First, progress);
                self.swept_some(now);
            }
            Err(fault) => {
                self.trouble = Some(format!("{}: {}", task.object, fault.message));
                sweep.retry(task, now);
            }
        }
    }

    fn swept_some(&mut self, now: Instant) {
        self.advance(now);
        let (Stage::Sweeping(sweep), Some(progress)) = (&self.stage, &mut self.progress) else { return };
        if sweep.is_finished() {
            let may_trim = progress.crd_version().is_some() && progress.tally.refused == 0;
            let again = progress.pass == Pass::First && may_trim && !self.settings.dry_run;
            progress.pass = if again { Pass::Second } else { Pass::Finished };
            self.resume(now);
        }
    }

    fn advance(&mut self, at: Instant) {
        self.advanced = at;
        self.trouble = None;
    }

    fn suffer(&mut self, fault: Fault, now: Instant) {
        if fault.lasting && self.settings.patience.is_some() {
            self.finish(Err(Failure::Stalled(fault.message)), now);
        } else {
            self.trouble = Some(fault.message);
        }
    }

    fn give_up_at(&self) -> Option<Instant> {
        self.advanced.checked_add(self.settings.patience.filter(|_| self.verdict().is_none())?)
    }

    /// Disowns every request in flight.
    fn enter(&mut self, stage: Stage, now: Instant) {
        self.stage = stage;
        self.ticket.0 += 1;
        self.observe.due.get_or_insert(now);
        self.list = Slot::at(now);
    }

    fn finish(&mut self, verdict: Result<(), Failure>, now: Instant) {
        let tally = self.tally();
        if let Some(progress) = &mut self.progress {
            progress.tally = tally;
        }
        self.enter(Stage::Done(verdict), now);
    }

    pub(crate) fn verdict(&self) -> Option<&Result<(), Failure>> {
        match &self.stage {
            Stage::Done(verdict) => Some(verdict),
            _ => None,
        }
    }

    /// Where a restart could go on from.
    pub(crate) fn progress(&self) -> Option<&Progress> {
        self.progress.as_ref()
    }

    pub(crate) fn tally(&self) -> Tally {
        let mut tally = self.progress.as_ref().map(|progress| progress.tally.clone()).unwrap_or_default();
        if let Stage::Sweeping(sweep) = &self.stage {
            sweep.open_tallies().for_each(|open| tally.add(open));
        }
        tally
    }

    /// The activity, with how many objects are done.
    pub(crate) fn summary(&self) -> String {
        match (self.tally().total(), self.expected) {
            (0, _) => self.activity(),
            (done, Some(expected)) => format!("{done} of about {} done; {}", expected.max(done), self.activity()),
            (done, None) => format!("{done} done; {}", self.activity()),
        }
    }

    /// The server's estimate of the number of objects.
    pub(crate) fn expected(&self) -> Option<u64> {
        self.expected
    }

    /// What the migration is doing, and what is in its way.
    pub(crate) fn activity(&self) -> String {
        let doing = match (&self.stage, self.progress.as_ref().map(|progress| progress.pass)) {
            (Stage::Observing(reason), _) => reason,
            (Stage::Settling { .. }, _) => "waiting for API servers to follow the storage version",
            (Stage::Sweeping(_), Some(Pass::First)) => "rewriting objects",
            (Stage::Sweeping(_), _) => "rewriting objects that changed meanwhile",
            (Stage::Confirming | Stage::Trimming(_), _) => "confirming the storage version",
            (Stage::Done(_), _) => "finished",
        };
        match &self.trouble {
            Some(trouble) => format!("{doing}; last error: {trouble}"),
            None => doing.to_owned(),
        }
    }
}
