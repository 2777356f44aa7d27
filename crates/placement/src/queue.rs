//! The pods that wait for a node, and the order in which they get an attempt.
//!
//! Rejected pods park by class. An event that may help a class sends out one of its pods as a scout. If the scout is
//! placed the next one follows, and if it comes back the rest stay put. So an event costs time for each class, and not
//! for each pod.

mod class;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use model::{Pod, Shared, Text, Uid};

pub(crate) use self::class::{Class, schedules_alike};
use crate::rejection::Blockers;
use crate::{Config, Stage, Status, Trigger};

const FLUSH_PERIOD: Duration = Duration::from_secs(30);

/// Higher priority first, then whoever was queued earlier.
type Rank = (Reverse<i32>, u64);

#[derive(Default)]
enum State {
    /// Being attempted, or on its way to a node.
    #[default]
    Out,
    Active,
    Backoff,
    Parked(Shared<Class>),
    /// Only a change to the pod, or an explicit activation, brings it back.
    Held,
}

pub(crate) struct Entry {
    pub(crate) pod: Arc<Pod>,
    /// What we last asked to be written to the pod, which the watch may not show yet.
    pub(crate) reported: Option<Box<(Text, Status)>>,
    state: State,
    /// Where it is counted as waiting.
    stage: Option<Stage>,
    queued: u64,
    /// Its place among the parked pods of its class.
    turn: u64,
    rejections: u32,
    /// Since the last rejection.
    errors: u32,
    pub(crate) failures: u32,
    pub(crate) first_attempted_at: Duration,
    pub(crate) attempted_at: Duration,
    failed_at: Duration,
    backoff_ends: Duration,
    scouts_for: Option<Shared<Class>>,
}

impl Entry {
    fn rank(&self) -> Rank {
        (Reverse(self.pod.priority), self.queued)
    }
}

struct Parked {
    sample: Arc<Pod>,
    blockers: Blockers,
    message: Text,
    /// Some of the pods were told something other than `message`.
    outdated: bool,
    by_turn: BTreeMap<u64, Uid>,
    scout: Option<Uid>,
    woken_by: Trigger,
}

#[derive(Default)]
pub(crate) struct Queue {
    entries: HashMap<Uid, Entry>,
    active: BTreeMap<Rank, Uid>,
    /// Rejected pods, which may leave early when nothing is active.
    backoff: BTreeMap<(Duration, Rank), Uid>,
    /// Pods whose attempt ended in an error. They always serve their time.
    errored: BTreeMap<(Duration, Rank), Uid>,
    parked: HashMap<Shared<Class>, Parked>,
    /// By [`Stage`].
    waiting: [usize; Stage::ALL.len()],
    pub(crate) arrivals: Vec<(Stage, Trigger)>,
    sequence: u64,
    now: Duration,
    next_flush: Duration,
}

impl Queue {
    pub(crate) fn get(&self, uid: &Uid) -> Option<&Entry> {
        self.entries.get(uid)
    }

    pub(crate) fn get_mut(&mut self, uid: &Uid) -> Option<&mut Entry> {
        self.entries.get_mut(uid)
    }

    pub(crate) fn waiting(&self, stage: Stage) -> usize {
        self.waiting[stage as usize]
    }

    pub(crate) fn add(&mut self, pod: Arc<Pod>) {
        self.sequence += 1;
        let uid = pod.meta.uid.clone();
        let entry = Entry {
            pod,
            reported: None,
            state: State::Out,
            stage: None,
            queued: self.sequence,
            turn: self.sequence,
            rejections: 0,
            errors: 0,
            failures: 0,
            first_attempted_at: Duration::ZERO,
            attempted_at: Duration::ZERO,
            failed_at: Duration::ZERO,
            backoff_ends: Duration::ZERO,
            scouts_for: None,
        };
        self.entries.insert(uid.clone(), entry);
        self.activate(&uid, Trigger::POD_ADDED);
    }

    pub(crate) fn remove(&mut self, uid: &Uid) -> Option<Entry> {
        self.take_out(uid);
        self.relieve_scout(uid);
        let entry = self.entries.remove(uid)?;
        if self.entries.len() * 8 < self.entries.capacity() && self.entries.capacity() > 1024 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
        Some(entry)
    }

