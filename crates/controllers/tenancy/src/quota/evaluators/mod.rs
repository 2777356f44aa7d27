//! The usage of the resources that cost more than a count. Admission charges the same, so these must agree with it.
//!
//! The rules are those of `pkg/quota/v1/evaluator/core`.

mod claim;
mod device_class;
mod pod;
mod pod_wire;
mod resource_claim;
mod service;

pub(super) use self::{
    claim::ClaimUsage, device_class::DeviceClass, pod::PodUsage, resource_claim::ResourceClaimUsage,
    service::ServiceUsage,
};
