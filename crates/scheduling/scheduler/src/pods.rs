//! What every write about a pod needs: its address, its state right now, and a backoff.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use client::{Client, ObjectRef, Path};
use model::{Pod, Uid};
use serde::Deserialize;

/// Jitter lengthens each pause by up to as much again.
pub(crate) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// [`BACKOFF`] has reached its longest pause by then.
const BACKOFF_STEPS: u32 = 8;

pub(crate) fn path(pod: &Pod) -> Path {
    Path::of::<Pod>().object(&pod.meta)
}

pub(crate) fn reference(pod: &Pod) -> ObjectRef {
    ObjectRef::new("v1", "Pod", &pod.meta)
}

/// The present, as conditions spell it.
pub(crate) fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// How long to wait after this many failures in a row.
pub(crate) fn pause(failures: u32) -> Duration {
    BACKOFF.build().take(failures.min(BACKOFF_STEPS) as usize).last().unwrap_or_default()
}

/// As much of a pod as settles what became of a write. It decodes even where the pod's record does not.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LivePod {
    pub(crate) metadata: LiveMeta,
    pub(crate) spec: LiveSpec,
    pub(crate) status: LiveStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LiveMeta {
    uid: String,
    pub(crate) resource_version: String,
    pub(crate) deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LiveSpec {
    pub(crate) node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LiveStatus {
    pub(crate) conditions: Vec<LiveCondition>,
    pub(crate) extended_resource_claim_status: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LiveCondition {
    pub(crate) r#type: String,
    pub(crate) status: String,
}

impl LivePod {
    /// `None` if the pod is gone, even if another has taken its name.
    pub(crate) async fn read(client: &Client, pod: &Pod) -> client::Result<Option<Self>> {
        match client.get(&path(pod)).json::<Self>().await {
            Ok(live) => Ok(live.is(pod).then_some(live)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn is(&self, pod: &Pod) -> bool {
        Uid::from(self.metadata.uid.as_str()) == pod.meta.uid
    }
}
