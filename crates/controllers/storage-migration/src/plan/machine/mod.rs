//! The stages of a migration, and the rules for moving between them.

mod sweeping;

use std::time::{Duration, Instant};

use super::check::Check;
use super::progress::Pass;
use super::retry::RequestTimer;
use super::sweep::Sweep;
use super::{
    Action, ActionResult, Cause, Failure, Fault, Form, Listing, Observation, Progress, Storage, Tally, Ticket, Trim,
};

/// How long API servers get to follow a CRD's new storage version.
pub(super) const SETTLING: Duration = Duration::from_secs(5);
/// The default of kube-apiserver's `--request-timeout`, which is the longest that a write can take to land.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the form is read again while waiting or rewriting.
const OBSERVE_EVERY: Duration = Duration::from_secs(2);
/// How long a resource may be absent from discovery.
const ABSENCE: Duration = Duration::from_secs(60);
/// Two later passes are enough, unless etcd is restored or a server's revisions mean nothing.
const MAX_REWRITING_PASSES: u32 = 10;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// Rewrites in flight.
    pub(crate) concurrency: usize,
    /// How long to go on without getting anywhere; for ever if `None`.
    pub(crate) give_up_after: Option<Duration>,
    /// Rewrites are not stored, so there is nothing to wait for, catch up on or trim.
    pub(crate) dry_run: bool,
    pub(crate) request_timeout: Duration,
}

#[derive(Debug)]
enum Stage {
    /// Waiting to learn the form, for this reason.
    Observing(String),
    /// Waiting for API servers to adopt the form.
    Settling(Form),
    Sweeping(Sweep),
    /// Waiting until no write in the old form can still land.
    Draining,
    /// Waiting for an observation that began after the last rewrite ended.
    Confirming,
    Trimming(Trim),
    Done(Result<(), Failure>),
}

