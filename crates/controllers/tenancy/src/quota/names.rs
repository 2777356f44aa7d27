//! What the names in a quota's `hard` mean.

use model::Text;

pub(super) const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
pub(super) const DEVICE_CLASS: &str = ".deviceclass.resource.k8s.io/devices";
/// Before a class's name, it makes an extended resource.
pub(super) const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// A resource that is watched for quotas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Counted {
    Pods,
    Services,
    Claims,
    ResourceClaims,
    DeviceClasses,
    /// Any other, such as `secrets` or `jobs.batch`, of which only the number of objects matters.
    Discovered(Text),
}

/// What is added up.
#[derive(Debug, PartialEq)]
pub(super) enum Measure {
    Objects,
    /// The amount that each object's usage has under this name.
    Amount(Text),
}

/// `None` for a name that Kubernetes does not count either.
pub(super) fn meaning(name: &str) -> Option<(Counted, Measure)> {
    let (objects, amount) = (|of| Some((of, Measure::Objects)), |of| Some((of, Measure::Amount(name.into()))));
    let request = || Some((Counted::Pods, Measure::Amount(format!("requests.{name}").into())));
    let of_class = name.rsplit_once(STORAGE_CLASS).map(|(_, resource)| resource);
    match name {
        "count/pods" => objects(Counted::Pods),
        "count/services" | "services" => objects(Counted::Services),
        "count/persistentvolumeclaims" | "persistentvolumeclaims" => objects(Counted::Claims),
        "count/resourceclaims.resource.k8s.io" => objects(Counted::ResourceClaims),
        "count/events" | "count/events.events.k8s.io" => None,
        "configmaps" | "secrets" | "replicationcontrollers" | "resourcequotas" => {
            objects(Counted::Discovered(name.into()))
        }
        "cpu" | "memory" | "ephemeral-storage" => request(),
        "services.nodeports" | "services.loadbalancers" => amount(Counted::Services),
        "requests.storage" => amount(Counted::Claims),
        _ if matches!(of_class, Some("persistentvolumeclaims" | "requests.storage")) => amount(Counted::Claims),
        _ if name.ends_with(DEVICE_CLASS) => amount(Counted::ResourceClaims),
        _ if name.starts_with("hugepages-") => request(),
        _ if is_of_pods(name) => amount(Counted::Pods),
        _ => objects(Counted::Discovered(name.strip_prefix("count/")?.into())),
    }
}

fn is_of_pods(name: &str) -> bool {
    match name.split_once('.') {
        Some(("requests" | "limits", "cpu" | "memory" | "ephemeral-storage")) => true,
        Some(("requests", it)) => it.starts_with("hugepages-") || is_extended(name),
        _ => name == "pods",
    }
}

/// Whether it is the name of an extended resource, which may stand for the devices of a class.
pub(super) fn is_extended(name: &str) -> bool {
    name.strip_prefix("requests.")
        .is_some_and(|it| it.starts_with(IMPLICIT_RESOURCE) || (it.contains('/') && !it.contains("kubernetes.io/")))
}
