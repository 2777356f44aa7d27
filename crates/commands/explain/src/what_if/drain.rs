//! Evicts the pods of cordoned nodes as `kubectl drain` does, by the rules of the server's `eviction` subresource.
//!
//! Those rules are in `pkg/registry/core/pod/storage/eviction.go`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use model::{Labels, Pod, Text};
use serde_json::json;

use crate::json::{condition, items, merge, number};
use crate::output::{count, some_of};
use crate::simulation::key::{BUDGETS, Key, PODS};
use crate::simulation::{Origin, PAUSE, REST, Simulation, belongs_to_node};

#[derive(Default)]
pub(super) struct Drain {
    pub(super) evicted: usize,
    pub(super) obstacles: Vec<Obstacle>,
}

pub(super) struct Obstacle {
    pub(super) budget: Option<String>,
    /// The nodes whose drain it blocks. With none, it only slows the drain.
    pub(super) blocked: BTreeSet<Text>,
    pub(super) message: String,
}

/// The pods to evict that one budget covers.
#[derive(Default)]
struct Covered {
    /// Each with whether it is ready.
    waiting: Vec<(Arc<Pod>, bool)>,
    pods: usize,
    allowed_at_first: usize,
    has_waited: bool,
}

/// The pods on these nodes that could run elsewhere, in order.
pub(super) fn movable_pods(simulation: &mut Simulation<'_>, nodes: &BTreeSet<Text>) -> Result<Vec<Arc<Pod>>> {
    let is_there = |pod: &&Arc<Pod>| pod.node_name.as_ref().is_some_and(|node| nodes.contains(node));
    let pods = simulation.scheduler()?.pods().filter(is_there).filter(|pod| pod.is_active() && !belongs_to_node(pod));
    let mut pods: Vec<_> = pods.cloned().collect();
    pods.sort_by(|a, b| (&a.meta.namespace, &a.meta.name).cmp(&(&b.meta.namespace, &b.meta.name)));
    Ok(pods)
}

/// Those of a batch that no earlier one has preempted.
pub(super) fn remaining(simulation: &mut Simulation<'_>, mut batch: Vec<Arc<Pod>>) -> Result<Vec<Arc<Pod>>> {
    let scheduler = simulation.scheduler()?;
    batch.retain(|pod| scheduler.current(pod).is_some_and(|pod| pod.is_active()));
    Ok(batch)
}

/// Pods that cannot be evicted are deleted in the end, so that the answer says where they would go.
pub(super) async fn drain(simulation: &mut Simulation<'_>, nodes: &BTreeSet<Text>, batch_size: usize) -> Result<Drain> {
    let pods = movable_pods(simulation, nodes)?;
    if pods.is_empty() {
        return Ok(Drain::default());
    }
    let (evicted, covering) = (pods.len(), Covering::new(simulation, &pods));
    let bare: Vec<_> = pods.iter().filter(|pod| pod.meta.controller().is_none()).cloned().collect();
    let budget = |pod: &Pod| simulation.budgets_of(pod).first().or(covering.of(pod).first()).cloned();
    let (mut batches, mut covered_twice, mut with_scratch) = (Vec::new(), Vec::new(), Vec::new());
    for batch in simulation.in_batches(pods, batch_size, budget) {
        simulation.make_room(batch_size).await?;
        let (batch, mut budgets) = (remaining(simulation, batch)?, BTreeMap::<_, Covered>::new());
        load_budgets(simulation, batch.iter().flat_map(|pod| covering.of(pod))).await?;
        for pod in batch {
            simulation.load_pod(&pod);
            let object = simulation.get(&Key::of(PODS, &pod.meta)).unwrap_or_default();
            if items(&object["spec"]["volumes"]).iter().any(|volume| volume["emptyDir"].is_object()) {
                with_scratch.push(pod.clone());
            }
            match &simulation.budgets_of(&pod)[..] {
                [_, ..] if object["status"]["phase"] == "Pending" => simulation.disrupt(&pod, Origin::Drained),
                [] => simulation.disrupt(&pod, Origin::Drained),
                [budget] => {
                    let covered = budgets.entry(budget.clone()).or_default();
                    covered.waiting.push((pod, condition(&object, "Ready", "True").is_some()));
                    covered.pods += 1;
                }
                _ => covered_twice.push(pod),
            }
        }
        evict_in_turn(simulation, &mut budgets).await?;
        batches.push(budgets);
    }
    if !with_scratch.is_empty() {
        let pods = some_of(with_scratch.iter().map(|pod| &pod.meta));
        simulation.warn(format!("the drain needs --delete-emptydir-data, and erases the emptyDir volumes of {pods}"));
    }
    // A later batch may have got out of the way of a replacement.
    for budgets in batches.iter_mut().rev().skip(1).filter(|budgets| waiting(budgets).next().is_some()) {
        simulation.make_room(batch_size).await?;
        load_budgets(simulation, budgets.iter().filter(|(_, it)| !it.waiting.is_empty()).map(|(key, _)| key)).await?;
        evict_in_turn(simulation, budgets).await?;
    }

    let budgets: BTreeMap<_, _> = batches.into_iter().flatten().collect();
    let mut obstacles: Vec<_> = budgets.iter().filter_map(|(budget, covered)| covered.obstacle(budget)).collect();
    for (pods, why) in [
        (&covered_twice, "a pod under two budgets cannot be evicted"),
        (&bare, "no controller would replace it, so the drain needs --force"),
    ] {
        if !pods.is_empty() {
            let message = format!("{}: {why}", some_of(pods.iter().map(|pod| &pod.meta)));
            obstacles.push(Obstacle { budget: None, blocked: nodes_of(pods.iter()), message });
        }
    }
    let refused = waiting(&budgets).cloned().chain(covered_twice).collect();
    for batch in simulation.in_batches(refused, batch_size, |_| None) {
        simulation.make_room(batch_size).await?;
        remaining(simulation, batch)?.iter().for_each(|pod| simulation.disrupt(pod, Origin::Drained));
    }
    simulation.settle(REST).await?;
    Ok(Drain { evicted, obstacles })
}

