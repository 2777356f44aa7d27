//! The pods that wait for a node, and the order in which they get an attempt.
//!
//! Rejected pods park by class. An event that may help a class sends out one of its pods as a representative. If
//! that is placed the next one follows, and if it comes back the rest stay put. So an event costs time for each class
//! that it may help, and not for each pod.

mod anti_affinities;
mod bind_failures;
mod class;
mod offers;
mod order;
mod parking;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use model::{Name, Pod, Shared, Text, Uid};

pub(crate) use self::anti_affinities::AntiAffinities;
use self::bind_failures::BindFailures;
pub(crate) use self::class::{Class, alike_but_for_labels};
use self::offers::Position;
use self::parking::{Parked, Parking};
use crate::rejection::Blockers;
use crate::{Config, Note, Stage, Status, Trigger, WriteGroup};

const FLUSH_PERIOD: Duration = Duration::from_secs(30);

/// Higher priority first, then whoever was queued earlier.
type Rank = (Reverse<i32>, u64);

#[derive(Default)]
enum State {
    /// Being attempted, or on its way to a node.
    #[default]
    Out,
    Active,
    /// Active, but passed over while the writes of its group are backed up.
    Postponed,
    Backoff {
        may_leave_early: bool,
    },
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
    /// What it is counted as waiting for.
    blockers: Blockers,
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
    represents: Option<Shared<Class>>,
}

impl Entry {
    fn rank(&self) -> Rank {
        (Reverse(self.pod.priority), self.queued)
    }

