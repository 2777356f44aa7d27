//! Stand-ins for what runs on nodes. Each is a task on the test's runtime that stops when its handle is dropped, and
//! carries on through failed requests and API server restarts.

mod attacher;
mod kubelet;
mod mirror;
mod nodes;
mod pod_status;

use std::time::Duration;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::Value;

pub use attacher::{Attacher, Behaviour, Call, Operation};
pub use nodes::Nodes;

use crate::Api;

const RETRY: Duration = Duration::from_millis(100);

/// Sends a merge patch that holds only if `object` is still the current version.
async fn patch_if_current(api: &Api, path: &str, object: &Value, mut patch: Value) -> Result<Value> {
    patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
    attempt(api, Method::PATCH, path, Some(&patch)).await
}

async fn attempt(api: &Api, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
    let reply = api.try_request(method, path, body).await?;
    ensure!(reply.is_success(), "{path}: {}", reply.body);
    Ok(reply.body)
}
