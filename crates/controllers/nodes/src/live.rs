//! Reads that confirm what a watch shows. A shadow is given the cached record, since the server would show what the
//! real controller has just done.

use std::{sync::Arc, time::Duration};

use controller::{Controller, Path, Result, SyncContext};
use jiff::Timestamp;
use model::{Format, Name, Node, Parts, Pod};
use serde_json::{Value, json};
use tokio::time::Instant;

/// How long what the server has confirmed may be acted on.
const CONFIRMED_FOR: Duration = Duration::from_secs(10);

pub(crate) fn is_recent(confirmed: Option<Instant>) -> bool {
    confirmed.is_some_and(|at| at.elapsed() < CONFIRMED_FOR)
}

/// `None` if the node is gone, or another has its name.
pub(crate) async fn node<C: Controller>(
    cx: &SyncContext<C>,
    cached: &Arc<Node>,
    parts: Parts,
) -> Result<Option<(Arc<Node>, Name)>> {
    if cx.is_shadow() {
        return Ok(Some((cached.clone(), Name::default())));
    }
    let live = cx.get_named::<Node>("", &cached.name, parts).await?;
    Ok(live.filter(|it| it.record.meta.uid == cached.meta.uid).map(|it| (Arc::new(it.record), it.resource_version)))
}

/// Like [`node`], and also every taint just as the server has it.
pub(crate) async fn node_with_taints<C: Controller>(
    cx: &SyncContext<C>,
    cached: &Arc<Node>,
    parts: Parts,
) -> Result<Option<(Arc<Node>, Name, Vec<Value>)>> {
    if cx.is_shadow() {
        return Ok(Some((cached.clone(), Name::default(), Vec::new())));
    }
    let reply = match cx.get(&Path::of::<Node>().name(&cached.name)).raw(Format::Json).await {
        Err(error) if error.is_not_found() => return Ok(None),
        reply => reply?,
    };
    let live = reply.record::<Node>(parts)?;
    let object: Value = serde_json::from_slice(&reply.object).unwrap_or_default();
    let taints = object["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let is_usable = live.record.meta.uid == cached.meta.uid && taints.len() == live.record.taints.len();
    Ok(is_usable.then(|| (Arc::new(live.record), live.resource_version, taints)))
}

pub(crate) struct LivePod {
    pub(crate) is_deleting: bool,
    pub(crate) is_finished: bool,
    /// Null in a shadow.
    pub(crate) object: Value,
}

impl LivePod {
    /// `None` if the pod is gone, or another has its name. It is a list, since the pod collector's role has no `get`.
    pub(crate) async fn read<C: Controller>(cx: &SyncContext<C>, cached: &Pod) -> Result<Option<Self>> {
        let meta = &cached.meta;
        if cx.is_shadow() {
            return Ok(Some(Self { is_deleting: meta.deleting, is_finished: cached.finished, object: Value::Null }));
        }
        let request = cx.get(&Path::of::<Pod>().namespace(&meta.namespace));
        let mut list: Value = request.query("fieldSelector", format!("metadata.name={}", meta.name)).json().await?;
        let object = list.pointer_mut("/items/0").map(Value::take);
        Ok(object.filter(|it| it["metadata"]["uid"] == meta.uid.to_string()).map(|object| Self {
            is_deleting: !object["metadata"]["deletionTimestamp"].is_null(),
            is_finished: matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed")),
            object,
        }))
    }

    pub(crate) fn version(&self) -> &str {
        self.object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }

    pub(crate) fn generation(&self) -> &Value {
        &self.object["metadata"]["generation"]
    }

    /// The item of a strategic patch that sets the condition.
    pub(crate) fn disruption_target(&self, reason: &str, message: &str, now: Timestamp) -> Value {
        let mut conditions = self.object["status"]["conditions"].as_array().into_iter().flatten();
        let earlier = conditions.find(|it| it["type"] == "DisruptionTarget" && it["status"] == "True");
        json!({
            "type": "DisruptionTarget", "status": "True", "reason": reason, "message": message,
            "observedGeneration": self.generation(),
            "lastTransitionTime": earlier.map_or_else(|| json!(whole_seconds(now)), |it| it["lastTransitionTime"].clone()),
        })
    }
}

pub(crate) fn whole_seconds(time: Timestamp) -> model::Time {
    model::Time { seconds: time.as_second() }
}
