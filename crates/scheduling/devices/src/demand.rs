//! What a pod asks for, with its claims and their classes looked up.

use std::ops::Range;
use std::sync::Arc;

use model::{Node, Shared, Uid};
use smallvec::SmallVec;

use crate::extended::Plan;
use crate::records::{Alternative, ClaimSpec, ClassSpec, QualifiedName, Relation, ResourceClaim};

/// Why no node can take a pod. Preemption cannot help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Rejection(pub String);

/// A pod's claims, as one attempt sees them.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(crate) pod: Uid,
    pub(crate) allocated: Vec<Arc<ResourceClaim>>,
    /// Those of `allocated` that this pod alone would use, and that hold a device which another claim has too.
    pub(crate) contested: Vec<Uid>,
    /// Those of `allocated` whose binding conditions have failed or timed out.
    pub(crate) unbindable: Vec<Uid>,
    /// In the order of `demand.specs`.
    pub(crate) unallocated: Vec<Arc<ResourceClaim>>,
    /// The last of `demand.specs`, if there is one.
    pub(crate) extended: Option<Plan>,
    /// An earlier attempt's claim for extended resources. No node fits until it is deleted.
    pub(crate) leftover: Option<Arc<ResourceClaim>>,
    pub(crate) demand: Arc<Demand>,
}

impl Prepared {
    /// False when every claim is allocated already. The search is then trivial, and can run on any task.
    pub fn needs_allocation(&self) -> bool {
        !self.demand.specs.is_empty()
    }

    /// The allocated claims whose devices cannot be used on `node`.
    pub(crate) fn unavailable_on(&self, node: &Node) -> impl Iterator<Item = &Arc<ResourceClaim>> {
        self.allocated.iter().filter(|claim| {
            let nodes = claim.allocation.as_ref().and_then(|allocation| allocation.nodes.as_ref());
            self.contested.contains(&claim.meta.uid)
                || self.unbindable.contains(&claim.meta.uid)
                || nodes.is_some_and(|nodes| !nodes.matches(node))
        })
    }
}

/// The requests of all the claims to allocate, in one list. It does not say which claims they are, so pods from one
/// template have equal demands.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Demand {
    pub specs: Vec<Shared<ClaimSpec>>,
    /// Each request's alternatives, as a range of `asks`.
    pub requests: Vec<Range<usize>>,
    pub asks: Vec<Ask>,
    pub constraints: Vec<(Relation, QualifiedName)>,
}

/// One way to meet a request.
#[derive(Debug, PartialEq)]
pub(crate) struct Ask {
    /// An index of `Demand::specs`.
    pub claim: usize,
    /// An index of `Demand::requests`.
    pub request: usize,
    /// Indices of `Demand::constraints`.
    pub constraints: SmallVec<[usize; 2]>,
    pub wanted: Alternative,
    pub class: Shared<ClassSpec>,
}

impl Demand {
    pub(crate) fn add(
        &mut self,
        spec: &Shared<ClaimSpec>,
        class_of: impl Fn(&Alternative) -> Result<Shared<ClassSpec>, Rejection>,
    ) -> Result<(), Rejection> {
        for request in &spec.requests {
            let first = self.asks.len();
            for wanted in &request.alternatives {
                let numbered = spec.constraints.iter().zip(self.constraints.len()..);
                let applying = numbered.filter(|(constraint, _)| wanted.is_among(&constraint.requests));
                self.asks.push(Ask {
                    claim: self.specs.len(),
                    request: self.requests.len(),
                    constraints: applying.map(|(_, index)| index).collect(),
                    wanted: wanted.clone(),
                    class: class_of(wanted)?,
                });
            }
            self.requests.push(first..self.asks.len());
        }
        self.constraints.extend(spec.constraints.iter().map(|it| (it.relation, it.attribute.clone())));
        self.specs.push(spec.clone());
        Ok(())
    }
}
