//! A proxy whose clients have only the documented permissions.

use serde_json::json;
use testbed::{ControlPlane, Process, Proxy};

use crate::harness::Fixture;
use crate::support;

const USER: &str = "ttl";

pub(crate) struct Rig {
    pub(crate) proxy: Proxy,
    pub(crate) plane: ControlPlane,
}

impl Fixture for Rig {
    async fn set_up(plane: ControlPlane) -> Self {
        let rules = json!([
            {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch", "patch"]},
            {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get", "list", "watch", "delete"]},
        ]);
        plane.grant(USER, rules).await;
        Self { proxy: Proxy::start_as(&plane, USER).await, plane }
    }
}

impl Rig {
    pub(crate) fn run(&self, controller: &str) -> Process {
        support::run(controller, &self.proxy.kubeconfig_flag(), &[])
    }
}
