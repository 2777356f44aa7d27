//! Judges each zone, and gives its unready nodes their turns for a `NoExecute` taint.

use std::{collections::HashMap, time::Duration};

use controller::{Index, Query, Queue, Requeue, Result, Store};
use model::{Node, Text};
use tokio::time::Instant;

use super::{
    Cx, Key, NodeLifecycle, Options,
    health::Health,
    metrics,
    taints::{NoExecute, is_evicting},
};
use crate::live::is_recent;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Group {
    Ready,
    Unready,
    Excluded,
    /// Besides being unready or excluded, it has yet to get a `NoExecute` taint.
    Waiting,
}

pub(super) fn groups(node: &Node) -> Vec<(Text, Group)> {
    let Some(health) = Health::of(node) else { return Vec::new() };
    let counted = if node.ready { Group::Ready } else { Group::Unready };
    let counted = if health.is_excluded { Group::Excluded } else { counted };
    let waiting = (health.ready.is_some() && !node.ready && !is_evicting(node)).then_some(Group::Waiting);
    waiting.into_iter().chain([counted]).map(|group| (health.zone.clone(), group)).collect()
}

pub(super) struct Zones {
    nodes: Index<(Text, Group), Node>,
    /// Every zone, and when it last gave a turn.
    last_turns: HashMap<Text, Option<Instant>>,
    /// When each waiting node last had its turn. A turn lapses, so a write that is refused is judged anew.
    turns: HashMap<Text, Instant>,
    /// No node is ready in any zone. The fault is then more likely the control plane's.
    is_all_down: bool,
    held_until: Instant,
    /// When the node watch was last shown to have caught up.
    confirmed: Option<Instant>,
}

/// The zones and nodes whose turn it is, and how long until the next look.
type Plan = (Vec<(Text, Text)>, Option<Duration>);

impl Zones {
    pub(super) fn new(nodes: &Store<Node>) -> Self {
        let (nodes, held_until) = (nodes.index(groups), Instant::now());
        Self {
            nodes,
            last_turns: HashMap::new(),
            turns: HashMap::new(),
            is_all_down: false,
            held_until,
            confirmed: None,
        }
    }

    /// The node is now in these groups.
    pub(super) fn regrouped(&mut self, node: &Text, groups: Vec<(Text, Group)>) {
        self.turns.remove(node);
        for (zone, _) in groups {
            self.last_turns.entry(zone).or_default();
        }
    }

    pub(super) fn hold_until(&mut self, time: Instant) {
        self.held_until = time;
        self.turns.clear();
    }

    pub(super) fn allow(&self, node: &Text) -> NoExecute {
        match self.is_all_down {
            true => NoExecute::Remove,
            false if is_recent(self.turns.get(node).copied()) => NoExecute::Add,
            false => NoExecute::Keep,
        }
    }

    /// How many of the zone's nodes are ready, unready and excluded.
    fn count(&self, zone: &Text) -> [usize; 3] {
        [Group::Ready, Group::Unready, Group::Excluded].map(|group| self.nodes.count(&(zone.clone(), group)))
    }

    /// The node that has been unready the longest. One that has had a turn in vain goes to the back.
    fn next_in_line(&self, zone: &Text) -> Option<Text> {
        let waiting = self.nodes.get(&(zone.clone(), Group::Waiting));
        let places = waiting.iter().map(|node| {
            (self.turns.get(&node.name).copied(), Health::of(node).map(|health| health.last_transition), &node.name)
        });
        places.filter(|(turn, ..)| !is_recent(*turn)).min().map(|(.., name)| name.clone())
    }
}

/// The time between two taints in a zone. `None` if it gets none.
fn interval(options: &Options, ready: usize, unready: usize) -> Option<Duration> {
    let size = ready + unready;
    let is_unhealthy = ready > 0 && unready > 2 && unready as f32 / size as f32 >= options.unhealthy_zone_threshold;
    let rate = match is_unhealthy {
        false => options.node_eviction_rate,
        true if size > options.large_cluster_size_threshold => options.secondary_node_eviction_rate,
        true => return None,
    };
    Duration::try_from_secs_f32(rate.recip()).ok()
}

