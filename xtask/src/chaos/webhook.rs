//! An admission webhook that fails each write of the replicas. Their Leases, and the workload, are spared.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use testbed::objects::{Edit, object};
use testbed::{Api, Port};

use super::replicas::USERS;

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const NAME: &str = "chaos.example.test";

#[derive(Clone, Copy)]
pub(super) enum Webhook {
    /// It never answers, and fails open after this long.
    Slow(Duration),
    /// It refuses connections, and fails closed.
    Dead,
}

impl Webhook {
    /// Keeps the webhook in force for as long as `meanwhile` runs.
    pub(super) async fn during<T>(self, api: &Api, meanwhile: impl Future<Output = Result<T>>) -> Result<T> {
        let (silent, closed) = (TcpListener::bind("127.0.0.1:0")?, Port::reserve());
        let (port, policy, seconds) = match self {
            Self::Slow(time) => (silent.local_addr()?.port(), "Ignore", time.as_secs()),
            Self::Dead => (closed.number(), "Fail", 1),
        };
        let applies = format!("request.userInfo.username in {USERS:?} && request.resource.resource != 'leases'");
        let webhook = json!({
            "name": NAME,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": policy,
            "timeoutSeconds": seconds,
            "clientConfig": {"url": format!("https://127.0.0.1:{port}/")},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}],
            "matchConditions": [{"name": "replicas", "expression": applies}],
        });
        let configuration = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", NAME);
        api.create(CONFIGURATIONS, configuration.with(json!({"webhooks": [webhook]}))).await;
        let outcome = meanwhile.await;
        api.delete(&format!("{CONFIGURATIONS}/{NAME}")).await;
        outcome
    }
}
