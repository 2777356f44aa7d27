//! The usage of the resources that cost more than a count. Admission charges the same, so these must agree with it.
//!
//! The rules are those of `pkg/quota/v1/evaluator/core`.

mod claim;
mod pod;
mod resource_claim;
mod service;

pub(super) use self::{claim::ClaimUsage, pod::PodUsage, resource_claim::ResourceClaimUsage, service::ServiceUsage};