pub(super) async fn sync(cx: &Cx) -> Result<Requeue> {
    cx.state(|this| std::mem::take(&mut this.events)).into_iter().for_each(|event| cx.event(event));
    let (due, _) = cx.update(NodeLifecycle::judge_zones);
    if !due.is_empty() && !cx.state(|this| is_recent(this.zones.confirmed)) {
        cx.catch_up::<Node>(Query::of::<Node>()).await?;
        cx.state(|this| this.zones.confirmed = Some(Instant::now()));
    }
    Ok(cx.update(|this, queue| {
        let ((due, wait), now) = (this.judge_zones(queue), Instant::now());
        if !due.is_empty() && !is_recent(this.zones.confirmed) {
            return Requeue::After(Duration::ZERO);
        }
        for (zone, node) in due {
            this.zones.last_turns.insert(zone, Some(now));
            this.zones.turns.insert(node.clone(), now);
            queue.add(Key::Node(node));
        }
        wait.map_or(Requeue::OnChange, Requeue::After)
    }))
}

impl NodeLifecycle {
    fn judge_zones(&mut self, queue: &mut Queue<Key>) -> Plan {
        let (mut all_ready, mut all_unready) = (0, 0);
        for zone in Vec::from_iter(self.zones.last_turns.keys().cloned()) {
            let [ready, unready, excluded] = self.zones.count(&zone);
            (all_ready, all_unready) = (all_ready + ready, all_unready + unready);
            metrics::report_zone(&zone, ready, unready);
            if ready + unready + excluded == 0 {
                self.zones.last_turns.remove(&zone);
            }
        }
        let is_all_down = all_ready == 0 && all_unready > 0;
        match (std::mem::replace(&mut self.zones.is_all_down, is_all_down), is_all_down) {
            (false, true) => {
                tracing::warn!("no node is ready, so none is emptied");
                self.enqueue_outdated_nodes(queue);
            }
            (true, false) => {
                tracing::info!("a node is ready again, and the others get a whole grace period");
                self.restart_clocks(queue);
            }
            _ => {}
        }
        if is_all_down || self.is_blind { Plan::default() } else { self.plan_turns(all_ready) }
    }

    fn plan_turns(&self, all_ready: usize) -> Plan {
        let Self { zones, options, .. } = self;
        let is_waiting = |zone: &Text| zones.nodes.count(&(zone.clone(), Group::Waiting)) > 0;
        if !zones.last_turns.keys().any(is_waiting) {
            return Plan::default();
        }
        let (now, fading) = (Instant::now(), self.fading_nodes());
        let is_all_fading = all_ready > 0 && fading.values().sum::<usize>() >= all_ready;
        let (mut due, mut waits) = (Vec::new(), Vec::new());
        for (zone, last_turn) in zones.last_turns.iter().filter(|(zone, _)| is_waiting(zone)) {
            let [ready, unready, _] = zones.count(zone);
            let Some(as_it_is) = interval(options, ready, unready) else { continue };
            let fading = fading.get(zone).map_or(0, |count| ready.min(*count));
            let Some(as_it_may_be) = interval(options, ready - fading, unready + fading).filter(|_| !is_all_fading)
            else {
                waits.push(options.node_monitor_period);
                continue;
            };
            let interval = as_it_is.max(as_it_may_be);
            let wait = last_turn.map_or(Duration::ZERO, |last| interval.saturating_sub(now - last));
            let wait = wait.max(zones.held_until.saturating_duration_since(now));
            if !wait.is_zero() {
                waits.push(wait);
            } else if let Some(node) = zones.next_in_line(zone) {
                due.push((zone.clone(), node));
                waits.push(interval);
            } else {
                waits.push(options.node_monitor_period);
            }
        }
        (due, waits.into_iter().min())
    }

    /// How many ready nodes of each zone have used two thirds of their grace. Nodes that fail together run out of it
    /// one by one, and the first must not be tainted as if it were the only one.
    fn fading_nodes(&self) -> HashMap<Text, usize> {
        let (soon, mut counts) = (Instant::now() + self.options.node_monitor_grace_period / 3, HashMap::new());
        for node in self.clocks.due_by(soon).filter_map(|name| self.nodes.get("", name)) {
            if let Some(health) = Health::of(&node).filter(|health| node.ready && !health.is_excluded) {
                *counts.entry(health.zone.clone()).or_default() += 1;
            }
        }
        counts
    }
}
