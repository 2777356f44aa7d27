//! What a pod takes from its node.

use smallvec::SmallVec;

use crate::{DecodeError, Quantity, Resources, wire};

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

/// Until a resize has finished, a container holds the larger of its old and new size. `statuses` is sorted by name.
fn container_requests<'a>(
    container: &'a wire::Container,
    role: Role,
    status: &'a wire::PodStatus,
    statuses: &[&'a wire::ContainerStatus],
) -> Result<Amounts<'a>, DecodeError> {
    let found = statuses.binary_search_by_key(&&container.name, |reported| &reported.name);
    let reported = found.ok().filter(|_| role != Role::Init).map(|index| statuses[index]);
    let Some(wire::ContainerStatus { resources: Some(actual), allocated_resources, .. }) = reported else {
        return Amounts::parse(&container.resources.requests);
    };
    let mut amounts = Amounts::parse(&actual.requests)?;
    amounts.raise_to(&Amounts::parse(allocated_resources)?);
    if status.condition("PodResizePending").is_none_or(|condition| condition.reason != "Infeasible") {
        amounts.raise_to(&Amounts::parse(&container.resources.requests)?);
    }
    Ok(amounts)
}

/// The most that is needed at any time. `containers` has the init containers first, in order.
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
    pub(super) fn from_wire(spec: &wire::PodSpec, status: &wire::PodStatus) -> Result<Self, DecodeError> {
        let mut statuses: SmallVec<[_; 4]> =
            status.container_statuses.iter().chain(&status.init_container_statuses).collect();
        statuses.sort_unstable_by_key(|reported| &reported.name);
        let init = spec.init_containers.iter().map(|c| (if c.is_sidecar() { Role::Sidecar } else { Role::Init }, c));
        let containers = (init.chain(spec.containers.iter().map(|container| (Role::Regular, container))))
            .map(|(role, container)| Ok((role, container_requests(container, role, status, &statuses)?)))
            .collect::<Result<Vec<_>, DecodeError>>()?;
        let overhead = Amounts::parse(&spec.overhead)?;
        let mut pod_level = Amounts::parse(&spec.resources.requests)?.0;
        pod_level.retain(|(name, _)| matches!(*name, "cpu" | "memory") || name.starts_with("hugepages-"));

        let total = |assumed, pod_level| {
            let mut amounts = peak(&containers, assumed);
            amounts.merge(pod_level, |_, replacement| replacement);
            amounts.add(&overhead);
            amounts
        };
        let real = total(&[], &pod_level);
        let scored = Resources::new(total(&ASSUMED, &[]).0);
        let wholly_absent: SmallVec<[_; 2]> = ASSUMED.into_iter().filter(|(name, _)| !real.has(name)).collect();
        let with_pod_level = (!pod_level.is_empty()).then(|| Resources::new(total(&wholly_absent, &pod_level).0));
        let Resources { cpu, memory, .. } = *with_pod_level.as_ref().unwrap_or(&scored);
        Ok(Self { real: Resources::new(real.0), assumed_cpu: cpu, assumed_memory: memory, scored })
    }
}
