//! The parked classes, grouped so that one look at a group can tell that an event helps none of its classes.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use model::{ClaimSource, Name, Pod, PodRules, Requests, Resources, Selector, Shared, Text, Uid};

use super::Class;
use crate::rejection::Blockers;
use crate::{Plugin, Trigger};

pub(super) struct Parked {
    /// One of the pods in `by_turn`.
    pub(super) sample: Arc<Pod>,
    blockers: Blockers,
    pub(super) message: Text,
    /// Some of the pods were told something other than `message`.
    pub(super) outdated: bool,
    pub(super) by_turn: BTreeMap<u64, Uid>,
    pub(super) representative: Option<Uid>,
    /// The nodes on which it has been offered room.
    pub(super) offered: Vec<Text>,
    pub(super) woken_by: Trigger,
}

/// All that the hints for other pods' coming and going read of a class, except for the amounts that it requests.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    blockers: Blockers,
    profile: Text,
    /// The priority, whether it never preempts, and what it requests besides CPU and memory.
    fit: Option<(i32, bool, Vec<Text>)>,
    rules: Option<Shared<PodRules>>,
    topology: Option<(Text, Vec<Shared<Selector>>)>,
}

struct Group {
    /// A pod like those of the classes, without a UID, that requests no more of anything than any of them.
    smallest: Pod,
    /// A class has left, so `smallest` may request less than it could.
    shrunk: bool,
    classes: HashSet<Shared<Class>>,
}

#[derive(Default)]
pub(super) struct Parking {
    classes: HashMap<Shared<Class>, Parked>,
    groups: HashMap<GroupKey, Group>,
    /// By the namespace and name of a claim. Each of these pods is a class of its own.
    claim_users: HashMap<(Text, Name), HashSet<Uid>>,
}

impl Parked {
    pub(super) fn blockers(&self) -> Blockers {
        self.blockers
    }
}

impl GroupKey {
    fn of(class: &Class, blockers: Blockers) -> Self {
        let by_topology = blockers.has_topology();
        let resources = || class.requests.real.other.iter().map(|(name, _)| name.clone()).collect();
        Self {
            blockers,
            profile: class.node_rules.scheduler_name.clone(),
            fit: (blockers.has(Plugin::NodeResourcesFit))
                .then(|| (class.priority, class.node_rules.never_preempts, resources())),
            rules: (by_topology || blockers.has(Plugin::NodePorts)).then(|| class.pod_rules.clone()),
            topology: by_topology.then(|| (class.namespace.clone(), class.repelled_by.clone())),
        }
    }
}

/// Its PersistentVolumeClaims and ResourceClaims.
fn claims_of(pod: &Pod) -> impl Iterator<Item = (Text, Name)> {
    let for_volumes = pod.volumes.iter().filter_map(|volume| Some(volume.claim_name(&pod.meta.name)?.into()));
    let for_devices = pod.claims.iter().filter_map(|claim| match &claim.source {
        ClaimSource::Named(name) | ClaimSource::Generated(name) => Some(name.clone()),
        ClaimSource::NotGenerated | ClaimSource::NotNeeded => None,
    });
    for_volumes.chain(for_devices).map(|name| (pod.meta.namespace.clone(), name))
}

/// The least of each resource that any of them requests.
fn least<'a>(mut requests: impl Iterator<Item = &'a Shared<Requests>>) -> Shared<Requests> {
    let mut real: Resources = requests.next().map(|first| first.real.clone()).unwrap_or_default();
    for other in requests {
        (real.cpu, real.memory) = (real.cpu.min(other.real.cpu), real.memory.min(other.real.memory));
        real.other.iter_mut().for_each(|(name, amount)| *amount = other.real.get_other(name).min(*amount));
    }
    Shared::new(Requests { real, ..Requests::default() })
}

impl Parking {
    pub(super) fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    pub(super) fn get(&self, class: &Shared<Class>) -> Option<&Parked> {
        self.classes.get(class)
    }

    pub(super) fn get_mut(&mut self, class: &Shared<Class>) -> Option<&mut Parked> {
        self.classes.get_mut(class)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Shared<Class>, &Parked)> {
        self.classes.iter()
    }

    /// Adds the class if it is new, and replaces its blockers.
    pub(super) fn enter(
        &mut self,
        class: Shared<Class>,
        pod: &Arc<Pod>,
        blockers: Blockers,
        message: &Text,
    ) -> &mut Parked {
        let earlier = self.classes.get(&class).map(|parked| parked.blockers);
        if earlier != Some(blockers) {
            earlier.into_iter().for_each(|earlier| self.leave_group(&class, earlier));
            self.join_group(&class, pod, blockers);
        }
        claims_of(pod).for_each(|claim| _ = self.claim_users.entry(claim).or_default().insert(pod.meta.uid.clone()));
        let parked = self.classes.entry(class).or_insert_with(|| Parked {
            sample: pod.clone(),
            blockers,
            message: message.clone(),
            outdated: false,
            by_turn: BTreeMap::new(),
            representative: None,
            offered: Vec::new(),
            woken_by: Trigger::FORCED,
        });
        parked.blockers = blockers;
        parked
    }

    pub(super) fn remove(&mut self, class: &Shared<Class>) {
        let Some(parked) = self.classes.remove(class) else { return };
        self.leave_group(class, parked.blockers);
        for claim in claims_of(&parked.sample) {
            let Some(users) = self.claim_users.get_mut(&claim) else { continue };
            users.remove(&parked.sample.meta.uid);
            if users.is_empty() {
                self.claim_users.remove(&claim);
            }
        }
    }

    pub(super) fn users_of(&self, claim: &(Text, Name)) -> Vec<Uid> {
        self.claim_users.get(claim).into_iter().flatten().cloned().collect()
    }

    /// The classes without a representative that `helps` picks, out of the groups whose smallest pod `may_help` picks.
    pub(super) fn helped(
        &mut self,
        may_help: impl Fn(&Pod, Blockers) -> bool,
        helps: impl Fn(&Pod, Blockers) -> bool,
    ) -> Vec<Shared<Class>> {
        let mut helped = Vec::new();
        for (key, group) in &mut self.groups {
            if !may_help(&group.smallest, key.blockers) {
                continue;
            }
            if std::mem::take(&mut group.shrunk) {
                group.smallest.requests = least(group.classes.iter().map(|class| &class.requests));
            }
            let is_helped = |parked: &Parked| parked.representative.is_none() && helps(&parked.sample, key.blockers);
            helped
                .extend(group.classes.iter().filter(|class| self.classes.get(*class).is_some_and(is_helped)).cloned());
        }
        helped
    }

    fn join_group(&mut self, class: &Shared<Class>, pod: &Pod, blockers: Blockers) {
        let group = self.groups.entry(GroupKey::of(class, blockers)).or_insert_with(|| {
            let mut smallest = Pod { pending: None, ..pod.clone() };
            smallest.meta.uid = Uid::default();
            Group { smallest, shrunk: false, classes: HashSet::new() }
        });
        if group.smallest.requests.real != class.requests.real {
            group.smallest.requests = least([&group.smallest.requests, &class.requests].into_iter());
        }
        group.classes.insert(class.clone());
    }

    fn leave_group(&mut self, class: &Shared<Class>, blockers: Blockers) {
        let key = GroupKey::of(class, blockers);
        let Some(group) = self.groups.get_mut(&key) else { return };
        group.classes.remove(class);
        group.shrunk = true;
        if group.classes.is_empty() {
            self.groups.remove(&key);
        }
    }
}