    fn set_blockers(&mut self, blockers: Blockers, notes: &mut Vec<Note>) {
        let before = std::mem::replace(&mut self.blockers, blockers);
        if before != blockers {
            let profile = self.pod.scheduler_name();
            let changes = before.plugins().map(|it| (it, -1)).chain(blockers.plugins().map(|it| (it, 1)));
            notes.extend(changes.map(|(plugin, change)| Note::Blocked { profile: profile.clone(), plugin, change }));
        }
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    entries: HashMap<Uid, Entry>,
    active: BTreeMap<Rank, Uid>,
    postponed: HashMap<WriteGroup, BTreeMap<Rank, Uid>>,
    /// Rejected pods, which may leave early when nothing is active.
    backoff: BTreeMap<(Duration, Rank), Uid>,
    /// Pods that wait for the end of their backoff, such as those whose attempt ended in an error.
    full_backoff: BTreeMap<(Duration, Rank), Uid>,
    parked: Parking,
    /// The parked classes that have been offered room.
    offers: BTreeMap<Position, Shared<Class>>,
    bind_failures: BindFailures,
    /// By [`Stage`].
    waiting: [usize; Stage::ALL.len()],
    pub(crate) notes: Vec<Note>,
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
            blockers: Blockers::default(),
            queued: self.sequence,
            turn: self.sequence,
            rejections: 0,
            errors: 0,
            failures: 0,
            first_attempted_at: Duration::ZERO,
            attempted_at: Duration::ZERO,
            failed_at: Duration::ZERO,
            backoff_ends: Duration::ZERO,
            represents: None,
        };
        self.entries.insert(uid.clone(), entry);
        self.activate(&uid, Trigger::POD_ADDED);
    }

    pub(crate) fn remove(&mut self, uid: &Uid) -> Option<Entry> {
        self.take_out(uid);
        self.relieve_representative(uid);
        let entry = self.entries.remove(uid)?;
        if self.entries.len() * 8 < self.entries.capacity() && self.entries.capacity() > 1024 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
        Some(entry)
    }

    /// Takes a pod that would now be treated differently, and queues it unless it is out.
    pub(crate) fn reconsider(&mut self, pod: Arc<Pod>, trigger: Trigger) {
        let uid = pod.meta.uid.clone();
        let out = self.entries.get(&uid).is_none_or(|entry| matches!(entry.state, State::Out));
        self.take_out(&uid);
        if let Some(entry) = self.entries.get_mut(&uid) {
            entry.pod = pod;
        }
        if !out {
            self.requeue(&uid, trigger);
        }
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
        // An extender that writes to the pods that it refuses would otherwise be called in a tight loop.
        let may_leave_early = entry.errors == 0 && trigger != Trigger::EXTENDER_INPUT;
        self.back_off(uid, may_leave_early, trigger);
    }

    /// For a pod that is out.
    fn back_off(&mut self, uid: &Uid, may_leave_early: bool, trigger: Trigger) {
        let Some(entry) = self.entries.get_mut(uid) else { return };
        entry.state = State::Backoff { may_leave_early };
        let queue = if may_leave_early { &mut self.backoff } else { &mut self.full_backoff };
        queue.insert((entry.backoff_ends, entry.rank()), uid.clone());
        self.count_in(uid, Stage::Backoff, trigger);
    }

    pub(crate) fn binding_failed(&mut self, pod: &Pod) {
        self.bind_failures.failed(pod, self.now);
    }

    pub(crate) fn binding_succeeded(&mut self, pod: &Pod) {
        self.bind_failures.succeeded(pod);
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
        self.notes.push(Note::Queued(stage, trigger));
    }

    /// Counts a pod that has just been held as waiting for these plugins, until it is taken out.
    pub(crate) fn count_blocked(&mut self, uid: &Uid, blockers: Blockers) {
        if let Some(entry) = self.entries.get_mut(uid) {
            entry.set_blockers(blockers, &mut self.notes);
        }
    }

    /// Whether the pod waits for something other than its turn.
    pub(crate) fn is_waiting(&self, uid: &Uid) -> bool {
        self.entries.get(uid).is_some_and(|entry| matches!(entry.state, State::Held | State::Parked(_)))
    }

    pub(crate) fn is_blocked_by(&self, uid: &Uid, blockers: Blockers) -> bool {
        let Some(State::Parked(class)) = self.entries.get(uid).map(|entry| &entry.state) else { return false };
        self.parked.get(class).is_some_and(|parked| parked.blockers().has(blockers))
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
        entry.set_blockers(blockers, &mut self.notes);
        let returning = entry.represents.take_if(|represented| *represented == class).is_some();
        if !returning {
            entry.turn = entry.queued;
        }
        (entry.state, entry.failed_at) = (State::Parked(class.clone()), self.now);
        let parked = self.parked.enter(class, &entry.pod, blockers, message);
        parked.representative.take_if(|representative| representative == uid);
        // If the representative brings news, the others get an attempt too, to bring their messages up to date.
        parked.outdated |= std::mem::replace(&mut parked.message, message.clone()) != *message;
        let outdated = returning && std::mem::take(&mut parked.outdated);
        let others: Vec<Uid> = parked.by_turn.values().take_while(|_| outdated).cloned().collect();
        parked.by_turn.insert(entry.turn, uid.clone());
        let trigger = parked.woken_by;
        others.iter().for_each(|other| self.requeue(other, trigger));
    }

    /// Sends out a representative from each class that `helps` picks, given one of its pods and its blockers.
    /// `may_help` is asked first, about a pod that stands for a whole group of classes. A class for which
    /// `needs_room_on` names a node is only offered that room.
    pub(crate) fn wake<'a>(
        &mut self,
        trigger: Trigger,
        may_help: impl Fn(&Pod, Blockers) -> bool,
        helps: impl Fn(&Pod, Blockers) -> bool,
        needs_room_on: impl Fn(&Pod, Blockers) -> Option<&'a Text>,
    ) {
        for class in self.parked.helped(may_help, helps) {
            match self.parked.get(&class).and_then(|parked| needs_room_on(&parked.sample, parked.blockers())) {
                Some(node) => self.offer(class, node, trigger),
                None => self.wake_class(class, trigger),
            }
        }
    }

    /// Like [`Queue::wake`], for the class of one pod.
    pub(crate) fn wake_pod(&mut self, uid: &Uid, trigger: Trigger, helps: impl Fn(&Pod, Blockers) -> bool) {
        let Some(Entry { state: State::Parked(class), pod, .. }) = self.entries.get(uid) else { return };
        if self.parked.get(class).is_some_and(|parked| parked.representative.is_none() && helps(pod, parked.blockers()))
        {
            self.wake_class(class.clone(), trigger);
        }
    }

    /// Like [`Queue::wake`], for the pods that use a PersistentVolumeClaim or ResourceClaim of this name.
    pub(crate) fn wake_users(
        &mut self,
        claim: &(Text, Name),
        trigger: Trigger,
        helps: impl Fn(&Pod, Blockers) -> bool,
    ) {
        self.parked.users_of(claim).iter().for_each(|uid| self.wake_pod(uid, trigger, &helps));
    }

    fn wake_class(&mut self, class: Shared<Class>, trigger: Trigger) {
        if let Some(parked) = self.parked.get_mut(&class) {
            parked.woken_by = trigger;
        }
        self.send_representative(class);
    }

    /// Queues the parked pods that `is_selected` picks, of those whose class depends on the namespace's Services and
    /// controllers. A change to those may let some pods of a class fit, and not its representative.
    pub(crate) fn requeue_siblings(&mut self, namespace: &Text, trigger: Trigger, is_selected: impl Fn(&Pod) -> bool) {
        let classes = self.parked.iter().filter(|(class, _)| class.siblings.is_some() && class.namespace == *namespace);
        let pods = classes.flat_map(|(_, parked)| parked.by_turn.values());
        let selected = pods.filter(|uid| self.entries.get(*uid).is_some_and(|entry| is_selected(&entry.pod)));
        selected.cloned().collect::<Vec<_>>().iter().for_each(|uid| self.requeue(uid, trigger));
    }

    /// Call after each attempt. A representative that has not come back to its class is followed by the next.
    pub(crate) fn relieve_representative(&mut self, uid: &Uid) {
        let Some(class) = self.entries.get_mut(uid).and_then(|entry| entry.represents.take()) else { return };
        if self
            .parked
            .get(&class)
            .is_some_and(|parked| parked.representative.as_ref().is_none_or(|representative| representative == uid))
        {
            self.send_representative(class);
        }
    }

    fn send_representative(&mut self, class: Shared<Class>) {
        let first = self.parked.get(&class).and_then(|parked| parked.by_turn.values().next().cloned());
        self.set_representative(class, first);
    }

    fn set_representative(&mut self, class: Shared<Class>, representative: Option<Uid>) {
        let Some(parked) = self.parked.get_mut(&class) else { return };
        parked.representative = representative;
        let Some(representative) = parked.representative.clone() else { return };
        let trigger = parked.woken_by;
        self.requeue(&representative, trigger);
        if let Some(entry) = self.entries.get_mut(&representative) {
            entry.represents = Some(class);
        }
    }

    pub(crate) fn advance(&mut self, config: &Config, now: Duration) {
        self.now = now;
        self.end_backoff_of_offers();
        let ended = |((ends, _), _): &(&(Duration, Rank), &Uid)| *ends <= now;
        let due = self.backoff.iter().take_while(ended).chain(self.full_backoff.iter().take_while(ended));
        let mut due: Vec<_> = due.map(|(_, uid)| (uid.clone(), Trigger::BACKOFF_ENDED)).collect();
        if now >= self.next_flush {
            self.next_flush = now + FLUSH_PERIOD;
            self.bind_failures.forget_old(now);
            let overdue = |entry: &Entry| now.saturating_sub(entry.failed_at) > config.max_parked;
            let parked = self.parked.iter().flat_map(|(_, parked)| parked.by_turn.values());
            let overdue = parked.filter(|uid| self.entries.get(*uid).is_some_and(overdue));
            due.extend(overdue.map(|uid| (uid.clone(), Trigger::PARKED_TOO_LONG)));
        }
        due.iter().for_each(|(uid, trigger)| self.activate(uid, *trigger));
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let backoffs = [&self.backoff, &self.full_backoff].into_iter().filter_map(|queue| queue.keys().next());
        backoffs.map(|(ends, _)| *ends).chain((!self.parked.is_empty()).then_some(self.next_flush)).min()
    }

    fn take_out(&mut self, uid: &Uid) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(uid)?;
        if let Some(stage) = entry.stage.take() {
            self.waiting[stage as usize] -= 1;
        }
        entry.set_blockers(Blockers::default(), &mut self.notes);
        match std::mem::take(&mut entry.state) {
            State::Out | State::Held => {}
            State::Active => drop(self.active.remove(&entry.rank())),
            State::Postponed => {
                let group = WriteGroup::of(&entry.pod);
                let pods = self.postponed.get_mut(&group)?;
                pods.remove(&entry.rank());
                if pods.is_empty() {
                    self.postponed.remove(&group);
                }
            }
            State::Backoff { may_leave_early } => {
                let queue = if may_leave_early { &mut self.backoff } else { &mut self.full_backoff };
                queue.remove(&(entry.backoff_ends, entry.rank()));
            }
            State::Parked(class) => {
                let turn = entry.turn;
                self.unpark(uid, &class, turn);
            }
        }
        self.entries.get_mut(uid)
    }

    fn unpark(&mut self, uid: &Uid, class: &Shared<Class>, turn: u64) {
        let Some(Parked { by_turn, sample, .. }) = self.parked.get_mut(class) else { return };
        by_turn.remove(&turn);
        let Some(last) = by_turn.values().next_back() else { return self.parked.remove(class) };
        if let Some(entry) = self.entries.get(last).filter(|_| sample.meta.uid == *uid) {
            *sample = entry.pod.clone();
        }
    }
}
