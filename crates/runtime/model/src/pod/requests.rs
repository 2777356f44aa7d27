//! What a pod takes from its node. Mirrors component-helpers' `resource/helpers.go`.

use smallvec::{SmallVec, smallvec};

use super::extended::{self, ExtendedRequest};
use crate::{DecodeError, Parts, Quantity, Resources, wire};

/// What scores assume of a container that names no request, so that such pods still spread out.
const ASSUMED: [(&str, Quantity); 2] =
    [("cpu", Quantity::from_millis(100)), ("memory", Quantity::from_units(200 << 20))];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requests {
    /// What the pod occupies.
    pub real: Resources,
    /// Millicores and bytes that the pod adds to its node's score, with missing requests assumed.
    pub assumed_cpu: i64,
    pub assumed_memory: i64,
    /// What NodeResourcesFit scores an incoming pod by: missing requests assumed, pod-level ones ignored.
    pub scored: Resources,
    /// In the order of the containers.
    pub extended: Vec<ExtendedRequest>,
}

/// Exact amounts, sorted by resource. An explicit zero differs from an absent entry.
#[derive(Clone, Default)]
struct Amounts<'a>(SmallVec<[(&'a str, Quantity); 3]>);

impl<'a> Amounts<'a> {
    fn parse(list: &'a wire::ResourceList) -> Result<Self, DecodeError> {
        wire::quantities(list).collect::<Result<_, _>>().map(Self)
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(candidate, _)| *candidate == name)
    }

    fn merge(&mut self, other: &[(&'a str, Quantity)], combine: fn(Quantity, Quantity) -> Quantity) {
        for &(name, amount) in other {
            match self.0.binary_search_by_key(&name, |(candidate, _)| candidate) {
                Ok(index) => self.0[index].1 = combine(self.0[index].1, amount),
                Err(index) => self.0.insert(index, (name, amount)),
            }
        }
    }

    fn add(&mut self, other: &Self) {
        self.merge(&other.0, |held, more| held + more);
    }

    fn raise_to(&mut self, other: &Self) {
        self.merge(&other.0, Ord::max);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Regular,
    Sidecar,
    Init,
}

/// What each container holds, with the init containers first, in order.
type Sizes<'a> = Vec<(Role, Amounts<'a>)>;

/// Until a resize has finished, a pod holds the larger of its old and new size.
struct Resize<'a> {
    spec: &'a wire::PodSpec,
    status: &'a wire::PodStatus,
    /// Sorted by name.
    statuses: SmallVec<[&'a wire::ContainerStatus; 4]>,
    /// If not, the spec does not count, since the kubelet will never grant it.
    is_feasible: bool,
}

fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with("hugepages-")
}

impl<'a> Resize<'a> {
    fn new(spec: &'a wire::PodSpec, status: &'a wire::PodStatus) -> Self {
        let mut statuses: SmallVec<[_; 4]> =
            status.container_statuses.iter().chain(&status.init_container_statuses).collect();
        statuses.sort_unstable_by_key(|reported| &reported.name);
        let is_feasible = status.condition("PodResizePending").is_none_or(|condition| condition.reason != "Infeasible");
        Self { spec, status, statuses, is_feasible }
    }

