//! A cluster in which anything may happen next: a user's edit, a watch event, an attempt, or the end of a write.
//!
//! The reference is told what the engine has been told, plus what the engine's own actions promise, and must agree
//! with every attempt. So a node, port, disk, device or budget that is promised twice shows as a disagreement.

mod edits;
mod explaining;
mod storage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use features::Features;
use model::{Node, Pod, Text, Uid};

use super::generate::{self, chance};
use super::objects::{bound, edited};
use super::reference::{Expected, Occupant, Reference};
use crate::{Action, ActionResult, Config, Engine, ObjectChange, Stage, Ticket};

/// How often each kind of outcome was checked.
pub(super) type Coverage = BTreeMap<&'static str, usize>;

pub(super) struct Simulation<'a> {
    random: Rng,
    engine: Engine,
    reference: Reference,
    now: Duration,
    coverage: &'a mut Coverage,
    richness: u8,
    node_names: usize,
    /// The server's state.
    pods: BTreeMap<Uid, Arc<Pod>>,
    nodes: BTreeMap<Text, Arc<Node>>,
    /// What the watches have yet to deliver.
    pod_events: VecDeque<ObjectChange<Pod>>,
    node_events: VecDeque<ObjectChange<Node>>,
    /// The unbound pods, as the engine has been shown them.
    pending: BTreeMap<Uid, Arc<Pod>>,
    in_flight: Vec<Action>,
    shapes: Vec<Arc<Pod>>,
    created: usize,
    gpus_held: BTreeMap<Uid, (Text, Vec<String>)>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(seed: u64, coverage: &'a mut Coverage) -> Self {
        let mut random = Rng::with_seed(seed);
        let profile = generate::profile(&mut random);
        // With the flush out of reach, only the hints can wake a pod.
        let (max_backoff, max_parked) = (Duration::from_secs(1), Duration::MAX);
        let features = Features::of(random.choice(Vec::from_iter(features::known_releases())).unwrap());
        let config = Config { features, profiles: vec![profile.clone()], max_backoff, max_parked, ..Config::default() };
        let mut simulation = Self {
            engine: Engine::new(config, seed),
            reference: Reference { features, profile, ..Reference::default() },
            now: Duration::ZERO,
            coverage,
            richness: generate::one_of(&mut random, &[0, 5, 15, 15, 30]),
            node_names: generate::one_of(&mut random, &[2, 3, 3, 5, 5, 8, 8, 24]),
            pods: BTreeMap::new(),
            nodes: BTreeMap::new(),
            pod_events: VecDeque::new(),
            node_events: VecDeque::new(),
            pending: BTreeMap::new(),
            in_flight: Vec::new(),
            shapes: Vec::new(),
            created: 0,
            gpus_held: BTreeMap::new(),
            random,
        };
        simulation.furnish();
        simulation
    }

    pub(super) fn step(&mut self) {
        if chance(&mut self.random, 2) {
            self.check_explanation();
        }
        match self.random.u8(..20) {
            0..5 => self.edit(),
            5..11 => _ = self.deliver(),
            11..16 => _ = self.attempt(),
            16..19 => _ = self.finish_a_write(true),
            _ => self.pass(Duration::from_millis(200)),
        }
    }

    /// Lets everything under way finish, and then requires that no waiting pod could be placed or could preempt.
    pub(super) fn settle(&mut self) {
        for round in 0.. {
            // A requeued victim sits out a backoff.
            if round >= 2 && self.engine.pending_pods(Stage::Backoff) == 0 {
                break;
            }
            assert!(round < 100, "pods keep backing off");
            self.pass(Duration::from_secs(3));
            for turn in 0.. {
                assert!(turn < 20_000, "the engine never comes to rest");
                if self.deliver() || (chance(&mut self.random, 90) && self.attempt()) {
                    continue;
                }
                if !(self.finish_a_write(false) || self.attempt() || self.end_a_grace_period()) {
                    break;
                }
            }
        }
        self.copy_nominations();
        for pod in self.pending.values().filter(|pod| pod.pending.as_ref().is_some_and(|p| p.gates.is_empty())) {
            let expected = self.reference.decide(pod);
            let stuck = !matches!(&expected, Expected::Failure { preemptions, .. } if preemptions.is_empty());
            assert!(!stuck, "{} is parked, but the reference says {expected:?}", pod.meta);
            *self.coverage.entry("parked").or_default() += 1;
        }
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.engine.advance(self.now);
    }

    fn write_pod(&mut self, uid: &Uid, new: Option<Arc<Pod>>) {
        let old = match new.clone() {
            Some(new) => self.pods.insert(uid.clone(), new),
            None => self.pods.remove(uid),
        };
        if old != new {
            self.pod_events.push_back(ObjectChange { old, new });
        }
    }

    fn deliver(&mut self) -> bool {
        if (self.pod_events.is_empty() || self.random.bool())
            && let Some(change) = self.node_events.pop_front()
        {
            change.old.iter().for_each(|old| drop(self.reference.nodes.remove(&old.name)));
            self.reference.nodes.extend(change.new.iter().map(|new| (new.name.clone(), new.clone())));
            self.engine.node_changed(change);
        } else if let Some(change) = self.pod_events.pop_front() {
            let uid = change.old.as_ref().or(change.new.as_ref()).unwrap().meta.uid.clone();
            let (assumed_on, new) = (self.remove_occupant(&uid), change.new.clone().filter(|pod| !pod.finished));
            self.pending.remove(&uid);
            if let Some(pod) = &new {
                self.pending.extend(pod.node_name.is_none().then(|| (uid.clone(), pod.clone())));
                let occupant = pod.node_name.clone().or(assumed_on).map(|node| Occupant { pod: pod.clone(), node });
                self.reference.occupants.extend(occupant);
            }
            self.engine.pod_changed(change);
            if new.is_none() {
                self.remove_claims_of(&uid);
            }
        } else {
            return false;
        }
        true
    }

    fn remove_occupant(&mut self, uid: &Uid) -> Option<Text> {
        let position = self.reference.occupants.iter().position(|occupant| occupant.pod.meta.uid == *uid)?;
        Some(self.reference.occupants.remove(position).node)
    }

    fn copy_nominations(&mut self) {
        let nominations = &self.engine.world.nominations;
        let occupant =
            |pod: &Arc<Pod>| Some(Occupant { pod: pod.clone(), node: nominations.node_of(&pod.meta.uid)?.clone() });
        self.reference.nominated = self.pending.values().filter_map(occupant).collect();
    }

    fn attempt(&mut self) -> bool {
        self.copy_nominations();
        let backed_up = generate::one_of(&mut self.random, &["default", "other", "", "", ""]);
        let attempted =
            self.engine.schedule_next_unless(&|pod| pod.meta.namespace == backed_up) || self.engine.schedule_next();
        self.take_actions(true);
        attempted
    }

    /// Unless `exact`, the decision rests on an older search for devices, and has only to be safe.
    fn take_actions(&mut self, exact: bool) {
        let actions: Vec<_> = self.engine.take_actions().collect();
        let mut preemption: Option<(Text, BTreeSet<Uid>)> = None;
        for action in &actions {
            let (node, victims) = match action {
                Action::Evict { node, victims, .. } => (node, &victims[..]),
                Action::ReportRequeued { node, victim, .. } => (node, std::slice::from_ref(victim)),
                _ => continue,
            };
            let (_, all) = preemption.get_or_insert_with(|| (node.clone(), BTreeSet::new()));
            all.extend(victims.iter().map(|victim| victim.meta.uid.clone()));
        }
        for action in actions {
            match action {
                Action::Bind { ref pod, ref node, ref claims, .. } => {
                    self.check_placement(pod, node, exact);
                    claims.iter().for_each(|writes| self.hold_gpus(writes, node));
                    if claims.is_some() && chance(&mut self.random, 70) {
                        self.create_rival(node);
                    }
                    self.in_flight.push(action);
                }
                Action::WriteVolumes { ticket, writes, .. } => {
                    let node = self.engine.assumed_node(&ticket.pod).unwrap();
                    self.check_placement(&self.pending[&ticket.pod].clone(), &node, exact);
                    self.bind_volumes(&ticket.pod, &writes);
                    self.engine.reply(ticket, ActionResult::Written(Ok(())));
                    self.in_flight.extend(self.engine.take_actions());
                }
                Action::Report(report)
                    if exact && !report.pod.meta.deleting && !report.message.starts_with("preempted") =>
                {
                    self.check_failure(&report.pod, &report.message, preemption.as_ref());
                }
                Action::Evict { ref victims, .. } => {
                    let known =
                        |victim: &Pod| self.reference.evicted.iter().any(|other| other.meta.uid == victim.meta.uid);
                    let new: Vec<_> = victims.iter().filter(|v| !v.meta.deleting && !known(v)).cloned().collect();
                    self.reference.evicted.extend(new);
                    self.in_flight.push(action);
                }
                Action::SearchDevices { ticket, search, .. } if exact && chance(&mut self.random, 70) => {
                    self.answer(ticket, *search, true);
                }
                Action::SearchDevices { .. } => self.in_flight.push(action),
                Action::ReportRequeued { victim, .. } => self.call_off_binding(&victim.meta.uid),
                Action::Report(_) | Action::Nominate { .. } => {}
                Action::Deallocate(_) | Action::AskExtenders { .. } | Action::AskAboutVictims { .. } => {
                    panic!("nothing here calls for {action:?}")
                }
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, search: devices::Search, exact: bool) {
        self.copy_nominations();
        self.engine.reply(ticket, ActionResult::Devices(search.run(Duration::ZERO, &|| Duration::ZERO)));
        self.take_actions(exact);
    }

    fn check_placement(&mut self, pod: &Arc<Pod>, node: &Text, exact: bool) {
        let expected = self.reference.decide(pod);
        let agrees = matches!(&expected, Expected::Nodes(best) if best.contains(node));
        assert!(
            agrees || (!exact && self.reference.allows(pod, node)),
            "{} went to {node}, not {expected:?}",
            pod.meta
        );
        assert!(self.remove_occupant(&pod.meta.uid).is_none(), "{} was placed twice", pod.meta);
        self.reference.occupants.push(Occupant { pod: pod.clone(), node: node.clone() });
        let kind = match (pod.claims.is_empty(), pod.volumes.is_empty()) {
            (false, _) => "placed with devices",
            (_, false) => "placed with volumes",
            _ => "placed",
        };
        *self.coverage.entry(kind).or_default() += 1;
    }

    fn check_failure(&mut self, pod: &Pod, actual: &str, preemption: Option<&(Text, BTreeSet<Uid>)>) {
        let expected = self.reference.decide(pod);
        let Expected::Failure { message, preemptions } = &expected else {
            panic!("{}: {actual}\n{expected:?}", pod.meta)
        };
        assert_eq!(actual, message, "{}", pod.meta);
        assert!(preemption.is_none_or(|chosen| preemptions.contains(chosen)), "{preemption:?}, not {preemptions:?}");
        *self.coverage.entry(if preemption.is_some() { "preempted" } else { "refused" }).or_default() += 1;
    }

    fn finish_a_write(&mut self, may_fail: bool) -> bool {
        if self.in_flight.is_empty() {
            return false;
        }
        let fails = may_fail && chance(&mut self.random, 15);
        match self.in_flight.swap_remove(self.random.usize(..self.in_flight.len())) {
            Action::Bind { ticket, pod, node, claims } => self.finish_bind(ticket, &pod.meta.uid, &node, claims, fails),
            Action::SearchDevices { ticket, search, .. } => self.answer(ticket, *search, false),
            Action::Evict { ticket, victims, .. } => {
                for victim in victims {
                    let marked = |pod: &mut Pod| {
                        (pod.preempted, pod.meta.deleting) = (!pod.meta.deleting || pod.preempted, true)
                    };
                    let bound = self.pods.get(&victim.meta.uid).filter(|pod| pod.node_name.is_some());
                    self.write_pod(&victim.meta.uid, bound.map(|pod| edited(pod, marked)));
                }
                self.engine.reply(ticket, ActionResult::Evicted { failed: Vec::new() });
            }
            other => panic!("{other:?} is never left in flight"),
        }
        true
    }

    fn finish_bind(
        &mut self,
        ticket: Ticket,
        uid: &Uid,
        node: &str,
        claims: Option<Box<devices::Writes>>,
        fails: bool,
    ) {
        let unbound = self.pods.get(uid).filter(|pod| pod.node_name.is_none()).cloned();
        let succeeds = unbound.is_some() && !fails;
        claims.iter().for_each(|writes| self.write_claims(writes, succeeds));
        if let Some(pod) = unbound.filter(|_| succeeds) {
            let start_time = self.random.bool().then(|| self.random.u32(..3));
            self.write_pod(uid, Some(edited(&bound(&pod, node), |pod| pod.start_time = start_time)));
            // Otherwise the reply is lost.
            if chance(&mut self.random, 80) {
                self.engine.reply(ticket, ActionResult::Written(Ok(())));
            }
        } else {
            if self.pending.contains_key(uid) {
                self.remove_occupant(uid);
            }
            self.engine.reply(ticket, ActionResult::Written(Err("refused".into())));
            self.take_actions(false);
            *self.coverage.entry("bind failed").or_default() += 1;
        }
    }

    fn end_a_grace_period(&mut self) -> bool {
        let Some(uid) = self.pods.values().find(|pod| pod.meta.deleting).map(|pod| pod.meta.uid.clone()) else {
            return false;
        };
        self.write_pod(&uid, None);
        true
    }
}