#[derive(Debug)]
pub(crate) struct Migration {
    settings: Settings,
    stage: Stage,
    ticket: Ticket,
    /// Present from the moment that every server can be taken to write its form.
    progress: Option<Progress>,
    /// When every server writes the form.
    settled_at: Instant,
    /// When the last write in an earlier form has ended.
    drained_at: Instant,
    /// The same for writes under an earlier key.
    keys_drained_at: Instant,
    /// Whether the present pass began after both.
    pass_is_drained: bool,
    check: Check,
    observe: RequestTimer,
    list: RequestTimer,
    trim: RequestTimer,
    /// Continue tokens that were rejected since the last page.
    rejections: u32,
    /// Passes that began again because the server offered no token to go on with.
    restarts: u32,
    /// Objects whose rewrites kept failing.
    abandoned: u32,
    setbacks: u32,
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
            stage: Stage::Observing("looking up the resource".into()),
            ticket: Ticket::default(),
            missing_until: saved.is_none().then(|| now + ABSENCE.saturating_sub(age)),
            progress: saved,
            settled_at: now + SETTLING,
            drained_at: now + SETTLING + settings.request_timeout,
            keys_drained_at: now,
            pass_is_drained: false,
            check: Check::new(now),
            observe: RequestTimer::at(now),
            list: RequestTimer::at(now),
            trim: RequestTimer::at(now),
            rejections: 0,
            restarts: 0,
            abandoned: 0,
            setbacks: 0,
            expected: None,
            advanced: now,
            trouble: None,
            settings,
        }
    }

    /// Holds back success until writes under an earlier encryption key have ended.
    pub(crate) fn outwait(&mut self, until: Instant) {
        self.keys_drained_at = until;
    }

    pub(crate) fn set_concurrency(&mut self, concurrency: usize) {
        self.settings.concurrency = concurrency;
    }

    /// Disowns the requests in flight, for a caller that is about to drop them. Only for a wait or a result.
    pub(crate) fn pause(&mut self, now: Instant) {
        self.ticket.0 += 1;
        self.observe.due.get_or_insert(now);
    }

    /// Has a successful migration prove itself again, since etcd may have been restored after its result.
    pub(crate) fn reopen(&mut self, now: Instant) {
        if self.result() == Some(&Ok(())) && !self.settings.dry_run {
            self.advance(now);
            self.resume(now);
        }
    }

    /// The next request to start. Call it until it gives none, after every reply and at [`Self::wake_at`].
    pub(crate) fn next(&mut self, now: Instant) -> Option<(Ticket, Action)> {
        if self.waits_until().is_some_and(|until| until <= now) {
            if let Stage::Settling(form) = &self.stage {
                self.progress = Some(Progress::new(form.clone()));
            }
            self.advance(now);
            self.resume(now);
        }
        // A trim cannot be taken back, so its proof must be fresh when it is sent.
        if matches!(self.stage, Stage::Trimming(_)) && self.trim.due.is_some() {
            self.check.replied(None, now);
            if !self.check.is_proof() {
                self.resume(now);
            }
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
            Stage::Observing(_) | Stage::Settling(_) | Stage::Draining | Stage::Confirming => return None,
        };
        Some((self.ticket, action))
    }

    /// When [`Self::next`] may have something new without any reply.
    pub(crate) fn wake_at(&self) -> Option<Instant> {
        let times = match &self.stage {
            Stage::Done(_) => return None,
            Stage::Trimming(_) => [self.trim.due, None, None],
            Stage::Observing(_) | Stage::Confirming => [self.observe.due, None, None],
            Stage::Settling(_) | Stage::Draining => [self.observe.due, self.waits_until(), None],
            Stage::Sweeping(sweep) => [self.observe.due, sweep.wanted_page().and(self.list.due), sweep.next_retry()],
        };
        times.into_iter().chain([self.give_up_at()]).flatten().min()
    }

    /// The end of the wait that the migration is in, if it is in one.
    fn waits_until(&self) -> Option<Instant> {
        match self.stage {
            Stage::Settling(_) => Some(self.settled_at),
            Stage::Draining => Some(self.drained_at.max(self.keys_drained_at)),
            _ => None,
        }
    }

    pub(crate) fn handle(&mut self, ticket: Ticket, mut reply: ActionResult, now: Instant) {
        if ticket != self.ticket {
            return;
        }
        if self.is_checking() {
            self.check.replied(reply.fault().as_deref(), now);
        }
        match reply {
            ActionResult::Observed(Ok(observation)) => self.observed(observation, now),
            ActionResult::Observed(Err(fault)) => {
                let retried = self.observe.back_off(&fault, now);
                self.record_failure(fault, retried, now);
            }
            ActionResult::Listed(Ok(Listing::Page(page))) => self.listed(page, now),
            ActionResult::Listed(Ok(Listing::Expired(token))) => self.expired(token, now),
            ActionResult::Listed(Err(fault)) => {
                let retried = self.list.back_off(&fault, now);
                self.record_failure(fault, retried, now);
            }
            ActionResult::Rewrote(task, result) => self.rewrote(task, result, now),
            ActionResult::Trimmed(Ok(())) => {
                self.trim = RequestTimer::at(now);
                self.conclude(None, now);
            }
            // Usually the CRD has changed. Whatever the cause, look at it again before another try.
            ActionResult::Trimmed(Err(fault)) => {
                let retried = self.trim.back_off(&fault, now);
                self.enter(Stage::Confirming, now);
                self.observe.due = self.trim.due;
                self.record_failure(fault, retried, now);
            }
        }
    }

    fn observed(&mut self, observation: Observation, now: Instant) {
        self.observe = RequestTimer::at(now + OBSERVE_EVERY);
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
                self.setbacks += 1;
                if *self.missing_until.get_or_insert(now + ABSENCE) <= now {
                    return self.finish(Err(Failure::Missing { nearest }), now);
                }
                let hint = crate::names::suggestion(&nearest);
                self.enter(Stage::Observing(format!("waiting for the resource to appear in discovery{hint}")), now);
            }
        }
    }

    fn follow(&mut self, Storage { form, mut age, trim }: Storage, now: Instant) {
        let known = match &mut self.stage {
            Stage::Settling(form) => Some(form),
            _ => self.progress.as_mut().map(|progress| &mut progress.form),
        };
        let continues = known.as_ref().is_some_and(|known| form.continues(known));
        // Nothing dates a hash, so only a change that we see is known to be recent.
        if matches!(form, Form::Advertised { .. }) && known.is_some() {
            age = Duration::ZERO;
        }
        let settling =
            if matches!(form, Form::Custom { .. }) && !self.settings.dry_run { SETTLING } else { Duration::ZERO };
        let settled_at = now + settling.saturating_sub(age);
        let drained_at = now + (settling + self.settings.request_timeout).saturating_sub(age);
        let Some(known) = known.filter(|_| continues) else {
            (self.progress, self.settled_at, self.drained_at) = (None, settled_at, drained_at);
            (self.check, self.abandoned, self.setbacks) = (Check::new(now), 0, self.setbacks + 1);
            return self.enter(Stage::Settling(form), now);
        };
        *known = form;
        (self.settled_at, self.drained_at) = (self.settled_at.min(settled_at), self.drained_at.min(drained_at));
        match self.stage {
            Stage::Observing(_) => self.resume(now),
            Stage::Confirming => self.conclude(trim, now),
            _ => {}
        }
    }

    /// The form has held since before the last pass.
    fn conclude(&mut self, trim: Option<Trim>, now: Instant) {
        match trim {
            _ if self.settings.dry_run => self.finish(Ok(()), now),
            _ if self.check.rewriting_passes >= MAX_REWRITING_PASSES => {
                let cause = format!("{MAX_REWRITING_PASSES} more passes each found objects to rewrite");
                self.finish(Err(Failure::Stalled(cause)), now);
            }
            _ if !self.check.is_proof() => self.resume(now),
            Some(trim) => self.enter(Stage::Trimming(trim), now),
            None => self.finish(Ok(()), now),
        }
    }

    /// Goes on with the first pass, or begins a later one. That one is proof only if it is read in one go.
    fn resume(&mut self, now: Instant) {
        let Some(progress) = &mut self.progress else { return };
        self.pass_is_drained = progress.revisions.is_drained() || self.drained_at.max(self.keys_drained_at) <= now;
        let mut begins = now;
        if progress.pass == Pass::Second {
            progress.token = None;
            progress.tally.forget_refusals();
            if !self.pass_is_drained {
                return self.enter(Stage::Draining, now);
            }
            self.setbacks += u32::from(!self.check.is_proof());
            begins = match self.check.begin(now, self.settings.give_up_after) {
                Ok(begins) => begins,
                Err(cause) => return self.finish(Err(Failure::Stalled(cause)), now),
            };
        }
        let sweep = Sweep::from(progress.token.clone());
        self.enter(Stage::Sweeping(sweep), now);
        if begins > now {
            self.list = RequestTimer::at(begins);
            self.trouble.clone_from(&self.check.last_error);
        }
    }

    fn is_checking(&self) -> bool {
        matches!(self.stage, Stage::Sweeping(_) | Stage::Confirming | Stage::Trimming(_))
            && self.progress.as_ref().is_some_and(|progress| progress.pass == Pass::Second)
    }

    fn advance(&mut self, at: Instant) {
        self.advanced = at;
        self.trouble = None;
    }

    /// A controller waits for a missing permission, since its migration cannot simply be run again.
    fn record_failure(&mut self, fault: Fault, retried: bool, now: Instant) {
        if !retried || (fault.cause == Cause::Forbidden && self.settings.give_up_after.is_some()) {
            self.finish(Err(Failure::Stalled(fault.message)), now);
        } else {
            self.trouble = Some(fault.message);
        }
    }

    fn give_up_at(&self) -> Option<Instant> {
        let give_up_after = self.settings.give_up_after.filter(|_| self.result().is_none())?;
        self.waits_until().unwrap_or(self.advanced).checked_add(give_up_after)
    }

    /// Disowns every request in flight.
    fn enter(&mut self, stage: Stage, now: Instant) {
        self.stage = stage;
        self.ticket.0 += 1;
        self.observe.due.get_or_insert(now);
        self.list = RequestTimer::at(now);
    }

    fn finish(&mut self, result: Result<(), Failure>, now: Instant) {
        let tally = self.tally();
        if let Some(progress) = &mut self.progress {
            progress.tally = tally;
        }
        self.enter(Stage::Done(result), now);
    }

    pub(crate) fn result(&self) -> Option<&Result<(), Failure>> {
        match &self.stage {
            Stage::Done(result) => Some(result),
            _ => None,
        }
    }

    pub(crate) fn is_draining(&self) -> bool {
        matches!(self.stage, Stage::Draining)
    }

    pub(crate) fn is_sweeping(&self) -> bool {
        matches!(self.stage, Stage::Sweeping(_))
    }

    /// Changes whenever a pass has to be repeated, or the migration starts over.
    pub(crate) fn setbacks(&self) -> u32 {
        self.setbacks
    }

    /// The last error that made a checking pass void.
    pub(crate) fn last_interruption(&self) -> Option<&str> {
        self.check.last_error.as_deref()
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
            (Stage::Settling(_), _) => "waiting for API servers to follow the storage version",
            (Stage::Draining, _) => "waiting out writes that began before the storage version or key changed",
            (Stage::Sweeping(_), Some(Pass::First)) => "rewriting objects",
            (Stage::Sweeping(_), _) => "checking that no object is left",
            (Stage::Confirming | Stage::Trimming(_), _) => "confirming the storage version",
            (Stage::Done(_), _) => "finished",
        };
        match &self.trouble {
            Some(trouble) => format!("{doing}; last error: {trouble}"),
            None => doing.to_owned(),
        }
    }
}
