//! One attempt to delete everything in a namespace, and what came of it.

use std::{collections::BTreeMap, time::Duration};

use controller::{ApiResource, Discovery};
use futures::{StreamExt, stream, stream::FuturesUnordered};
use model::Meta;
use tokio::time::{sleep, timeout};

use super::{
    Cx, SHORTEST_RECHECK,
    collection::{Collection, Remaining},
    discovery,
};

/// A group's resources are taken in turn, so an API that hangs holds only one of these places.
const GROUPS_AT_ONCE: usize = 8;
const MAX_WATCHES: usize = 4;
/// A webhook's refusal can be of any length, and goes into a condition.
const MAX_MESSAGE: usize = 1024;

#[derive(Default)]
pub(super) struct Report {
    /// Why the namespace may hold resources that were not looked at.
    pub(super) undiscovered: Option<String>,
    /// One for each resource that could not be listed or deleted.
    pub(super) failures: Vec<String>,
    pub(super) remaining: Vec<Remaining>,
}

/// Pods go first and alone, or they would outlive their NetworkPolicies.
pub(super) async fn delete(cx: &Cx, namespace: &Meta) -> Report {
    let mut report = clear_in_turn(cx, namespace, vec![Collection::pods()]).await;
    let has_no_pods = report.proves_empty();
    let served = match cx.discover().await {
        Ok(served) => served,
        Err(error) => return Report { undiscovered: Some(describe(&error.into())), ..report },
    };
    report.undiscovered = discovery::failures(&served);
    if !has_no_pods {
        return report;
    }
    let groups: Vec<_> = by_group(&served).into_values().map(|group| clear_in_turn(cx, namespace, group)).collect();
    for group in stream::iter(groups).buffer_unordered(GROUPS_AT_ONCE).collect::<Vec<_>>().await {
        report.failures.extend(group.failures);
        report.remaining.extend(group.remaining);
    }
    if report.undiscovered.is_none() {
        report.undiscovered = discovery::check_complete(cx, &served).await.err().map(|error| describe(&error));
    }
    report
}

/// The resources that a namespace can hold, but for pods.
fn by_group(served: &Discovery) -> BTreeMap<&str, Vec<Collection>> {
    // The core group has the same events.
    let is_covered = |it: &ApiResource| matches!((&*it.group, &*it.plural), ("", "pods") | ("events.k8s.io", "events"));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for resource in served.preferred().filter(|it| it.namespaced && it.supports(&["delete"]) && !is_covered(it)) {
        groups.entry(resource.group.as_str()).or_default().push(resource.into());
    }
    groups
}

async fn clear_in_turn(cx: &Cx, namespace: &Meta, collections: Vec<Collection>) -> Report {
    let mut report = Report::default();
    for collection in collections {
        match collection.clear(cx, namespace).await {
            Ok(remaining) => report.remaining.extend(remaining),
            Err(error) => report.failures.push(format!("{}: {}", collection.name, describe(&error))),
        }
    }
    report
}

fn describe(error: &anyhow::Error) -> String {
    let whole = error.to_string();
    let message = error.downcast_ref().map_or(whole.as_str(), controller::Error::message);
    message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned()
}

impl Report {
    pub(super) fn has_failures(&self) -> bool {
        self.undiscovered.is_some() || !self.failures.is_empty()
    }

    pub(super) fn proves_empty(&self) -> bool {
        !self.has_failures() && self.remaining.is_empty()
    }

    /// Waits until the objects of some resource have all gone, or at most for `patience`.
    pub(super) async fn wait_for_progress(&self, cx: &Cx, patience: Duration) {
        let mut watches = FuturesUnordered::new();
        for remaining in self.remaining.iter().take(MAX_WATCHES) {
            watches.push(async move {
                if !remaining.gone(cx, patience).await {
                    sleep(SHORTEST_RECHECK).await;
                }
            });
        }
        let _ = timeout(patience, watches.next()).await;
    }
}