fn waiting(budgets: &BTreeMap<Key, Covered>) -> impl Iterator<Item = &Arc<Pod>> {
    budgets.values().flat_map(|covered| &covered.waiting).map(|(pod, _)| pod)
}

/// The snapshot's budgets that select some pods, by their namespace and labels.
struct Covering(HashMap<Text, HashMap<Labels, Vec<Key>>>);

impl Covering {
    fn new(simulation: &Simulation<'_>, pods: &[Arc<Pod>]) -> Self {
        let mut all = HashMap::<_, HashMap<_, Vec<_>>>::new();
        for pod in pods {
            all.entry(pod.meta.namespace.clone()).or_default().entry(pod.labels.clone()).or_default();
        }
        for budget in &simulation.index.snapshot.budgets {
            let selected = all.get_mut(&budget.meta.namespace).into_iter().flatten();
            let selected = selected.filter(|(labels, _)| budget.selector.matches(labels));
            selected.for_each(|(_, budgets)| budgets.push(Key::of(BUDGETS, &budget.meta)));
        }
        Self(all)
    }

    fn of(&self, pod: &Pod) -> &[Key] {
        self.0.get(&pod.meta.namespace).and_then(|by_labels| by_labels.get(&pod.labels)).map_or(&[], Vec::as_slice)
    }
}

/// Returns once their status is up to date.
async fn load_budgets(simulation: &mut Simulation<'_>, budgets: impl Iterator<Item = &Key>) -> Result<()> {
    let index = simulation.index;
    for key in budgets {
        if let Some(stored) = index.get(key).filter(|_| !simulation.is_loaded(key)) {
            simulation.load_budget(key.clone(), index.json(stored))?;
        }
    }
    simulation.settle(PAUSE).await
}

/// Ends when every pod has left, or none can in a cluster at rest.
async fn evict_in_turn(simulation: &mut Simulation<'_>, budgets: &mut BTreeMap<Key, Covered>) -> Result<()> {
    let mut is_at_rest = false;
    loop {
        let mut has_evicted = false;
        for (budget, covered) in budgets.iter_mut().filter(|(_, covered)| !covered.waiting.is_empty()) {
            has_evicted |= covered.evict_allowed(simulation, budget)?;
        }
        if budgets.values().all(|covered| covered.waiting.is_empty()) || (is_at_rest && !has_evicted) {
            return Ok(());
        }
        is_at_rest = !has_evicted;
        simulation.settle(if is_at_rest { REST } else { PAUSE }).await?;
    }
}

impl Covered {
    /// Returns whether any pod has left.
    fn evict_allowed(&mut self, simulation: &mut Simulation<'_>, key: &Key) -> Result<bool> {
        let budget = simulation.get(key).unwrap_or_default();
        let [at_first, healthy, desired] =
            ["disruptionsAllowed", "currentHealthy", "desiredHealthy"].map(|field| number(&budget["status"][field]));
        let unready_may_go =
            budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || (healthy >= desired && desired > 0);
        let (mut allowed, before) = (at_first, self.waiting.len());
        for (pod, is_ready) in std::mem::take(&mut self.waiting) {
            let is_free = !is_ready && unready_may_go;
            if !is_free && allowed <= 0 {
                self.waiting.push((pod, is_ready));
            } else if simulation.scheduler()?.current(&pod).is_some_and(|pod| pod.is_active()) {
                allowed -= i64::from(!is_free);
                simulation.disrupt(&pod, Origin::Drained);
            }
        }
        if allowed != at_first {
            simulation.edit(key, |budget| merge(budget, json!({"status": {"disruptionsAllowed": allowed}})));
        }
        if !self.has_waited && !self.waiting.is_empty() {
            (self.has_waited, self.allowed_at_first) = (true, usize::try_from(at_first).unwrap_or(0));
        }
        Ok(self.waiting.len() < before)
    }

    fn obstacle(&self, budget: &Key) -> Option<Obstacle> {
        let consequence = match self.waiting.len() {
            0 => ", so they would leave in turn".into(),
            waiting if waiting == self.pods => String::new(),
            waiting => format!("; {waiting} would wait for replacements that do not run"),
        };
        let (name, allows) =
            (format!("{}/{}", budget.namespace, budget.name), count(self.allowed_at_first, "disruption"));
        let message =
            format!("budget {name} allows {allows} and covers {} to evict{consequence}", count(self.pods, "pod"));
        let blocked = nodes_of(self.waiting.iter().map(|(pod, _)| pod));
        self.has_waited.then_some(Obstacle { budget: Some(name), blocked, message })
    }
}

fn nodes_of<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>) -> BTreeSet<Text> {
    pods.filter_map(|pod| pod.node_name.clone()).collect()
}
