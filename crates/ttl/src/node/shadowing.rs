//! Compares the TTL that each node should have with the one that the cluster gives it.

use informer::{Event, Subscription};
use metrics::{Heartbeat, Readiness};
use model::{Node, Text};
use shadow::{Comparison, Deed, Sighting};

use super::CONTROLLER;
use super::tiers::Tiers;

struct Shadow {
    tiers: Tiers,
    comparison: Comparison<Text, Option<i64>>,
}

pub(super) async fn run(mut nodes: Subscription<Node>, readiness: Readiness) -> anyhow::Result<()> {
    let mut shadow = Shadow { tiers: Tiers::default(), comparison: Comparison::new(CONTROLLER) };
    let heartbeat = Heartbeat::new(CONTROLLER);
    loop {
        tokio::select! {
            event = nodes.recv() => {
                shadow.follow(event);
                readiness.set(shadow.tiers.seconds().is_some());
            }
            name = shadow.comparison.due() => {
                shadow.compare(&name, None);
                shadow.comparison.lapse(&name);
            }
            () = heartbeat.probed() => {}
        }
    }
}

impl Shadow {
    fn follow(&mut self, event: Event<Node>) {
        let due = match event {
            Event::Added(node) => self.tiers.node_added(&node.name, node.ttl),
            Event::Updated { old, new } => {
                self.tiers.node_updated(&new.name, new.ttl);
                return self.compare(&new.name, Some(&old));
            }
            Event::Deleted(node) => {
                self.comparison.withdraw(&node.name);
                self.tiers.node_deleted(&node.name)
            }
            Event::Synced => self.tiers.resume(),
            Event::CaughtUp(_) | Event::Failed(_) => return,
        };
        due.iter().for_each(|name| self.compare(name, None));
    }

    fn compare(&mut self, name: &Text, before: Option<&Node>) {
        let (Some(is), Some(seconds)) = (self.tiers.carried(name), self.tiers.seconds()) else { return };
        let is_conceded = is != Some(seconds) && self.tiers.wanted(name).is_none();
        let would = Some(if is_conceded { is } else { Some(seconds) });
        let sighting = Sighting { was: before.map_or(is, |node| node.ttl), is, would };
        self.comparison.track(name.clone(), sighting, |ttl| match ttl {
            Some(seconds) => Deed::new(format_args!("set the node's TTL to {seconds}"), name),
            None => Deed::new("remove the node's TTL", name),
        });
    }
}