    fn largest(
        &self,
        wanted: &'a wire::ResourceRequirements,
        allocated: &'a wire::ResourceList,
        actual: &'a wire::ResourceRequirements,
    ) -> Result<Amounts<'a>, DecodeError> {
        let mut amounts = Amounts::parse(&actual.requests)?;
        amounts.raise_to(&Amounts::parse(allocated)?);
        if self.is_feasible {
            amounts.raise_to(&Amounts::parse(&wanted.requests)?);
        }
        Ok(amounts)
    }

    fn sizes(
        &self,
        size: impl Fn(&'a wire::Container, Role, Option<&'a wire::ContainerStatus>) -> Result<Amounts<'a>, DecodeError>,
    ) -> Result<Sizes<'a>, DecodeError> {
        let Self { spec, statuses, .. } = self;
        let init = spec.init_containers.iter().map(|c| (if c.is_sidecar() { Role::Sidecar } else { Role::Init }, c));
        let containers = init.chain(spec.containers.iter().map(|container| (Role::Regular, container)));
        let sized = containers.map(|(role, container)| {
            let found = statuses.binary_search_by_key(&&container.name, |reported| &reported.name);
            Ok((role, size(container, role, found.ok().map(|index| statuses[index]))?))
        });
        sized.collect()
    }

    fn largest_of_each_container(&self) -> Result<Sizes<'a>, DecodeError> {
        self.sizes(|container, role, reported| match reported.filter(|_| role != Role::Init) {
            Some(wire::ContainerStatus { resources: Some(actual), allocated_resources, .. }) => {
                self.largest(&container.resources, allocated_resources, actual)
            }
            _ => Amounts::parse(&container.resources.requests),
        })
    }

    /// The wanted, allocated and actual sizes. The kubelet's own totals, if it gives them, stand for the last two.
    fn separately(&self) -> Result<(SmallVec<[Sizes<'a>; 3]>, Amounts<'a>), DecodeError> {
        let (mut all, mut totals) = (SmallVec::new(), Amounts::default());
        if self.is_feasible {
            all.push(self.sizes(|container, _, _| Amounts::parse(&container.resources.requests))?);
        }
        let wire::PodStatus { allocated_resources: allocated, resources: actual, .. } = self.status;
        if let Some(actual) = actual.as_ref().filter(|actual| !actual.requests.is_empty() && !allocated.is_empty()) {
            totals = Amounts::parse(allocated)?;
            totals.raise_to(&Amounts::parse(&actual.requests)?);
        } else if !self.statuses.is_empty() {
            for is_actual in [false, true] {
                all.push(self.sizes(|container, _, reported| {
                    let actual = reported.and_then(|it| it.resources.as_ref()).filter(|_| is_actual);
                    let wanted = self.is_feasible.then_some(&container.resources.requests);
                    let lists = [actual.map(|it| &it.requests), reported.map(|it| &it.allocated_resources), wanted];
                    let first = lists.into_iter().flatten().find(|list| !list.is_empty());
                    first.map_or(Ok(Amounts::default()), Amounts::parse)
                })?);
            }
        }
        Ok((all, totals))
    }

    /// The requests that replace the containers' total. Only a server that can resize them keeps `status.resources`.
    fn pod_level(&self, with_unwanted: bool) -> Result<Amounts<'a>, DecodeError> {
        let wanted = &self.spec.resources;
        let mut amounts = match &self.status.resources {
            _ if !wanted.requests.keys().any(|name| is_pod_level(name)) => Amounts::default(),
            Some(actual) => self.largest(wanted, &self.status.allocated_resources, actual)?,
            None => Amounts::parse(&wanted.requests)?,
        };
        amounts.0.retain(|(name, _)| is_pod_level(name) && (with_unwanted || wanted.requests.contains_key(*name)));
        Ok(amounts)
    }
}

/// The most that is needed at any time.
fn peak<'a>(containers: &[(Role, Amounts<'a>)], assumed: &[(&'a str, Quantity)]) -> Amounts<'a> {
    let (mut running, mut starting) = (Amounts::default(), Amounts::default());
    for (role, amounts) in containers {
        let mut amounts = amounts.clone();
        amounts.merge(assumed, |named, _| named);
        if *role == Role::Init {
            amounts.add(&running);
            starting.raise_to(&amounts);
        } else {
            running.add(&amounts);
        }
    }
    running.raise_to(&starting);
    running
}

impl Requests {
    pub(super) fn from_wire(spec: &wire::PodSpec, status: &wire::PodStatus, parts: Parts) -> Result<Self, DecodeError> {
        let (resize, is_separate) = (Resize::new(spec, status), parts.contains(Parts::SEPARATE_TOTALS));
        let (sizes, reported) = match is_separate {
            true => resize.separately()?,
            false => (smallvec![resize.largest_of_each_container()?], Amounts::default()),
        };
        let (overhead, pod_level) = (Amounts::parse(&spec.overhead)?, resize.pod_level(is_separate)?.0);

        let total = |assumed, pod_level| {
            let mut amounts = reported.clone();
            sizes.iter().for_each(|containers| amounts.raise_to(&peak(containers, assumed)));
            amounts.merge(pod_level, |_, replacement| replacement);
            amounts.add(&overhead);
            amounts
        };
        let real = total(&[], &pod_level);
        let scored = Resources::new(total(&ASSUMED, &[]).0);
        let wholly_absent: SmallVec<[_; 2]> = ASSUMED.into_iter().filter(|(name, _)| !real.has(name)).collect();
        let with_pod_level = (!pod_level.is_empty()).then(|| Resources::new(total(&wholly_absent, &pod_level).0));
        let Resources { cpu, memory, .. } = *with_pod_level.as_ref().unwrap_or(&scored);
        let real = Resources::new(real.0);
        let extended = if real.other.is_empty() { Vec::new() } else { extended::requests(spec)? };
        Ok(Self { real, assumed_cpu: cpu, assumed_memory: memory, scored, extended })
    }
}
