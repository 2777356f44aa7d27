//! The namespace itself: its conditions and its finalizer.
//!
//! The conditions are those of `pkg/controller/namespace/deletion/status_condition_utils.go`.

use std::collections::BTreeMap;

use controller::{Path, Result, Target, Write};
use jiff::Timestamp;
use model::{Encoded, Encoding, Meta, Namespace, Parts};
use serde_json::{Value, json};

use super::{Cx, content::Report};

const FINALIZER: &str = "kubernetes";

/// The whole object, since the stock role allows only updates.
pub(super) struct LiveNamespace<'a> {
    meta: &'a Meta,
    object: Value,
}

struct Condition {
    kind: &'static str,
    /// The reason and message while nothing is wrong.
    healthy: [&'static str; 2],
    reason: &'static str,
    problem: fn(&Report) -> Option<String>,
}

const CONDITIONS: [Condition; 5] = [
    Condition {
        kind: "NamespaceDeletionDiscoveryFailure",
        healthy: ["ResourcesDiscovered", "All resources successfully discovered"],
        reason: "DiscoveryFailed",
        problem: |report| report.undiscovered.clone(),
    },
    Condition {
        kind: "NamespaceDeletionGroupVersionParsingFailure",
        healthy: ["ParsedGroupVersions", "All legacy kube types successfully parsed"],
        reason: "GroupVersionParsingFailed",
        // Aggregated discovery gives groups and versions apart, so there is nothing to parse.
        problem: |_| None,
    },
    Condition {
        kind: "NamespaceDeletionContentFailure",
        healthy: ["ContentDeleted", "All content successfully deleted, may be waiting on finalization"],
        reason: "ContentDeletionFailed",
        problem: |report| {
            let opening = format!("Failed to delete all resource types, {} remaining", report.failures.len());
            enumerate(&opening, report.failures.iter().cloned())
        },
    },
    Condition {
        kind: "NamespaceContentRemaining",
        healthy: ["ContentRemoved", "All content successfully removed"],
        reason: "SomeResourcesRemain",
        problem: |report| {
            let each = report.remaining.iter().map(|it| {
                let core_group = if it.resource.contains('.') { "" } else { "." };
                format!("{}{core_group} has {} resource instances", it.resource, it.count)
            });
            enumerate("Some resources are remaining", each)
        },
    },
    Condition {
        kind: "NamespaceFinalizersRemaining",
        healthy: ["ContentHasNoFinalizers", "All content-preserving finalizers finished"],
        reason: "SomeFinalizersRemain",
        problem: |report| {
            let mut totals = BTreeMap::<_, usize>::new();
            for (finalizer, count) in report.remaining.iter().flat_map(|it| &it.finalizers) {
                *totals.entry(finalizer).or_default() += count;
            }
            let each = totals.iter().map(|(finalizer, count)| format!("{finalizer} in {count} resource instances"));
            enumerate("Some content in the namespace has finalizers remaining", each)
        },
    },
];

fn enumerate(opening: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    (!items.is_empty()).then(|| format!("{opening}: {}", items.join(", ")))
}

impl<'a> LiveNamespace<'a> {
    /// `None` if it is gone, or another has its name.
    pub(super) async fn read(cx: &Cx, meta: &'a Meta) -> Result<Option<Self>> {
        let object: Value = match cx.get(&Path::of::<Namespace>().object(meta)).json().await {
            Err(error) if error.is_not_found() => return Ok(None),
            object => object?,
        };
        Ok((object["metadata"]["uid"] == meta.uid.to_string()).then_some(Self { meta, object }))
    }

    pub(super) fn finalizers(&self) -> &[Value] {
        self.object["spec"]["finalizers"].as_array().map(Vec::as_slice).unwrap_or_default()
    }

    /// Writes the conditions, and takes off the finalizer if the namespace is empty.
    pub(super) async fn conclude(mut self, cx: &Cx, report: &Report) -> Result<()> {
        let target = Target::of::<Namespace>(self.meta);
        let others: Vec<_> = self.finalizers().iter().filter(|it| *it != FINALIZER).cloned().collect();
        let finalizes = report.proves_empty() && others.len() < self.finalizers().len();
        let vanishes = finalizes && others.is_empty() && self.object["metadata"]["finalizers"].get(0).is_none();
        // A shadow sees another moment than the real controller did, so its conditions would rightly differ.
        if !vanishes && !cx.is_shadow() && self.set_conditions(report, cx.now()) {
            let write = Write::update_status(target.clone(), self.encoded(), "update the namespace's conditions");
            let written = cx.write_and_read::<Meta>(write, Parts::NONE).await?;
            self.object["metadata"]["resourceVersion"] = written.resource_version.as_str().into();
        }
        if finalizes {
            self.object["spec"]["finalizers"] = others.into();
            cx.write(Write::update(target, self.encoded(), "finalize the namespace").subresource("finalize")).await?;
        }
        Ok(())
    }

    /// Returns whether that changed anything.
    fn set_conditions(&mut self, report: &Report, now: Timestamp) -> bool {
        let old = self.object["status"].clone();
        let mut conditions = old["conditions"].as_array().cloned().unwrap_or_default();
        for Condition { kind, healthy, reason, problem } in CONDITIONS {
            let (status, reason, message) =
                problem(report).map_or(("False", healthy[0], healthy[1].into()), |problem| ("True", reason, problem));
            let held = conditions.iter_mut().find(|it| it["type"] == kind);
            let since = match &held {
                Some(held) if held["status"] == status => held["lastTransitionTime"].clone(),
                _ => json!(model::Time { seconds: now.as_second() }),
            };
            let condition = json!({"type": kind, "status": status, "lastTransitionTime": since, "reason": reason, "message": message});
            match held {
                Some(held) => *held = condition,
                None => conditions.push(condition),
            }
        }
        self.object["status"]["phase"] = "Terminating".into();
        self.object["status"]["conditions"] = conditions.into();
        self.object["status"] != old
    }

    fn encoded(&self) -> Encoded {
        let bytes = self.object.to_string().into_bytes();
        Encoded { api_version: "v1", kind: "Namespace", encoding: Encoding::Json, bytes }
    }
}