    /// Takes a pod that would now be treated differently, and queues it unless it is out.
    pub(crate) fn reconsider(&mut self, pod: Arc<Pod>) {
        let uid = pod.meta.uid.clone();
        let out = self.entries.get(&uid).is_none_or(|entry| matches!(entry.state, State::Out));
        self.take_out(&uid);
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.pod = pod;
        }
        if !out {
            self.requeue(&uid, Trigger::POD_UPDATED);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Arc<Pod>> {
        let uid = self.active.values().next().or_else(|| self.backoff.values().next())?.clone();
        let now = self.now;
        let entry = self.take_out(&uid)?;
        entry.attempted_at = now;
        if entry.failures == 0 {
            entry.first_attempted_at = now;
        }
        Some(entry.pod.clone())
    }

    /// Skips any backoff.
    pub(crate) fn activate(&mut self, uid: &Uid, trigger: Trigger) {
        let Some(entry) = self.take_out(uid) else { return };
        entry.state = State::Active;
        let rank = entry.rank();
        self.active.insert(rank, uid.clone());
        self.count_in(uid, Stage::Active, trigger);
    }

    /// Queues the pod for another attempt once its backoff has ended.
    pub(crate) fn requeue(&mut self, uid: &Uid, trigger: Trigger) {
        let now = self.now;
        let Some(entry) = self.take_out(uid) else { return };
        if entry.backoff_ends <= now {
            return self.activate(uid, trigger);
        }
        entry.state = State::Backoff;
        let (key, errored) = ((entry.backoff_ends, entry.rank()), entry.errors > 0);
        if errored { &mut self.errored } else { &mut self.backoff }.insert(key, uid.clone());
        self.count_in(uid, Stage::Backoff, trigger);
    }

    pub(crate) fn hold(&mut self, uid: &Uid) {
        if let Some(entry) = self.take_out(uid) {
            entry.state = State::Held;
        }
    }

    /// Counts a pod that has just been put somewhere as waiting there, until it is taken out.
    pub(crate) fn count_in(&mut self, uid: &Uid, stage: Stage, trigger: Trigger) {
        let Some(entry) = self.entries.get_mut(uid) else { return };
        if let Some(earlier) = entry.stage.replace(stage) {
            self.waiting[earlier as usize] -= 1;
        }
        self.waiting[stage as usize] += 1;
        self.arrivals.push((stage, trigger));
    }

    /// Whether the pod waits for something other than its turn.
    pub(crate) fn is_waiting(&self, uid: &Uid) -> bool {
        self.entries.get(uid).is_some_and(|entry| matches!(entry.state, State::Held | State::Parked(_)))
    }

    pub(crate) fn is_blocked_by(&self, uid: &Uid, blockers: Blockers) -> bool {
        let Some(State::Parked(class)) = self.entries.get(uid).map(|entry| &entry.state) else { return false };
        self.parked.get(class).is_some_and(|parked| parked.blockers.has(blockers))
    }

    pub(crate) fn is_held(&self, uid: &Uid) -> bool {
        self.entries.get(uid).is_some_and(|entry| matches!(entry.state, State::Held))
    }

    pub(crate) fn has_failed(&self, uid: &Uid) -> bool {
        self.entries.get(uid).is_some_and(|entry| entry.failures > 0)
    }

    /// Starts the backoff of a pod that is out.
    pub(crate) fn count_failure(&mut self, config: &Config, uid: &Uid, is_error: bool) {
        let Some(entry) = self.entries.get_mut(uid) else { return };
        entry.failures = entry.failures.saturating_add(1);
        entry.errors = if is_error { entry.errors.saturating_add(1) } else { 0 };
        entry.rejections = entry.rejections.saturating_add((!is_error).into());
        let failures = if is_error { entry.errors } else { entry.rejections };
        let backoff = config.initial_backoff.saturating_mul(2u32.saturating_pow(failures - 1)).min(config.max_backoff);
        // Whole seconds, so that pods which fail together come back in order of priority.
        entry.backoff_ends = Duration::from_secs(self.now.saturating_add(backoff).as_secs().saturating_add(1));
        self.sequence += 1;
        entry.queued = self.sequence;
    }

    /// Parks a pod that is out. `blockers` must be as of now, since they replace those of its class.
    pub(crate) fn park(&mut self, uid: &Uid, class: Shared<Class>, blockers: Blockers, message: &Text) {
        let Some(entry) = self.entries.get_mut(uid) else { return };
        let returning = entry.scouts_for.take_if(|scouted| *scouted == class).is_some();
        if !returning {
            entry.turn = entry.queued;
        }
        (entry.state, entry.failed_at) = (State::Parked(class.clone()), self.now);
        let parked = self.parked.entry(class).or_insert_with(|| Parked {
            sample: entry.pod.clone(),
            blockers,
            message: message.clone(),
            outdated: false,
            by_turn: BTreeMap::new(),
            scout: None,
            woken_by: Trigger::FORCED,
        });
        parked.scout.take_if(|scout| scout == uid);
        parked.blockers = blockers;
        // If the scout brings news, the others get an attempt too, to bring their messages up to date.
        parked.outdated |= std::mem::replace(&mut parked.message, message.clone()) != *message;
        let outdated = returning && std::mem::take(&mut parked.outdated);
        let others: Vec<Uid> = parked.by_turn.values().take_while(|_| outdated).cloned().collect();
        parked.by_turn.insert(entry.turn, uid.clone());
        let trigger = parked.woken_by;
        others.iter().for_each(|other| self.requeue(other, trigger));
    }

    /// Sends out a scout from each class that `helps` picks, given one of its pods and its blockers.
    pub(crate) fn wake(&mut self, trigger: Trigger, helps: impl Fn(&Pod, Blockers) -> bool) {
        let asleep = self.parked.iter_mut().filter(|(_, parked)| parked.scout.is_none());
        let helped = asleep.filter(|(_, parked)| helps(&parked.sample, parked.blockers));
        let mut classes = Vec::new();
        for (class, parked) in helped {
            parked.woken_by = trigger;
            classes.push(class.clone());
        }
        classes.into_iter().for_each(|class| self.send_scout(class));
    }

    /// Call after each attempt. A scout that has not come back to its class is followed by the next.
    pub(crate) fn relieve_scout(&mut self, uid: &Uid) {
        let Some(class) = self.entries.get_mut(uid).and_then(|entry| entry.scouts_for.take()) else { return };
        if self.parked.get(&class).is_some_and(|parked| parked.scout.as_ref() == Some(uid)) {
            self.send_scout(class);
        }
    }

    fn send_scout(&mut self, class: Shared<Class>) {
        let Some(parked) = self.parked.get_mut(&class) else { return };
        parked.scout = parked.by_turn.values().next().cloned();
        let Some(scout) = parked.scout.clone() else { return };
        let trigger = parked.woken_by;
        self.requeue(&scout, trigger);
        if let Some(entry) = self.entries.get_mut(&scout) {
            entry.scouts_for = Some(class);
        }
    }

    pub(crate) fn advance(&mut self, config: &Config, now: Duration) {
        self.now = now;
        let ended = |((ends, _), _): &(&(Duration, Rank), &Uid)| *ends <= now;
        let due = self.backoff.iter().take_while(ended).chain(self.errored.iter().take_while(ended));
        let mut due: Vec<_> = due.map(|(_, uid)| (uid.clone(), Trigger::BACKOFF_ENDED)).collect();
        if now >= self.next_flush {
            self.next_flush = now + FLUSH_PERIOD;
            let overdue = |entry: &Entry| now.saturating_sub(entry.failed_at) > config.max_parked;
            let parked = self.parked.values().flat_map(|parked| parked.by_turn.values());
            let overdue = parked.filter(|uid| self.entries.get(*uid).is_some_and(overdue));
            due.extend(overdue.map(|uid| (uid.clone(), Trigger::PARKED_TOO_LONG)));
        }
        due.iter().for_each(|(uid, trigger)| self.activate(uid, *trigger));
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let backoffs = [&self.backoff, &self.errored].into_iter().filter_map(|queue| queue.keys().next());
        backoffs.map(|(ends, _)| *ends).chain((!self.parked.is_empty()).then_some(self.next_flush)).min()
    }

    fn take_out(&mut self, uid: &Uid) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(uid)?;
        if let Some(stage) = entry.stage.take() {
            self.waiting[stage as usize] -= 1;
        }
        match std::mem::take(&mut entry.state) {
            State::Out | State::Held => {}
            State::Active => drop(self.active.remove(&entry.rank())),
            State::Backoff => {
                let queue = if entry.errors > 0 { &mut self.errored } else { &mut self.backoff };
                queue.remove(&(entry.backoff_ends, entry.rank()));
            }
            State::Parked(class) => {
                if let Some(parked) = self.parked.get_mut(&class) {
                    parked.by_turn.remove(&entry.turn);
                    if parked.by_turn.is_empty() {
                        self.parked.remove(&class);
                    }
                }
            }
        }
        Some(entry)
    }
}
