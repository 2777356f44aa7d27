//! When each node's grace period ends, on our own clock. A node whose `Ready` is already `Unknown` has no clock.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use model::{Name, Text};
use tokio::time::Instant;

use super::{Options, health::Heartbeat, lease::MicroTime};

pub(super) struct Clocks {
    grace: Duration,
    startup_grace: Duration,
    by_node: HashMap<Name, Clock>,
    by_deadline: BTreeSet<(Instant, Text)>,
}

struct Clock {
    node: Text,
    deadline: Instant,
    heartbeat: Heartbeat,
    renewed: Option<MicroTime>,
    /// When the server last showed that the Lease had not been renewed in time.
    confirmed: Option<Instant>,
}

impl Clocks {
    pub(super) fn new(options: &Options) -> Self {
        let (grace, startup_grace) = (options.node_monitor_grace_period, options.node_startup_grace_period);
        Self { grace, startup_grace, by_node: HashMap::new(), by_deadline: BTreeSet::new() }
    }

    pub(super) fn start(&mut self, node: &Text, heartbeat: Heartbeat, renewed: Option<MicroTime>, now: Instant) {
        self.stop(node);
        let clock = Clock { node: node.clone(), deadline: now, heartbeat, renewed, confirmed: None };
        self.by_node.insert(node.as_str().into(), clock);
        self.restart_if(node, now, |_| true);
    }

    pub(super) fn stop(&mut self, node: &str) {
        if let Some(clock) = self.by_node.remove(node) {
            self.by_deadline.remove(&(clock.deadline, clock.node));
        }
    }

    pub(super) fn saw_heartbeat(&mut self, node: &str, heartbeat: Heartbeat, now: Instant) {
        self.restart_if(node, now, |clock| std::mem::replace(&mut clock.heartbeat, heartbeat) != heartbeat);
    }

    /// An earlier time counts too, since a kubelet's clock may be set back.
    pub(super) fn saw_lease(&mut self, node: &str, renewed: Option<MicroTime>, now: Instant) {
        self.restart_if(node, now, |clock| std::mem::replace(&mut clock.renewed, renewed) != renewed);
    }

    pub(super) fn restart_all(&mut self, now: Instant) {
        for (_, node) in std::mem::take(&mut self.by_deadline) {
            self.restart_if(&node, now, |_| true);
        }
    }

    pub(super) fn first_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn due_by(&self, time: Instant) -> impl Iterator<Item = &Text> {
        self.by_deadline.iter().take_while(move |(deadline, _)| *deadline <= time).map(|(_, node)| node)
    }

    /// A read from `read_at` has shown no newer renewal. Returns whether that covers the node's whole grace period.
    pub(super) fn confirm(&mut self, node: &str, read_at: Instant, now: Instant) -> bool {
        let clock = self.by_node.get_mut(node).filter(|clock| clock.deadline <= read_at);
        clock.map(|clock| clock.confirmed = Some(now)).is_some()
    }

    pub(super) fn is_silent(&self, node: &str) -> bool {
        self.by_node.get(node).is_some_and(|clock| crate::live::is_recent(clock.confirmed))
    }

    fn restart_if(&mut self, node: &str, now: Instant, is_news: impl FnOnce(&mut Clock) -> bool) {
        let Some(clock) = self.by_node.get_mut(node) else { return };
        if is_news(clock) {
            self.by_deadline.remove(&(clock.deadline, clock.node.clone()));
            clock.deadline = now + if clock.heartbeat.0.is_some() { self.grace } else { self.startup_grace };
            clock.confirmed = None;
            self.by_deadline.insert((clock.deadline, clock.node.clone()));
        }
    }
}
