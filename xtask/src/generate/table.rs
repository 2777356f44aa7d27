//! What `sternpost describe-controllers` prints.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Controller {
    pub(super) name: String,
    pub(super) alias: Option<String>,
    pub(super) title: String,
    pub(super) component: String,
    pub(super) comment: String,
    pub(super) selected_by: String,
    pub(super) leases: Vec<String>,
    pub(super) service_account: Option<String>,
    permissions: Vec<Permission>,
    pub(super) flags: Vec<Flag>,
    pub(super) metrics: Vec<Metric>,
    pub(super) stock_default: StockDefault,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum StockDefault {
    On,
    Off,
    Gated(String),
}

#[derive(Deserialize)]
pub(super) struct Metric {
    pub(super) name: String,
    pub(super) labels: Vec<String>,
    pub(super) help: String,
}

#[derive(Deserialize)]
pub(super) struct Flag {
    pub(super) name: String,
    pub(super) default: Option<String>,
    pub(super) help: String,
}

/// Lists have spaces between their items.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Permission {
    pub(super) only_reads: bool,
    pub(super) in_kube_system: bool,
    pub(super) group: Option<String>,
    pub(super) resources: String,
    pub(super) names: String,
    pub(super) verbs: String,
    pub(super) why: String,
}

impl Controller {
    /// With those on its Leases.
    pub(super) fn permissions(&self) -> Vec<Permission> {
        let on_leases = (!self.leases.is_empty()).then(|| Permission {
            only_reads: false,
            in_kube_system: true,
            group: Some("coordination.k8s.io".into()),
            resources: "leases".into(),
            names: self.leases.join(" "),
            verbs: "get watch update".into(),
            why: String::new(),
        });
        self.permissions.iter().cloned().chain(on_leases).collect()
    }

    /// The permissions by the role that they go in, `read` or `write`, and its kind. No list is empty.
    pub(super) fn roles(&self) -> Vec<(&'static str, &'static str, Vec<Permission>)> {
        let mut roles = Vec::new();
        for (only_reads, role) in [(true, "read"), (false, "write")] {
            for (in_kube_system, kind) in [(false, "ClusterRole"), (true, "Role")] {
                let mut own = self.permissions();
                own.retain(|it| (it.only_reads, it.in_kube_system) == (only_reads, in_kube_system));
                roles.extend((!own.is_empty()).then_some((role, kind, own)));
            }
        }
        roles
    }
}

impl Permission {
    /// The fields of its RBAC rule, each as a line of YAML.
    pub(super) fn fields(&self) -> Vec<String> {
        let mut fields = match &self.group {
            Some(group) => vec![("apiGroups", group), ("resources", &self.resources)],
            None => vec![("nonResourceURLs", &self.resources)],
        };
        fields.extend((!self.names.is_empty()).then_some(("resourceNames", &self.names)));
        fields.push(("verbs", &self.verbs));
        fields.iter().map(|(name, items)| format!("{name}: [{}]", list(items))).collect()
    }
}

fn list(items: &str) -> String {
    // YAML takes a leading star for an alias.
    let quoted = |item: &str| if item.is_empty() || item.starts_with('*') { format!("{item:?}") } else { item.into() };
    Vec::from_iter(items.split(' ').map(quoted)).join(", ")
}
