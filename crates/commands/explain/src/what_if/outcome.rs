//! The difference that a scenario made, once the cluster is at rest.

mod advice;
mod missing;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use model::{Pod, Text};

use super::drain::{Drain, Obstacle};
use super::headroom::Headroom;
use super::utilisation::{self, Utilisation};
use crate::simulation::key::Key;
use crate::simulation::{Origin, Preemption, Provenance, Simulation, belongs_to_node};

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) placed: Vec<Entry>,
    /// The pods that some controller wants, and that have no node. It may not have been able to make them.
    pub(super) pending: Vec<Entry>,
    /// The pods that nothing would bring back.
    pub(super) lost: Vec<Entry>,
    pub(super) preemptions: Vec<Preemption>,
    pub(super) evicted: usize,
    pub(super) obstacles: Vec<Obstacle>,
    /// How many pods applied workloads have deleted.
    pub(super) replaced: usize,
    pub(super) utilisation: Utilisation,
    pub(super) headroom: Option<Headroom>,
    pub(super) warnings: BTreeSet<String>,
}

pub(super) struct Entry {
    pub(super) provenance: Provenance,
    /// `None` for one that was never made.
    pub(super) pod: Option<Arc<Pod>>,
    pub(super) node: Option<Text>,
    /// Why it does not run.
    pub(super) message: Option<Text>,
    /// What would let it run. Only the first pod of a workload has any.
    pub(super) advice: Vec<String>,
}

impl Entry {
    fn unmade(provenance: Provenance, message: impl Into<Text>) -> Self {
        Self { provenance, pod: None, node: None, message: Some(message.into()), advice: Vec::new() }
    }

    /// Its message, without the scheduler's further sentences about preemption and claims.
    pub(super) fn cause(&self) -> &str {
        let message = self.message.as_deref().unwrap_or_default();
        if self.pod.is_some() { first_sentence(message) } else { message }
    }

    /// Whether the two are listed together.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let (a, b) = (&self.provenance, &other.provenance);
        (a.origin, &a.workload) == (b.origin, &b.workload)
    }
}

impl Outcome {
    pub(super) fn of(
        simulation: &mut Simulation<'_>,
        applied: &[Key],
        Drain { evicted, obstacles }: Drain,
        cordoned: &BTreeSet<Text>,
    ) -> Result<Self> {
        let (owners, finished, replaced) = {
            let tracker = &simulation.admission().tracker;
            (tracker.applied.clone(), tracker.finished.clone(), tracker.replaced)
        };
        let mut this = Self { evicted, obstacles, replaced, ..Self::default() };
        this.placed.reserve_exact(simulation.scheduler()?.new_pods.len());
        for new in simulation.scheduler()?.new_pods.values() {
            let (mut provenance, node) = (new.provenance.clone(), new.node.clone());
            // An applied workload answers for all its pods.
            let owner = new.pod.meta.controller().and_then(|owner| owners.get(&owner.uid));
            if let Some(workload) = owner.filter(|_| provenance.origin == Origin::AlreadyPending) {
                (provenance.origin, provenance.workload) = (Origin::Applied, workload.title());
            }
            let (pod, message) = (Some(new.pod.clone()), new.message.clone().filter(|_| node.is_none()));
            let entry = Entry { provenance, pod, node, message, advice: Vec::new() };
            match (&entry.node, entry.provenance.origin) {
                (Some(_), Origin::AddedNode) => {}
                (Some(_), _) => this.placed.push(entry),
                (None, _) => this.pending.push(entry),
            }
        }
        // A pod that was placed on a node before that failed is accounted for as a departure.
        let has_finished = |entry: &Entry| entry.pod.as_ref().is_some_and(|pod| finished.contains(&pod.meta.uid));
        this.placed.retain(|it| has_finished(it) || it.node.as_ref().is_none_or(|node| !simulation.is_dead(node)));
        missing::account(&mut this, simulation, applied);
        for entries in [&mut this.placed, &mut this.pending, &mut this.lost] {
            entries.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
        }
        let stuck = simulation.stuck_pods();
        for Entry { pod, node, message, provenance, .. } in &mut this.placed {
            let pod = pod.as_ref().filter(|pod| stuck.contains(&pod.meta.uid));
            if let Some(why) = pod.and_then(|pod| simulation.disk_in_use(pod, node.as_ref())) {
                simulation.warn(format!("a pod of {} could not start: its {why}", provenance.workload));
                *message = Some(format!("Its {why}.").into());
            }
        }
        advice::add(&mut this.pending, simulation, cordoned)?;
        let scheduler = simulation.scheduler()?;
        this.utilisation = utilisation::measure(scheduler.nodes.values(), scheduler.pods());
        this.preemptions.clone_from(&scheduler.preemptions);
        Ok(this)
    }

    /// The pods without a node that more nodes might help.
    pub(super) fn left_out(&self) -> usize {
        let pending = self.pending.iter().filter(|entry| !entry.pod.as_deref().is_some_and(belongs_to_node));
        pending.count() + self.lost.iter().filter(|entry| entry.provenance.origin == Origin::Preempted).count()
    }

    /// Each thing that goes wrong, after the node whose loss caused it, if that is known.
    pub(super) fn troubles(&self) -> impl Iterator<Item = (Option<&Text>, String)> {
        let blocked =
            self.obstacles.iter().flat_map(|it| it.blocked.iter().map(|node| (Some(node), it.message.clone())));
        let pods =
            [(&self.lost, "be lost"), (&self.pending, "stay pending")].into_iter().flat_map(|(entries, fate)| {
                entries.iter().map(move |entry| {
                    (
                        entry.provenance.left.as_ref(),
                        format!("{} would {fate}: {}", entry.provenance.name, entry.cause()),
                    )
                })
            });
        blocked.chain(pods)
    }
}

pub(super) fn first_sentence(message: &str) -> &str {
    message.split_inclusive(". ").next().unwrap_or_default().trim_end()
}

/// A workload's pods that exist come first, since they say why the others do not.
fn order(entry: &Entry) -> impl Ord {
    let Provenance { origin, position, workload, name, .. } = &entry.provenance;
    (origin, position, workload, entry.pod.is_none(), name.len(), name)
}
