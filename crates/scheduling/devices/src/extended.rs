//! The claim that stands for a pod's extended resources, on a node whose allocatable lacks them. It mirrors upstream's
//! `extendeddynamicresources.go`.

use model::{ExtendedRequest, Meta, Name, Node, Shared, Text};
use serde_json::{Value, json};

use crate::records::{Alternative, Amount, ClaimSpec, EXTENDED_ANNOTATION, Request, ResourceClaim};

/// The API server's generated names are this long at most.
const MAX_NAME: usize = 63;
const SUFFIX_LENGTH: usize = 8;

/// What the claim has on a node that lacks all the resources.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub spec: Shared<ClaimSpec>,
    /// A container's request for a resource, and a request of the claim that serves it.
    mappings: Vec<(ExtendedRequest, Text)>,
}

/// A claim that must be created before it is allocated.
#[derive(Clone, Debug)]
pub struct NewClaim {
    pub object: Value,
    /// The pod's `status.extendedResourceClaimStatus`, to be set once the claim is allocated.
    pub pod_status: Value,
}

fn request_name(request: &ExtendedRequest) -> Text {
    format!("container-{}-request-{}", request.container_index, request.resource_index).into()
}

/// The requests of later containers whose devices an init container can borrow, and how many it then lacks.
fn borrowed<'a>(init: &ExtendedRequest, lasting: &[&'a ExtendedRequest]) -> (Vec<&'a ExtendedRequest>, i64) {
    let (mut lenders, mut lacking) = (Vec::new(), init.count);
    for later in lasting.iter().filter(|other| other.container_index > init.container_index) {
        if lacking > 0 {
            lenders.push(*later);
            lacking -= later.count;
        }
    }
    (lenders, lacking)
}

impl Plan {
    /// `provided` has each resource that a class provides, with the class's name, sorted by resource.
    pub(crate) fn new(all: &[ExtendedRequest], provided: &[(Text, Text)]) -> Self {
        let (mut alternatives, mut mappings) = (Vec::new(), Vec::new());
        for (resource, class) in provided {
            let of_resource = all.iter().filter(|request| request.resource == *resource);
            let (inits, lasting): (Vec<_>, Vec<_>) = of_resource.partition(|request| request.is_init);
            // Init containers run one at a time, so they share the request of the one that lacks the most.
            let lacks = inits.iter().map(|init| (*init, borrowed(init, &lasting).1)).filter(|(_, count)| *count > 0);
            let extra = lacks.rev().max_by_key(|(_, count)| *count);
            for (request, count) in lasting.iter().map(|request| (*request, request.count)).chain(extra) {
                alternatives.push(Alternative {
                    request: request_name(request),
                    name: request_name(request),
                    class: class.clone(),
                    amount: Amount::Exactly(count.try_into().unwrap_or(usize::MAX)),
                    resource: Some(resource.clone()),
                    ..Alternative::default()
                });
            }
            mappings.extend(lasting.iter().map(|request| ((*request).clone(), request_name(request))));
            for init in inits {
                let (lenders, lacking) = borrowed(init, &lasting);
                let serving = lenders.into_iter().chain(extra.filter(|_| lacking > 0).map(|(request, _)| request));
                mappings.extend(serving.map(|request| (init.clone(), request_name(request))));
            }
        }
        alternatives.sort_by(|one, other| one.name.cmp(&other.name));
        let requests = alternatives.into_iter().map(|only| Request { alternatives: vec![only] }).collect();
        Self { spec: ClaimSpec { requests, constraints: Vec::new(), configs: Vec::new() }.into(), mappings }
    }

    /// The claim for one node, and a record that stands for it until it exists. `None` if the node needs none.
    pub(crate) fn claim_on(&self, node: &Node, pod: &Meta) -> Option<(ResourceClaim, NewClaim)> {
        let wanted = self.spec.requests.iter().flat_map(|request| &request.alternatives);
        let wanted: Vec<_> = wanted.filter(|wanted| !wanted.is_met_by(node)).collect();
        if wanted.is_empty() {
            return None;
        }
        let request = |wanted: &&Alternative| {
            let count = if let Amount::Exactly(count) = wanted.amount { Some(count) } else { None };
            let exactly = json!({"deviceClassName": wanted.class, "allocationMode": "ExactCount", "count": count});
            json!({"name": wanted.name, "exactly": exactly})
        };
        let mapping = |(of, name): &(ExtendedRequest, Text)| {
            let is_needed = wanted.iter().any(|wanted| wanted.name == *name);
            is_needed.then(|| json!({"containerName": of.container, "resourceName": of.resource, "requestName": name}))
        };
        let meta = Meta { namespace: pod.namespace.clone(), name: claim_name(pod), ..Meta::default() };
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true});
        let object = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"name": meta.name, "annotations": {EXTENDED_ANNOTATION: "true"}, "ownerReferences": [owner]},
            "spec": {"devices": {"requests": Vec::from_iter(wanted.iter().map(request))}},
        });
        let mappings: Vec<_> = self.mappings.iter().filter_map(mapping).collect();
        let pod_status = json!({"resourceClaimName": meta.name, "requestMappings": mappings});
        let record = ResourceClaim {
            meta,
            resource_version: Name::default(),
            spec: Ok(self.spec.clone()),
            allocation: None,
            reserved_for: Vec::new(),
            is_extended: true,
        };
        Some((record, NewClaim { object, pod_status }))
    }
}

/// We choose the name, so that the claim can be found even if the reply to its creation is lost.
fn claim_name(pod: &Meta) -> Name {
    let base = pod.name.chars().chain("-extended-resources-".chars()).take(MAX_NAME - SUFFIX_LENGTH);
    base.chain(std::iter::repeat_with(|| fastrand::digit(36)).take(SUFFIX_LENGTH)).collect()
}
