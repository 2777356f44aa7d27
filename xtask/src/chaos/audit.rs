//! The replicas' writes, as the API server's audit log has them.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::objects::text;

use super::evidence::Write;
use super::replicas::USERS;

pub(super) fn policy() -> Value {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    // Events are not held to the Lease.
    let events = ["", "events.k8s.io"].map(|group| json!({"group": group, "resources": ["events"]}));
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": [
            {"level": "None", "resources": events},
            // The testbed asks these in a replica's name.
            {"level": "None", "resources": [{"group": "authorization.k8s.io"}]},
            // A leader asks who it is, which stores nothing.
            {"level": "None", "resources": [{"group": "authentication.k8s.io"}]},
            {"level": "Request", "users": USERS, "verbs": verbs},
        ],
    })
}

pub(super) fn parse(log: &str) -> Result<Vec<Write>> {
    // A server that is killed may leave half a line.
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.map(|event| write(&event).with_context(|| format!("cannot read the audit event {event}"))).collect()
}

fn write(event: &Value) -> Result<Write> {
    let (target, body) = (&event["objectRef"], &event["requestObject"]);
    let timeout = text(&event["requestURI"]).split(['?', '&']).find_map(|pair| pair.strip_prefix("timeout="));
    Ok(Write {
        replica: USERS.iter().position(|user| event["user"]["username"] == *user).context("it is not a replica's")?,
        verb: text(&event["verb"]).to_owned(),
        resource: text(&target["resource"]).to_owned(),
        subresource: text(&target["subresource"]).to_owned(),
        name: text(&target["name"]).to_owned(),
        uid: body["preconditions"]["uid"].as_str().or(body["metadata"]["uid"].as_str()).map(str::to_owned),
        holder: body["spec"]["holderIdentity"].as_str().map(str::to_owned),
        timeout: timeout.map(str::parse).transpose()?,
        // The proxy puts the time of arrival there.
        sent: text(&event["auditID"]).parse()?,
        ended: text(&event["stageTimestamp"]).parse()?,
        status: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
    })
}
