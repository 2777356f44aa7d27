//! What the EndpointSlice controller's rules make of one pod of one Service, for `explain`.

use model::{Parts, Pod, Service, Text};

use crate::records::{Backend, Routing};

pub enum Membership {
    /// With the names of the Service's ports that it has.
    Ready(Vec<Text>),
    /// It has ended, has no address or node, or is listed as not ready.
    NotReady,
    /// It has an address, but in no family of the Service's.
    OtherFamily,
}

/// What the Service and its pods must be decoded with.
pub fn parts() -> (Parts, Parts) {
    (Parts::of::<Routing>(), Parts::of::<Backend>())
}

/// The Service must select the pod.
pub fn membership(service: &Service, pod: &Pod, node_exists: impl Fn(&Text) -> bool) -> Membership {
    let Some((routing, backend)) = Routing::of(service).zip(Backend::of(pod)) else { return Membership::NotReady };
    if routing.families.iter().all(|family| backend.address(*family).is_none()) {
        Membership::OtherFamily
    } else if routing.lists(pod, node_exists) && routing.is_ready(pod, backend) {
        Membership::Ready(routing.ports_on(backend.named_ports()).iter().map(|port| port.name.clone()).collect())
    } else {
        Membership::NotReady
    }
}
