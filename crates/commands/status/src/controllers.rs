//! Who runs each controller, going by the Leases and the components' command lines.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Checked, Component, Controller, KUBE_SYSTEM,
    findings::Findings,
    leases::{Lease, Program},
    pods::ComponentPod,
};

const SCHEDULER: &str = "scheduler";
pub(crate) const MANAGED: &str = "On a managed cluster, the provider runs it out of sight and it cannot be replaced.";

/// What is known of one component.
pub(crate) struct Replicas<'a> {
    pub(crate) component: Component,
    /// What must run, unless the flags call for more.
    pub(crate) expected: Vec<&'static str>,
    pub(crate) pods: Vec<CheckedPod<'a>>,
}

/// With what its flags come to, unless they are hidden.
pub(crate) type CheckedPod<'a> = (&'a ComponentPod, Option<Checked>);

/// Who runs each controller that is seen to run.
pub(crate) type Runners = BTreeMap<&'static str, Vec<String>>;

impl Replicas<'_> {
    pub(crate) fn visible(&self) -> impl Iterator<Item = (&ComponentPod, &Checked)> {
        self.pods.iter().filter_map(|(pod, checked)| Some((*pod, checked.as_ref()?)))
    }

    fn lease<'a>(&self, leases: &'a [Lease]) -> Option<&'a Lease> {
        let usual = format!("{KUBE_SYSTEM}/{}", self.component);
        let named = Vec::from_iter(self.visible().filter_map(|(_, checked)| checked.lease.clone()));
        // Beside a replica with the usual Lease, one with another is a second scheduler, and no stand-in for it.
        let counts = |key: String| key == usual || (named.contains(&key) && !named.contains(&usual));
        leases.iter().filter(|lease| counts(lease.key())).max_by_key(|lease| lease.held)
    }

    /// What the holder of the component's Lease runs, if anything tells.
    fn run_by(&self, lease: &Lease, table: &[Controller]) -> Option<Vec<&'static str>> {
        if self.component == Component::Scheduler {
            return Some(self.expected.clone());
        }
        if let Some(running) = &lease.running {
            return Some(table.iter().map(|it| it.name).filter(|name| running.iter().any(|it| it == name)).collect());
        }
        let is_leader = |pod: &ComponentPod| pod.is_on(lease.host());
        let knows_leader = self.pods.iter().any(|(pod, _)| is_leader(pod));
        let candidates = self.pods.iter().filter(|(pod, _)| !knows_leader || is_leader(pod));
        let mut lists = candidates.map(|(_, checked)| checked.as_ref().map(|checked| &checked.controllers));
        let first = lists.next()??;
        lists.all(|list| list == Some(first)).then(|| first.clone())
    }

    /// Returns false if someone leads whose controllers are not known.
    fn add_to(&self, runners: &mut Runners, beside: &Runners, leases: &[Lease], table: &[Controller]) -> bool {
        let mut add = |name: &'static str, runner: String| runners.entry(name).or_default().push(runner);
        let Some(lease) = self.lease(leases).filter(|lease| lease.held) else { return true };
        let Some(led) = self.run_by(lease, table) else { return false };
        let is_stock = lease.program == Some(Program::Stock);
        // In the manager's place, sternpost gives way to a replica beside it.
        led.iter().filter(|name| is_stock || !beside.contains_key(*name)).for_each(|name| add(name, runner(lease)));
        // A replica beside a stock manager stands aside for its standbys too.
        for (pod, checked) in self.visible().filter(|(_, checked)| is_stock && checked.lease.is_some()) {
            let shared = checked.controllers.iter().filter(|name| beside.contains_key(*name) && !led.contains(name));
            shared.for_each(|name| add(name, format!("pod {}, a standby", pod.name)));
        }
        true
    }

    fn report_missing(&self, runners: &Runners, leases: &[Lease], findings: &mut Findings) {
        let Self { component, expected, pods } = self;
        let wanted = expected.iter().chain(self.visible().flat_map(|(_, checked)| &checked.by_default));
        let missing = BTreeSet::from_iter(wanted.filter(|name| !runners.contains_key(*name)));
        let is_clear = |checked: &Option<Checked>| checked.as_ref().is_some_and(|it| it.unread_config.is_none());
        match self.lease(leases) {
            _ if missing.is_empty() => {}
            None if pods.is_empty() || !pods.iter().all(|(_, checked)| is_clear(checked)) => {
                let message = format!("Neither a Lease nor a pod shows whether {component} runs.");
                findings.not_seen("controllers", message, &format!("If its Lease is elsewhere, use -n. {MANAGED}"));
            }
            lease
                if lease.is_some_and(|it| it.held)
                    || self.visible().any(|(pod, it)| pod.is_running && it.lease.is_none()) =>
            {
                let next = format!("Turn each on in {component}'s --controllers, or in a sternpost beside it.");
                findings.problem("runs-nowhere", "These controllers run nowhere.", &next).about(missing);
            }
            _ => {
                let message = format!("No {component} leads, so these run nowhere.");
                let next = format!("Read its log on a control plane node, or with `kubectl -n {KUBE_SYSTEM} logs`.");
                findings.problem("runs-nowhere", message, &next).about(missing);
            }
        }
    }
}

