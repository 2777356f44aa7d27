//! Under any history the plugins agree with the reference, and no hint misses a pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use features::Features;
use model::storage::topology::ZONE;
use model::storage::*;
use model::{Labels, Name, Node, NodeSelector, NodeTerm, Pod, Record, Requirement, Selector};
use volumes::{Hint, Plugin, Progress, Update, Volumes};

use crate::objects::*;
use crate::reference::Reference;

const NODES: [&str; 3] = ["a", "b", "c"];
const ZONES: [&str; 2] = ["east", "west"];
const CLASSES: [&str; 2] = ["local", "fast"];
/// The last is the ephemeral claim of the pod `p0`.
const CLAIMS: [&str; 5] = ["c0", "c1", "c2", "c3", "p0-v0"];
const VOLUMES: [&str; 6] = ["v0", "v1", "v2", "v3", "v4", "v5"];

struct World {
    rng: Rng,
    state: Volumes,
    reference: Reference,
    nodes: [Node; 3],
    pods: Vec<Arc<Pod>>,
    version: u32,
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

fn node_selector(rng: &mut Rng) -> NodeSelector {
    let terms = (0..rng.usize(1..=2)).map(|_| {
        let mut rule = |key, operator, values: &[&str]| {
            let values = [pick(rng, values), pick(rng, values)].map(String::from);
            one_in(rng, 2).then(|| Requirement::parse(key, operator, &values).unwrap())
        };
        let labels = [rule(ZONE, "In", &ZONES), rule("host", "In", &NODES), rule("host", "NotIn", &["a"])];
        let names = rule("metadata.name", "In", &NODES).into_iter().collect();
        NodeTerm { labels: labels.into_iter().flatten().collect(), names }
    });
    NodeSelector { terms: terms.collect() }
}

fn random_pod(rng: &mut Rng, name: &str) -> Arc<Pod> {
    let sources = (0..rng.usize(1..=3)).map(|index| match rng.u32(..6) {
        _ if (name, index) == ("p0", 0) => PodSource::Ephemeral,
        0 => gce("disk", rng.bool()),
        _ => PodSource::Claim(pick(rng, &CLAIMS).into()),
    });
    pod_with(name, sources)
}

/// Applies or deletes an object on both sides.
fn change<R: Object + Record + Clone>(state: &mut Volumes, all: &mut BTreeMap<Name, R>, new: R, delete: bool) -> Hint {
    let name = new.meta().name.clone();
    if delete && let Some(old) = all.remove(&name) {
        return state.apply(R::change(Update::Deleted(Arc::new(old))));
    }
    all.insert(name, new.clone());
    state.hint_of(new)
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let pods = (0..7).map(|n| random_pod(&mut rng, &format!("p{n}"))).collect();
        let nodes = [node("a", &[(ZONE, "east")]), node("b", &[(ZONE, "west")]), node("c", &[])];
        let features = Features::of(if seed.is_multiple_of(2) { features::OLDEST } else { features::NEWEST });
        let reference = Reference { features, ..Reference::default() };
        Self { rng, state: Volumes::new(features), reference, nodes, pods, version: 0 }
    }

    fn change_storage(&mut self) -> Hint {
        let Self { rng, state, reference, .. } = self;
        self.version += 1;
        let resource_version = Name::from(self.version.to_string());
        let modes = [AccessModes::READ_WRITE_ONCE, AccessModes::READ_WRITE_ONCE_POD];
        let delete = one_in(rng, 8);
        match rng.u32(..16) {
            0..5 => {
                let mut new = claim(pick(rng, &CLAIMS), pick(rng, &CLASSES), rng.i64(1..=3));
                new.resource_version = resource_version;
                new.meta.owners = controlled_by(&self.pods[usize::from(one_in(rng, 5))]);
                new.access_modes = modes[usize::from(one_in(rng, 5))];
                new.selector = one_in(rng, 6).then(|| selector(ZONE, "east").into());
                new.selected_node = one_in(rng, 8).then(|| pick(rng, &NODES).into());
                new.volume_name = one_in(rng, 3).then(|| pick(rng, &VOLUMES).into());
                new.bind_completed = !one_in(rng, 8);
                change(state, &mut reference.claims, new, delete)
            }
            5..10 => {
                let mut new = volume(pick(rng, &VOLUMES), pick(rng, &CLASSES), rng.i64(2..=4));
                new.resource_version = resource_version;
                (new.available, new.block) = (!one_in(rng, 8), one_in(rng, 12));
                new.access_modes = modes[0] | modes[usize::from(rng.bool())];
                new.labels = Labels::from_iter(rng.bool().then(|| (ZONE, pick(rng, &ZONES))));
                new.node_affinity = rng.bool().then(|| node_selector(rng).into());
                new.claim = one_in(rng, 4).then(|| ClaimRef::from(&meta("shop", pick(rng, &CLAIMS))));
                if let Some(claim) = new.claim.as_mut().filter(|_| rng.bool()) {
                    claim.uid = pick(rng, &["", "stale"]).into();
                }
                if one_in(rng, 4) {
                    new.source = volume(pick(rng, &VOLUMES), "", 0).source;
                }
                change(state, &mut reference.volumes, new, delete)
            }
            10 | 11 => {
                let mut new = class(pick(rng, &CLASSES), pick(rng, &[DRIVER, "kubernetes.io/no-provisioner"]));
                new.waits_for_consumer = !one_in(rng, 10);
                new.allowed_topologies = one_in(rng, 4).then(|| nodes_with(ZONE, pick(rng, &ZONES)));
                change(state, &mut reference.classes, new, delete)
            }
            12 => {
                let new = CsiDriver { must_be_installed: rng.bool(), ..driver(rng.bool()) };
                change(state, &mut reference.drivers, new, delete)
            }
            13 => {
                let new = csi_node(pick(rng, &NODES), pick(rng, &[DRIVER, DRIVER, DRIVER, "other"]), rng.i32(0..4));
                change(state, &mut reference.csi_nodes, new, delete)
            }
            14 => {
                let nodes = if one_in(rng, 4) { Selector::EVERYTHING } else { selector("host", pick(rng, &NODES)) };
                let mut new = capacity(pick(rng, &["x", "y"]), pick(rng, &CLASSES), nodes, rng.i64(1..=3));
                new.free_bytes = (!one_in(rng, 6)).then(|| rng.i64(1..=5));
                change(state, &mut reference.capacities, new, delete)
            }
            _ => {
                let new = attachment(pick(rng, &VOLUMES[..2]), pick(rng, &NODES));
                change(state, &mut reference.attachments, new, true)
            }
        }
    }

