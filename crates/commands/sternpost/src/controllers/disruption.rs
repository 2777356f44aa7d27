//! The controller of disruption budgets.

use futures::FutureExt;

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

pub(super) const DISRUPTION: Descriptor = Descriptor {
    name: "disruption-controller",
    alias: Some("disruption"),
    probe: "disruption",
    title: "Disruption budgets",
    component: (
        "disruption",
        "PodDisruptionBudgets. Turn off the stock controller in every kube-controller-manager first.",
    ),
    lease_group: Some("disruption"),
    service_account: Some("disruption-controller"),
    permissions: &[
        P::read("policy", "poddisruptionbudgets", "list watch"),
        P::read("", "pods", "list watch"),
        P::read("", "replicationcontrollers", "get list watch"),
        P::read("apps", "deployments replicasets statefulsets", "get list watch"),
        P::read("*", "*/scale", "get").because("A pod's owner may be of any kind"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("policy", "poddisruptionbudgets/status", "update"),
        P::write("", "pods/status", "patch").because("Takes back a stale DisruptionTarget condition"),
        EVENTS,
    ],
    start: |context, _| Ok(disruption::start(context).boxed()),
    ..Descriptor::DEFAULTS
};