fn runner(lease: &Lease) -> String {
    format!("{} ({})", lease.leader(), lease.name)
}

/// The controllers that lead under `sternpost-*` Leases.
fn beside(table: &[Controller], leases: &[Lease]) -> Runners {
    let runs = |controller: &Controller, lease: &Lease| {
        let Some(group) = controller.lease.as_ref().filter(|_| lease.held) else { return false };
        let is_separate = lease.separate.iter().any(|name| name == controller.name);
        (lease.name == *group && !is_separate) || lease.name == election::own_lease_name(controller.name)
    };
    let runners = |controller| Vec::from_iter(leases.iter().filter(|lease| runs(controller, lease)).map(runner));
    table.iter().map(|it| (it.name, runners(it))).filter(|(_, runners)| !runners.is_empty()).collect()
}

/// Adds the controllers that pods run without a Lease.
fn add_unelected(runners: &mut Runners, pods: &[CheckedPod], leases: &[Lease], findings: &mut Findings) {
    for (pod, checked) in pods.iter().filter(|(pod, _)| pod.is_running) {
        // Outside a component's place, only the scheduler's file tells which pods it places, and if it is elected.
        let is_unclear =
            |it: &Checked, name: &str| pod.component.is_none() && name == SCHEDULER && it.unread_config.is_some();
        for name in checked.iter().flat_map(|it| it.unelected.iter().filter(|name| !is_unclear(it, name))) {
            runners.entry(name).or_default().push(format!("pod {}, without a Lease", pod.name));
        }
        let held = match checked {
            None if pod.component.is_none() => None,
            Some(checked) if checked.controllers.iter().any(|name| is_unclear(checked, name)) => Some(SCHEDULER),
            _ => continue,
        };
        let is_alike = |host| pods.iter().any(|(other, _)| other.flags == pod.flags && other.is_on(host));
        let runs_it = |lease: &&Lease| lease.running.iter().flatten().any(|name| held.is_none_or(|it| it == name));
        if !leases.iter().filter(runs_it).any(|lease| lease.held && is_alike(lease.host())) {
            let message = "No Lease or flag shows what these pods run, so it may run twice.";
            let next = "Read their flags and the scheduler's file, and turn leader election on.";
            findings.not_seen("controllers", message, next).about([&pod.name]);
        }
    }
}

/// `others` are the pods of sternposts beside Kubernetes.
pub(crate) fn judge(
    table: &[Controller],
    leases: &[Lease],
    all: &[Replicas],
    others: &[CheckedPod],
    findings: &mut Findings,
) -> Runners {
    let beside = beside(table, leases);
    let mut runners = beside.clone();
    for pods in all.iter().map(|it| &it.pods[..]).chain([others]) {
        add_unelected(&mut runners, pods, leases, findings);
    }
    let are_known = Vec::from_iter(all.iter().map(|it| it.add_to(&mut runners, &beside, leases, table)));
    for (replicas, is_known) in all.iter().zip(are_known) {
        if is_known {
            replicas.report_missing(&runners, leases, findings);
        } else {
            let message = format!("No pod shows which controllers the leading {} runs.", replicas.component);
            findings.not_seen("controllers", message, &format!("Read its --controllers where it runs. {MANAGED}"));
        }
    }
    for (name, runners) in runners.iter().filter(|(_, runners)| runners.len() > 1) {
        let message = format!("These controllers are turned on more than once, in {}.", runners.join(" and in "));
        findings.problem("runs-twice", message, "Leave each on in one place, with --controllers.").about([name]);
    }
    runners
}

#[cfg(test)]
mod tests;
