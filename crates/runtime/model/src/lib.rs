//! Compact records of Kubernetes objects, and their decoding from protobuf and JSON.
//!
//! A record holds only what some decision reads, so two versions of an object that differ elsewhere compare equal.
//! Values that repeat across objects are interned. Nothing here does I/O.

mod budget;
mod deployment;
mod duration;
mod encoded;
mod extension;
mod int_or_percent;
mod job;
mod labels;
mod lossless;
mod messages;
mod meta;
mod metadata;
mod node;
mod node_selector;
mod owner;
mod parts;
mod pod;
mod pool;
mod quantity;
mod record;
mod release;
mod replication;
mod resource_claim;
mod resources;
mod revision_data;
mod selector;
mod shared;
mod stateful_set;
pub mod storage;
mod template;
mod uid;
mod wire;
mod workload;

pub use budget::{BudgetCondition, BudgetStatus, BudgetTerms, DisruptionBudget};
pub use deployment::{Deployment, DeploymentCondition, DeploymentStatus, RollingUpdate, Rollout};
pub use duration::{DurationError, parse_go_duration};
pub use encoded::{Encoded, merged, verbatim, without_field};
pub use extension::{Extension, Extensions};
pub use int_or_percent::IntOrPercent;
pub use job::{Job, JobCondition, JobFinish, JobRun, JobSpec, JobStatus, PodFailureRule};
pub use labels::Labels;
pub use lossless::{LastTag, Lossless};
pub use meta::{Header, Meta, OwnerRef};
pub use metadata::{Metadata, NewMetadata, NewOwnerRef, StringMap};
pub use node::{AttachedVolume, Effect, Image, Node, Taint};
pub use node_selector::{NodeSelector, NodeTerm, PreferredNodeTerm};
pub use owner::{Dependent, Owner};
pub use parts::Parts;
pub use pod::{
    AffinityTerm, Autoscaled, ClaimSource, ContainerRequests, HostPort, Lifecycle, NodeRules, Pending, Phase, Pod,
    PodClaim, PodRules, Readiness, Requests, ScheduledCondition, SpreadConstraint, Toleration, WeightedTerm,
};
pub use pod::{ExtendedRequest, JobPod, PodFailure, Workload, compact_time};
pub use quantity::{Quantity, QuantityError};
pub use record::{DecodeError, Decoded, Encoding, Format, Kind, Record, Resource, decode_json};
pub use release::Release;
pub use replication::{Replication, ReplicationCondition, ReplicationStatus};
pub use resource_claim::{Consumer, ResourceClaim};
pub use resources::Resources;
pub use revision_data::RevisionData;
pub use selector::{Operator, Requirement, Selector};
pub use shared::{Name, Shared, Text};
pub use stateful_set::{ClaimTemplate, StatefulSet, StatefulSetStatus, StatefulStrategy, StatefulWorkload};
pub use template::{PodTemplate, WireTemplate};
pub use uid::Uid;
pub use wire::{Time, decode, decode_piece, nullable};
pub use workload::{Namespace, ReplicaSet, ReplicationController, Service};
