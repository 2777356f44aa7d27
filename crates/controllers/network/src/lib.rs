//! The controllers of Services: EndpointSlices, Endpoints, the mirroring of one into the other, and service CIDRs.

mod endpoint_slice;
mod endpoints;
pub mod inspect;
mod mirroring;
mod recent_writes;
mod records;
mod selection;
pub mod service_cidr;
mod slices;
#[cfg(test)]
mod tests;

pub use endpoint_slice::{EndpointSliceOptions, register_metrics};
pub use endpoints::EndpointsOptions;
pub use mirroring::MirroringOptions;
