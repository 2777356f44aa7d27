//! An engine driven step by step, with its actions in short words.

use std::sync::Arc;
use std::time::Duration;

use model::{Node, Pod, Text};

use crate::{Action, ActionResult, Config, Engine, ObjectChange, Ticket};

pub(super) struct Story {
    pub(super) engine: Engine,
    now: Duration,
    /// Of the actions that await a reply, oldest first.
    tickets: Vec<Ticket>,
    pub(super) last_message: Text,
}

impl Story {
    pub(super) fn new(config: Config, nodes: &[Arc<Node>], pods: &[&Arc<Pod>]) -> Self {
        let engine = Engine::new(config, 1);
        let mut story = Self { engine, now: Duration::ZERO, tickets: Vec::new(), last_message: Text::default() };
        nodes.iter().for_each(|node| story.add_node(node.clone()));
        pods.iter().for_each(|pod| story.add(pod));
        story
    }

    pub(super) fn add_node(&mut self, node: Arc<Node>) {
        self.engine.node_changed(ObjectChange { old: None, new: Some(node) });
    }

    pub(super) fn add(&mut self, pod: &Arc<Pod>) {
        self.engine.pod_changed(ObjectChange { old: None, new: Some(pod.clone()) });
    }

    pub(super) fn update(&mut self, old: &Arc<Pod>, new: &Arc<Pod>) {
        self.engine.pod_changed(ObjectChange { old: Some(old.clone()), new: Some(new.clone()) });
    }

    pub(super) fn delete(&mut self, pod: &Arc<Pod>) {
        self.engine.pod_changed(ObjectChange { old: Some(pod.clone()), new: None });
    }

    pub(super) fn wait(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        self.engine.advance(self.now);
    }

    /// Answers the latest action about a pod.
    pub(super) fn reply(&mut self, pod: &str, reply: ActionResult) {
        let position = self.tickets.iter().rposition(|ticket| ticket.pod == pod.into()).unwrap();
        self.engine.reply(self.tickets.remove(position), reply);
    }

    /// Ends every binding and eviction that is under way.
    pub(super) fn end_writes(&mut self) {
        for ticket in self.tickets.drain(..) {
            self.engine.reply(ticket, ActionResult::Evicted { failed: Vec::new() });
        }
    }

    pub(super) fn run(&mut self) -> Vec<String> {
        self.run_unless(&|_| false)
    }

    pub(super) fn run_unless(&mut self, must_wait: &dyn Fn(&Pod) -> bool) -> Vec<String> {
        while self.engine.schedule_next_unless(must_wait) {}
        let actions: Vec<_> = self.engine.take_actions().collect();
        actions.into_iter().map(|action| self.tell(action)).collect()
    }

    fn tell(&mut self, action: Action) -> String {
        let (ticket, words) = match action {
            Action::Bind { ticket, pod, node, .. } => (ticket, format!("bind {} to {node}", pod.meta.name)),
            Action::Evict { ticket, victims, .. } => {
                let names: Vec<_> = victims.iter().map(|victim| victim.meta.name.as_str()).collect();
                (ticket, format!("evict {}", names.join(" ")))
            }
            Action::AskExtenders { ticket, pod, nodes } => {
                (ticket, format!("ask about {} on {}", pod.meta.name, nodes.len()))
            }
            Action::AskAboutVictims { ticket, candidates, .. } => {
                (ticket, format!("ask about victims on {}", candidates.len()))
            }
            Action::SearchDevices { ticket, .. } => return format!("search for {}", ticket.pod),
            Action::WriteVolumes { ticket, .. } => return format!("write volumes of {}", ticket.pod),
            Action::Deallocate(deallocation) => return format!("deallocate {}", deallocation.claim.meta.name),
            Action::Nominate { pod, node: None } => return format!("displace {}", pod.meta.name),
            Action::Nominate { pod, node: Some(node) } => return format!("expect {} on {node}", pod.meta.name),
            Action::ReportRequeued { victim, .. } => return format!("requeue {}", victim.meta.name),
            Action::Report(report) => {
                self.last_message = report.message;
                return format!(
                    "{} {}",
                    if report.status.is_some() { "refuse" } else { "remind" },
                    report.pod.meta.name
                );
            }
        };
        self.tickets.push(ticket);
        words
    }
}

pub(super) const NOTHING: [&str; 0] = [];
