//! Kubernetes' controllers, flags and feature gates that have no counterpart here. None is ignored in silence: it gets a warning,
//! or is refused if running without it would change what happens to the cluster.

mod flags;
mod gates;

pub(crate) use flags::{check_flags, flags};
pub(crate) use gates::Gates;

/// By name and alias. cloud-controller-manager runs them, so in kube-controller-manager too they do nothing.
pub(crate) const CLOUD_CONTROLLERS: &[&str] = &[
    "cloud-node-lifecycle-controller",
    "cloud-node-lifecycle",
    "node-route-controller",
    "route",
    "service-lb-controller",
    "service",
];

/// They are off by default. Turning one on is refused.
pub(crate) const LACKING_CONTROLLERS: &[&str] =
    &["podgroup-protection-controller", "resourcepoolstatusrequest-controller", "selinux-warning-controller"];
