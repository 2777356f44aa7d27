//! Namespaces, quotas, roles and policies.

use clap::Args;
use futures::FutureExt;
use tenancy::{NamespaceOptions, PolicyOptions, QuotaOptions};

use crate::descriptor::{Descriptor, Permission as P};

pub(super) const NAMESPACE: Descriptor = Descriptor {
    name: "namespace-controller",
    alias: Some("namespace"),
    probe: "namespace",
    title: "Namespaces",
    component: ("namespace", "Namespace deletion. It may list and delete anything, Secrets included."),
    lease_group: Some("tenancy"),
    service_account: Some("namespace-controller"),
    rate_factors: (20, 100),
    permissions: &[
        P::read("*", "*", "list watch"),
        P::read("", "namespaces", "get"),
        P::read("apiextensions.k8s.io", "customresourcedefinitions", "get")
            .because("Shows whether discovery has omitted a resource"),
        P::write("*", "*", "delete deletecollection"),
        P::write("", "namespaces/status namespaces/finalize", "update"),
    ],
    flags: NamespaceOptions::augment_args,
    start: |context, settings| Ok(settings.options::<NamespaceOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const RESOURCE_QUOTA: Descriptor = Descriptor {
    name: "resourcequota-controller",
    alias: Some("resourcequota"),
    probe: "resourcequota",
    title: "ResourceQuotas",
    component: ("resourcequota", "ResourceQuotas. A quota can count anything, so it may list all, Secrets included."),
    lease_group: Some("tenancy"),
    service_account: Some("resourcequota-controller"),
    permissions: &[P::read("*", "*", "list watch"), P::write("", "resourcequotas/status", "update")],
    flags: QuotaOptions::augment_args,
    start: |context, settings| Ok(settings.options::<QuotaOptions>()?.start(context, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const ROLE_AGGREGATION: Descriptor = Descriptor {
    name: "clusterrole-aggregation-controller",
    alias: Some("clusterrole-aggregation"),
    probe: "clusterrole-aggregation",
    title: "ClusterRole aggregation",
    component: ("clusterrole-aggregation", "Aggregated ClusterRoles. It may give any ClusterRole any rule."),
    lease_group: Some("tenancy"),
    service_account: Some("clusterrole-aggregation-controller"),
    permissions: &[
        P::read("rbac.authorization.k8s.io", "clusterroles", "list watch"),
        P::write("rbac.authorization.k8s.io", "clusterroles", "patch escalate"),
    ],
    start: |context, _| Ok(tenancy::aggregation::start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const POLICY_STATUS: Descriptor = Descriptor {
    name: "validatingadmissionpolicy-status-controller",
    probe: "validatingadmissionpolicy-status",
    title: "Admission policy status",
    component: ("validatingadmissionpolicy-status", "Type checks of ValidatingAdmissionPolicies."),
    lease_group: Some("tenancy"),
    service_account: Some("validatingadmissionpolicy-status-controller"),
    permissions: &[
        P::read("admissionregistration.k8s.io", "validatingadmissionpolicies", "list watch"),
        P::write("admissionregistration.k8s.io", "validatingadmissionpolicies/status", "patch"),
    ],
    flags: PolicyOptions::augment_args,
    start: |context, settings| Ok(settings.options::<PolicyOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};
