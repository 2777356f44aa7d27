//! Which of a DaemonSet's older revisions go.

use std::{collections::HashSet, sync::Arc};

use controller::{Result, SyncContext, Write};
use model::Pod;
use ownership::pods::in_batches;
use serde_json::json;

use super::{DaemonSets, record::DaemonSet};
use crate::history::{self, POD_REVISION_LABEL, Revisions, hash_of};

/// Deletes copies of the newest revision, once their pods have its hash. Returns whether there were any.
pub(super) async fn merge_copies(cx: &SyncContext<DaemonSets>, set: &DaemonSet, revisions: &Revisions) -> Result<bool> {
    let mut copies = revisions.older.clone();
    copies.retain(|revision| revision.data == set.template && !revision.meta.deleting);
    if copies.is_empty() {
        return Ok(false);
    }
    let mut pods = cx.state(|state| state.pods.of(set));
    pods.retain(|pod| {
        hash(pod) != revisions.hash && copies.iter().any(|copy| hash_of::<DaemonSets>(copy) == hash(pod))
    });
    let patch = &json!({"metadata": {"labels": {POD_REVISION_LABEL: revisions.hash}}});
    let relabel = |pod: Arc<Pod>| async move {
        cx.write(Write::patch(&*pod, patch.clone(), "label the pod with the newest revision")).await.map(drop)
    };
    in_batches(pods, relabel).await?;
    history::delete(cx, copies).await.map(|()| true)
}

/// A revision that a pod still runs counts towards the limit, but stays.
pub(super) async fn truncate(cx: &SyncContext<DaemonSets>, set: &DaemonSet, revisions: &Revisions) -> Result<()> {
    let excess = revisions.older.len().saturating_sub(set.revision_history_limit.try_into().unwrap_or(usize::MAX));
    if excess == 0 {
        return Ok(());
    }
    let pods = cx.state(|state| state.pods.of(set));
    let in_use: HashSet<_> = pods.iter().map(|pod| hash(pod)).collect();
    let unused = revisions.older.iter().filter(|revision| !in_use.contains(hash_of::<DaemonSets>(revision)));
    let unused = unused.take(excess).cloned().collect();
    history::delete(cx, unused).await
}

fn hash(pod: &Pod) -> &str {
    pod.labels.get_str(POD_REVISION_LABEL).map_or("", |hash| hash.as_str())
}
