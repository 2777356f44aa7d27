//! The engine's loop: take a pod, attempt it, and act on the decision.

mod binding;
mod changes;
mod consulting;
mod explaining;
mod failure;
mod foreign;
mod rehearsing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use model::{Pod, Shared, Text, Uid};

use self::binding::Assumed;
use self::consulting::Consultations;
use self::failure::Eviction;
use crate::attempt::{Answers, Attempt, Caches, Decision};
use crate::hints::{Event, Waiter};
use crate::queue::{AntiAffinities, Class, Queue};
use crate::rejection::Blockers;
use crate::world::World;
use crate::{Action, ActionResult, AttemptResult, Config, Note, Plugin, Profile, Report, Stage, Ticket, Trigger};

pub struct Engine {
    config: Arc<Config>,
    now: Duration,
    random: fastrand::Rng,
    world: World,
    caches: Caches,
    queue: Queue,
    /// Pods that occupy a node before the watch shows them bound.
    assumed: HashMap<Uid, Assumed>,
    /// Assumed pods that wait for their volumes, by deadline.
    volume_waits: BTreeSet<(Duration, Uid)>,
    consultations: Consultations,
    /// By preemptor.
    evictions: HashMap<Uid, Eviction>,
    anti_affinities: AntiAffinities,
    /// Why classes have failed since the world last changed.
    known_failures: HashMap<Shared<Class>, (Blockers, Text)>,
    last_serial: u64,
    actions: Vec<Action>,
    notes: Vec<Note>,
    is_rehearsal: bool,
}

