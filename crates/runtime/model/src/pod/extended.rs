//! Each container's extended resources, from which a scheduler makes a claim if a DeviceClass provides them.

use crate::{DecodeError, Text, wire};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExtendedRequest {
    pub container: Text,
    /// Counted from the first init container.
    pub container_index: usize,
    /// The container ends before the next one starts.
    pub is_init: bool,
    pub resource: Text,
    /// Among all of the container's requests, sorted by name.
    pub resource_index: usize,
    pub count: i64,
}

pub(super) fn requests(spec: &wire::PodSpec) -> Result<Vec<ExtendedRequest>, DecodeError> {
    let mut requests = Vec::new();
    for (container_index, container) in spec.init_containers.iter().chain(&spec.containers).enumerate() {
        for (resource_index, parsed) in wire::quantities(&container.resources.requests).enumerate() {
            let (resource, amount) = parsed?;
            if resource.contains('/') && amount.units() > 0 {
                requests.push(ExtendedRequest {
                    container: (&container.name).into(),
                    container_index,
                    is_init: container_index < spec.init_containers.len() && !container.is_sidecar(),
                    resource: resource.into(),
                    resource_index,
                    count: amount.units(),
                });
            }
        }
    }
    Ok(requests)
}