    /// Reserving gives no hint: what it changes for other pods reaches them when its writes land or are withdrawn.
    fn change_pod(&mut self) -> Option<Hint> {
        let Self { rng, state, reference, .. } = self;
        let (pod, node) = (&self.pods[rng.usize(..self.pods.len())], &self.nodes[rng.usize(..NODES.len())]);
        if rng.bool() {
            if let Some(index) = reference.placed.iter().position(|(placed, _)| placed == pod) {
                return Some(state.pod_removed(pod, &reference.placed.remove(index).1));
            }
            reference.placed.push((pod.clone(), node.name.clone()));
            return Some(state.pod_added(pod, &node.name));
        }
        if reference.reserved.remove(&pod.meta.uid).is_some() {
            return Some(state.release(pod));
        }
        let writes = state.reserve(pod, node).ok();
        assert_eq!(writes, reference.writes(pod, node));
        reference.reserve(pod, node);
        None
    }

    /// Whether each pod passes each plugin on each node, checked against the reference.
    fn verdicts(&mut self) -> Vec<(Arc<Pod>, Plugin, bool)> {
        let mut verdicts = Vec::new();
        for (pod, node) in self.pods.iter().flat_map(|pod| self.nodes.iter().map(move |node| (pod, node))) {
            let here = self.reference.placed.iter().filter(|(_, name)| *name == node.name);
            let without: Vec<&Pod> = here.filter(|_| self.rng.bool()).map(|(pod, _)| &**pod).collect();
            let with = [&*self.pods[self.rng.usize(..self.pods.len())]];
            for plugin in Plugin::ALL {
                let check = |without, with| {
                    let fits = self.state.verdict(plugin, pod, node, without, with).is_ok();
                    let expected = self.reference.fits(plugin, pod, node, without, with);
                    assert_eq!(fits, expected, "{plugin:?} for {} on {}", pod.meta, node.name);
                    fits
                };
                verdicts.push((pod.clone(), plugin, check(&[], &[])));
                if matches!(plugin, Plugin::VolumeRestrictions | Plugin::NodeVolumeLimits) {
                    check(&without, &with);
                }
            }
        }
        verdicts
    }

    fn progress(&self) -> Vec<Progress> {
        self.pods.iter().map(|pod| self.state.binding_progress(pod, &self.nodes[0])).collect()
    }
}

#[test]
fn decisions_match_the_reference_and_hints_miss_nobody() {
    let mut helped = [0; Plugin::ALL.len()];
    for seed in 0..16 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..40).for_each(|_| drop(world.change_storage()));
        let mut before = world.verdicts();
        for _ in 0..100 {
            let hint = if world.rng.u32(..3) == 0 {
                world.change_pod()
            } else {
                let (progress, hint) = (world.progress(), world.change_storage());
                for (pod, (old, new)) in world.pods.iter().zip(progress.iter().zip(&world.progress())) {
                    let settled = matches!(old, Progress::Failed(_));
                    assert!(
                        settled || old == new || hint.waiting().contains(&pod.meta.uid),
                        "{} went to {new:?}",
                        pod.meta
                    );
                }
                Some(hint)
            };
            world.reference.end_charges();
            let after = world.verdicts();
            for ((pod, plugin, fitted), (.., fits)) in before.iter().zip(&after) {
                if let Some(hint) = hint.as_ref().filter(|_| *fits && !fitted) {
                    assert!(hint.helps(*plugin, pod), "{hint:?} misses {} at {plugin:?}", pod.meta);
                    helped[*plugin as usize] += 1;
                }
            }
            before = after;
        }
    }
    assert!(helped.iter().all(|count| *count > 50), "the histories are too tame: {helped:?}");
}