impl Engine {
    /// `seed` breaks ties between nodes.
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            world: World::new(config.features),
            config: Arc::new(config),
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            caches: Caches::default(),
            queue: Queue::default(),
            assumed: HashMap::new(),
            volume_waits: BTreeSet::new(),
            consultations: Consultations::default(),
            evictions: HashMap::new(),
            anti_affinities: AntiAffinities::default(),
            known_failures: HashMap::new(),
            last_serial: 0,
            actions: Vec::new(),
            notes: Vec::new(),
            is_rehearsal: false,
        }
    }

    /// Sets the time, counted from any fixed moment.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        self.queue.advance(&self.config, now);
        if let Some(hint) = self.world.volumes.advance(now) {
            self.announce_volumes(&hint);
        }
        self.expire_volume_waits();
    }

    /// When there will be work even if nothing else happens.
    pub fn next_deadline(&self) -> Option<Duration> {
        let volumes = self.volume_waits.first().map(|(deadline, _)| *deadline);
        let detaches = self.world.volumes.next_deadline();
        [self.queue.next_deadline(), volumes, detaches, self.consultations.paused_until(self.now)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn take_actions(&mut self) -> impl Iterator<Item = Action> + use<'_> {
        self.actions.drain(..)
    }

    /// Notes pile up until they are taken.
    pub fn take_notes(&mut self) -> impl Iterator<Item = Note> + use<'_> {
        self.queue.notes.drain(..).chain(self.notes.drain(..))
    }

    pub fn pending_pods(&self, stage: Stage) -> usize {
        self.queue.waiting(stage)
    }

    /// How many nodes there are, how many pods occupy one, and how many of those are not yet seen bound.
    pub fn cache_sizes(&self) -> [usize; 3] {
        [self.world.cluster.node_count(), self.world.cluster.pod_count(), self.assumed.len()]
    }

    /// Whether the pod is ours to place, and the watch does not show it bound or gone.
    pub fn is_pending(&self, pod: &Uid) -> bool {
        self.queue.get(pod).is_some()
    }

    /// Makes one attempt. Returns false if no pod is ready for one.
    pub fn schedule_next(&mut self) -> bool {
        self.schedule_next_unless(&|_| false)
    }

    /// Like [`Engine::schedule_next`], but passes over the pods that `must_wait` picks, unless that would let a less
    /// important pod go first. It must pick all pods of a [`WriteGroup`](crate::WriteGroup) or none.
    pub fn schedule_next_unless(&mut self, must_wait: &dyn Fn(&Pod) -> bool) -> bool {
        if self.consultations.paused_until(self.now).is_some() {
            return false;
        }
        self.admit_deferred();
        let config = self.config.clone();
        let finds_room = |pod: &Pod, blockers, node: &Text| {
            Waiter::new(&self.world, &config, pod, blockers).is_some_and(|waiter| waiter.could_find_room(node))
        };
        let Some(pod) = self.queue.pop(must_wait, &finds_room) else { return false };
        if config.profile_of(&pod).is_some_and(|profile| self.admits(profile, &pod)) {
            let answers = self.consultations.head_start(&pod);
            self.attempt(&pod, answers);
        }
        self.queue.relieve_representative(&pod.meta.uid);
        true
    }

    pub fn reply(&mut self, ticket: Ticket, reply: ActionResult) {
        match reply {
            ActionResult::Written(Ok(())) => {}
            ActionResult::Written(Err(message)) => self.write_failed(&ticket, message),
            ActionResult::Evicted { failed } => self.eviction_ended(&ticket, &failed),
            ActionResult::Devices(_) | ActionResult::Extenders(_) | ActionResult::Victims(_) => {
                self.answered(&ticket, reply)
            }
        }
    }

    /// Deals with a pod that must not be attempted, and returns false for it.
    fn admits(&mut self, profile: &Profile, pod: &Arc<Pod>) -> bool {
        let (uid, pending) = (&pod.meta.uid, pod.pending.as_deref());
        let gates = |plugin| profile.pre_enqueue.contains(&plugin);
        let gated = gates(Plugin::SchedulingGates) && pending.is_some_and(|pending| !pending.gates.is_empty());
        if gated || self.evictions.contains_key(uid) {
            self.queue.hold(uid);
            self.queue
                .count_blocked(uid, if gated { Plugin::SchedulingGates } else { Plugin::DefaultPreemption }.into());
            self.queue.count_in(uid, Stage::Gated, Trigger::POD_ADDED);
        } else if pod.meta.deleting {
            self.nominate(pod, None);
            self.queue.hold(uid);
            let message = format!("skip schedule deleting pod: {}", pod.meta).into();
            self.actions.push(Action::Report(Report { pod: pod.clone(), message, status: None }));
        } else if pod.unreadable {
            self.decline(pod, "sternpost cannot decode this pod; its log gives the cause".into());
        } else if let Some(field) = pending.and_then(|pending| pending.unsupported_field) {
            self.decline(pod, format!("sternpost does not support {field}"));
        } else if gates(Plugin::DynamicResources) && self.world.devices.gate(pod).is_some() {
            self.queue.park(uid, self.class_of(pod), Plugin::DynamicResources.into(), &Text::default());
            self.queue.count_in(uid, Stage::Gated, Trigger::POD_ADDED);
        } else {
            return true;
        }
        false
    }

    fn attempt(&mut self, pod: &Arc<Pod>, mut answers: Answers) {
        let config = self.config.clone();
        let Some(profile) = config.profile_of(pod) else { return };
        if !self.known_failures.is_empty()
            && let Some((blockers, message)) = self.known_failures.get(&self.class_of(pod)).cloned()
        {
            self.note_decision(profile, pod, AttemptResult::Unschedulable);
            return self.reject(pod, blockers, message);
        }
        let Self { world, random, now, .. } = self;
        let attempt = Attempt { world, config: &config, profile, pod, now: *now, answers: &mut answers, random };
        let decision = attempt.decide(&mut self.caches);
        match decision {
            Decision::Ask(_) => {}
            Decision::Place(..) => self.note_decision(profile, pod, AttemptResult::Scheduled),
            Decision::Fail(_) | Decision::NoNodes => self.note_decision(profile, pod, AttemptResult::Unschedulable),
            Decision::Error(_) => self.note_decision(profile, pod, AttemptResult::Error),
        }
        match decision {
            Decision::Ask(question) => return self.ask(profile, pod, question, answers),
            Decision::Place(node, _) if self.is_rehearsal => self.rehearse_binding(pod, node),
            Decision::Fail(failure) if self.is_rehearsal => self.rehearse_failure(pod, *failure),
            Decision::Place(node, with_devices) => {
                self.assume(profile, pod, node, answers.findings.as_ref().filter(|_| with_devices));
            }
            Decision::Fail(failure) => self.fail(profile, pod, *failure, answers.findings.as_ref()),
            Decision::NoNodes => {
                self.nominate(pod, None);
                self.reject(pod, Blockers::NO_NODES, "no nodes available to schedule pods".into());
            }
            Decision::Error(message) => self.retry_after_error(pod, message),
        }
        self.consultations.keep_findings(answers);
    }

    fn note_decision(&mut self, profile: &Profile, pod: &Pod, result: AttemptResult) {
        let waited = self.queue.get(&pod.meta.uid).map(|entry| self.now.saturating_sub(entry.attempted_at));
        self.notes.push(Note::Decided { profile: profile.name.clone(), result, waited: waited.unwrap_or_default() });
    }

    fn class_of(&self, pod: &Pod) -> Shared<Class> {
        Class::of(pod, &self.config, &self.world, &self.anti_affinities)
    }

    fn ticket(&mut self, pod: &Pod) -> Ticket {
        self.last_serial += 1;
        Ticket { pod: pod.meta.uid.clone(), serial: self.last_serial }
    }

    /// Wakes the pods that the event may help, and notes it for those that are waiting for an answer.
    fn announce(&mut self, event: Event<'_>) {
        self.known_failures.clear();
        self.announce_as(event, event.trigger(), None);
    }

    fn announce_as(&mut self, event: Event<'_>, trigger: Trigger, unconcerned: Option<&Uid>) {
        let Self { config, world, .. } = self;
        let may_help = |pod: &Pod, blockers| {
            Waiter::new(world, config, pod, blockers).is_some_and(|it| it.group_may_be_helped_by(event))
        };
        let helps = |pod: &Pod, blockers| {
            unconcerned != Some(&pod.meta.uid)
                && Waiter::new(world, config, pod, blockers).is_some_and(|waiter| waiter.may_be_helped_by(event))
        };
        let needs_room_on = |pod: &Pod, blockers| Waiter::new(world, config, pod, blockers)?.needs_room_on(event);
        self.queue.wake(trigger, may_help, helps, needs_room_on);
        if let Event::PodLeft { node, .. } = event {
            world.nominations.on(node).iter().for_each(|pod| self.queue.wake_pod(&pod.meta.uid, trigger, helps));
        }
        event.only_claims().iter().flatten().for_each(|claim| self.queue.wake_users(claim, trigger, helps));
        self.consultations.note_event(trigger, helps);
    }

    fn announce_devices(&mut self, wake: &devices::Wake) {
        if !wake.is_empty() {
            self.announce(Event::Devices(wake));
        }
    }

    fn announce_volumes(&mut self, hint: &volumes::Hint) {
        if !hint.helps_nobody() {
            self.announce(Event::Volumes(hint));
        }
        hint.waiting().iter().for_each(|uid| self.check_volumes(uid));
    }
}
