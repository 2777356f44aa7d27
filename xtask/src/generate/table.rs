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
}
