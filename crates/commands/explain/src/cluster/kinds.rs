//! The built-in kinds, since a dump has no discovery to give their names.

use std::sync::LazyLock;

use garbage_collector::ResourceType;
use kube::core::{ApiResource, GroupVersionKind};
use model::Shared;

use crate::documents::group_of;

/// Each group's namespaced kinds and its others, as `Kind` or `Kind=short,names`.
const GROUPS: [(&str, &str, &str); 20] = [
    (
        "v1",
        "ConfigMap=cm Endpoints=ep Event=ev LimitRange=limits PersistentVolumeClaim=pvc Pod=po PodTemplate \
         ReplicationController=rc ResourceQuota=quota Secret Service=svc ServiceAccount=sa",
        "ComponentStatus=cs Namespace=ns Node=no PersistentVolume=pv",
    ),
    ("apps/v1", "ControllerRevision DaemonSet=ds Deployment=deploy ReplicaSet=rs StatefulSet=sts", ""),
    ("autoscaling/v2", "HorizontalPodAutoscaler=hpa", ""),
    ("batch/v1", "CronJob=cj Job", ""),
    ("policy/v1", "PodDisruptionBudget=pdb", ""),
    (
        "admissionregistration.k8s.io/v1",
        "",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration ValidatingAdmissionPolicy \
         ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "", "CustomResourceDefinition=crd,crds"),
    ("apiregistration.k8s.io/v1", "", "APIService"),
    ("certificates.k8s.io/v1", "PodCertificateRequest", "CertificateSigningRequest=csr ClusterTrustBundle"),
    ("coordination.k8s.io/v1", "Lease", ""),
    ("discovery.k8s.io/v1", "EndpointSlice", ""),
    ("events.k8s.io/v1", "Event=ev", ""),
    ("flowcontrol.apiserver.k8s.io/v1", "", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io/v1", "Ingress=ing NetworkPolicy=netpol", "IPAddress=ip IngressClass ServiceCIDR"),
    ("node.k8s.io/v1", "", "RuntimeClass"),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io/v1", "ResourceClaim ResourceClaimTemplate", "DeviceClass DeviceTaintRule ResourceSlice"),
    ("scheduling.k8s.io/v1", "", "PriorityClass=pc"),
    (
        "storage.k8s.io/v1",
        "CSIStorageCapacity",
        "CSIDriver CSINode StorageClass=sc VolumeAttachment VolumeAttributesClass=vac",
    ),
    ("storagemigration.k8s.io/v1", "", "StorageVersionMigration"),
];

/// A resource, with the other names that kubectl takes for it.
#[derive(Clone)]
pub(super) struct Definition {
    pub(super) resource: Shared<ResourceType>,
    pub(super) singular: String,
    pub(super) short_names: Vec<String>,
}

pub(super) static BUILT_IN: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for (api_version, namespaced, global) in GROUPS {
        for (kinds, is_namespaced) in [(namespaced, true), (global, false)] {
            all.extend(kinds.split_whitespace().map(|names| {
                let (kind, short_names) = names.split_once('=').unwrap_or((names, ""));
                let short_names = short_names.split_terminator(',').map(String::from).collect();
                Definition { short_names, ..Definition::guess(api_version, kind, is_namespaced) }
            }));
        }
    }
    all
});

impl Definition {
    /// With the plural that English would give the kind.
    pub(super) fn guess(api_version: &str, kind: &str, namespaced: bool) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural.into();
        let resource =
            ResourceType { group: group.into(), version: version.into(), plural, kind: kind.into(), namespaced };
        Self { resource: resource.into(), singular: String::new(), short_names: Vec::new() }
    }

    pub(super) fn is(&self, group: &str, kind: &str) -> bool {
        self.resource.group == group && self.resource.kind == kind
    }

    pub(super) fn entry(&self) -> resource_names::Entry {
        resource_names::Entry {
            group: self.resource.group.to_string(),
            version: self.resource.version.to_string(),
            plural: self.resource.plural.to_string(),
            singulars: [self.singular.clone(), self.resource.kind.to_string()],
            short_names: self.short_names.clone(),
        }
    }
}

pub(crate) fn built_in(group: &str, kind: &str) -> Option<ResourceType> {
    BUILT_IN.iter().find(|it| it.is(group, kind)).map(|it| ResourceType::clone(&it.resource))
}

/// The built-in kind that kubectl would take this name for.
pub(crate) fn resolve_built_in(typed: &str) -> Result<ResourceType, resource_names::Unresolved> {
    let target = resource_names::resolve(typed, &Vec::from_iter(BUILT_IN.iter().map(Definition::entry)))?;
    let mut all = BUILT_IN.iter().map(|it| ResourceType::clone(&it.resource));
    let found = all.find(|it| it.group == *target.group && it.plural == *target.plural);
    found.ok_or(resource_names::Unresolved::Unknown { typed: typed.into(), nearest: Vec::new() })
}

/// The built-in kind that was probably meant, as words that follow "did you mean". A kind that resembles none may be
/// from a later release.
pub(crate) fn misspelt(api_version: &str, kind: &str) -> Option<String> {
    let (group, lower) = (group_of(api_version), kind.to_lowercase());
    let distance = |it: &ResourceType| {
        let distance = strsim::osa_distance(&lower, &it.kind.to_lowercase());
        // The group of every custom resource has a dot.
        let is_near = if it.group == group { distance <= 2 } else { distance == 0 && !group.contains('.') };
        is_near.then_some((distance, it.group != group))
    };
    let near = BUILT_IN.iter().filter(|it| it.resource.kind.len().abs_diff(kind.len()) <= 2);
    let (_, meant) =
        near.filter_map(|it| Some((distance(&it.resource)?, &it.resource))).min_by_key(|(rank, _)| *rank)?;
    match (meant.group == group, meant.kind == kind) {
        (true, true) => None,
        (true, false) => Some(meant.kind.to_string()),
        (false, _) => Some(format!("{} in {}", meant.kind, meant.api_version())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_told_from_a_kind_that_we_do_not_know() {
        for (api_version, kind, meant) in [
            ("v1", "node", Some("Node")),
            ("apps/v1", "Deploymnet", Some("Deployment")),
            ("v1", "Pods", Some("Pod")),
            ("v1", "Deployment", Some("Deployment in apps/v1")),
            ("storage.k8s.io/v1", "Storageclass", Some("StorageClass")),
            ("serving.knative.dev/v1", "Service", None),
            ("scheduling.k8s.io/v1alpha2", "PodGroup", None),
        ] {
            assert_eq!(misspelt(api_version, kind).as_deref(), meant, "{kind}");
        }
        assert!(BUILT_IN.iter().all(|it| misspelt(&it.resource.api_version(), &it.resource.kind).is_none()));
    }

    #[test]
    fn plurals_are_the_servers() {
        for plural in ["endpoints", "ingresses", "networkpolicies", "csistoragecapacities", "componentstatuses"] {
            assert_eq!(resolve_built_in(plural).unwrap().plural, plural);
        }
    }
}
