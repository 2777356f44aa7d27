//! A rehearsal's outcome as a tree, as JSON and as a drawing.

use std::collections::{HashMap, HashSet};
use std::fmt::Write as _;

use garbage_collector::ObjectId;
use serde_json::{Value, json};

use super::rehearsal::{Object, Rehearsal};
use crate::output::{Answer, Format, Page, count, printable, some_of};

/// How many siblings of one kind and fate are named.
const ALIKE: usize = 5;
const LEVELS: usize = 12;
const BLOCKERS: usize = 10;

struct Outcome<'a> {
    rehearsal: &'a Rehearsal,
    /// The deleted objects and their immediate dependents, each under the first owner that led to it.
    children: HashMap<ObjectId, Vec<&'a Object>>,
    affected: Vec<&'a Object>,
}

pub(super) fn answer(rehearsal: &Rehearsal, is_complete: bool, unread: &[String], format: Format) -> Answer {
    let outcome = Outcome::new(rehearsal);
    let root = outcome.affected[0];
    let (deleted, kept): (Vec<&Object>, Vec<_>) = outcome.affected.iter().partition(|object| is_deleted(object));
    let blockers: Vec<_> = deleted.iter().copied().filter(|object| !object.finalizers.is_empty()).collect();
    let yes = blockers.is_empty() && rehearsal.obstacles.is_empty() && !root.lingers;
    if format == Format::Dot {
        return Answer::drawing(yes, outcome.dot());
    }

    let mut page = Page::default();
    let tally = format!("{} and keeps {}", count(deleted.len(), "object"), kept.len());
    match (root.before.deleting, is_deleted(root)) {
        (true, _) => page.verdict(yes, format_args!("{} is being deleted. That removes {tally}.", title(root))),
        (false, true) => page.verdict(yes, format_args!("Deleting {} removes {tally}.", title(root))),
        (false, false) => page.verdict(yes, format_args!("{} cannot be deleted.", title(root))),
    }
    let erased: Vec<_> = deleted.iter().filter(|object| object.is_erased).map(|object| &object.before.name).collect();
    if !erased.is_empty() {
        page.line(1, format_args!("It erases the data of {}: {}.", count(erased.len(), "volume"), some_of(&erased)));
    }
    page.heading(outcome.label(root, root));
    outcome.branches(&mut page, root, "", 0);
    if !blockers.is_empty() || !rehearsal.obstacles.is_empty() {
        page.heading(if root.before.deleting { "Waiting for" } else { "Blocked by" });
    } else if root.before.deleting {
        page.heading(if root.before.finalizers.is_empty() {
            "No finalizer holds it: it waits for its kubelet or its own controller."
        } else {
            "It waits only for Kubernetes' own controllers. If this lasts, check that they are running."
        });
    }
    for object in blockers.iter().take(BLOCKERS) {
        for finalizer in &object.finalizers {
            page.line(1, format_args!("finalizer {finalizer} on {}{}", title(object), hint(finalizer)));
        }
    }
    page.more(1, blockers.len(), BLOCKERS);
    rehearsal.obstacles.iter().take(BLOCKERS).for_each(|obstacle| page.line(1, obstacle));
    page.more(1, rehearsal.obstacles.len(), BLOCKERS);

    let json = || {
        json!({
            "deleted": deleted.iter().map(|object| to_json(object, "finalizers", json!(object.finalizers))).collect::<Value>(),
            "kept": kept.iter().map(|object| to_json(object, "reason", json!(object.kept))).collect::<Vec<_>>(),
            "blocked": !yes,
            "obstacles": rehearsal.obstacles,
            "erasedVolumes": erased,
            "complete": is_complete,
            "unread": unread,
        })
    };
    Answer::new(format, yes, page, json)
}

impl<'a> Outcome<'a> {
    fn new(rehearsal: &'a Rehearsal) -> Self {
        let target = &rehearsal.target;
        let mut outcome = Self { rehearsal, children: HashMap::new(), affected: vec![&rehearsal.objects[target]] };
        let (mut seen, mut next) = (HashSet::from([target]), 0);
        while let Some(&owner) = outcome.affected.get(next) {
            let below = rehearsal.below.get(&owner.id()).filter(|_| is_deleted(owner)).into_iter().flatten();
            let fresh: Vec<_> = below.filter(|id| seen.insert(id)).map(|id| &rehearsal.objects[id]).collect();
            outcome.affected.extend(&fresh);
            outcome.children.insert(owner.id(), fresh);
            next += 1;
        }
        outcome
    }

    fn fate(&self, object: &Object) -> String {
        let children = self.children.get(&object.id()).into_iter().flatten();
        if let Some(why) = &object.kept {
            format!(" (kept: {why})")
        } else if !object.finalizers.is_empty() {
            format!(" (held by {})", some_of(&object.finalizers))
        } else if object.lingers && children.into_iter().any(|child| child.lingers && is_deleted(child)) {
            " (waits for a finalizer)".into()
        } else if object.is_erased {
            " (with its data)".into()
        } else {
            String::new()
        }
    }

    fn label(&self, object: &Object, parent: &Object) -> String {
        if object.before.namespace == parent.before.namespace {
            format!("{} {}{}", object.resource.kind, object.before.name, self.fate(object))
        } else {
            format!("{}{}", title(object), self.fate(object))
        }
    }

    fn branches(&self, page: &mut Page, parent: &Object, indent: &str, level: usize) {
        let children = self.children.get(&parent.id()).map_or(&[][..], Vec::as_slice);
        let mut alike = std::collections::BTreeMap::<_, Vec<_>>::new();
        for &child in children {
            alike
                .entry((&child.resource.kind, !is_deleted(child), child.finalizers.is_empty()))
                .or_default()
                .push(child);
        }
        let mut rows = Vec::new();
        for ((kind, kept, _), members) in alike {
            let shown = if level < LEVELS { ALIKE } else { 0 };
            rows.extend(members.iter().take(shown).map(|child| (self.label(child, parent), Some(*child))));
            if members.len() > shown {
                let fate = if kept { "kept" } else { "deleted" };
                rows.push((format!("and {} more of kind {kind} ({fate})", members.len() - shown), None));
            }
        }
        for (at, (label, child)) in rows.iter().enumerate() {
            let (branch, trunk) = if at + 1 == rows.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            page.hanging(&format!("{indent}{branch}"), &format!("{indent}{trunk}  "), label);
            if let Some(child) = child {
                self.branches(page, child, &format!("{indent}{trunk}"), level + 1);
            }
        }
    }

    fn dot(&self) -> String {
        let quoted = |text: &str| printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let numbers: HashMap<_, _> = self.affected.iter().map(|object| object.id()).zip(0..).collect();
        let mut dot = String::from("digraph deletion {\n  rankdir=LR;\n  node [shape=box, style=filled];\n");
        for (number, object) in self.affected.iter().enumerate() {
            let colour = match (is_deleted(object), object.finalizers.is_empty()) {
                (false, _) => "palegreen",
                (true, true) => "mistyrose",
                (true, false) => "gold",
            };
            let _ = writeln!(
                dot,
                "  n{number} [label=\"{}\", fillcolor={colour}];",
                quoted(&(title(object) + &self.fate(object)))
            );
            for dependent in self.rehearsal.below.get(&object.id()).into_iter().flatten() {
                if let Some(other) = numbers.get(dependent) {
                    let _ = writeln!(dot, "  n{number} -> n{other};");
                }
            }
        }
        dot + "}\n"
    }
}

fn is_deleted(object: &Object) -> bool {
    object.kept.is_none()
}

fn title(object: &Object) -> String {
    format!("{} {}", object.resource.kind, object.before)
}

fn hint(finalizer: &str) -> &'static str {
    match finalizer {
        "kubernetes.io/pvc-protection" => ", which goes once no pod uses the claim",
        "kubernetes.io/pv-protection" => ", which goes once no claim is bound to the volume",
        _ => "",
    }
}

fn to_json(object: &Object, key: &str, value: Value) -> Value {
    let (resource, meta) = (&object.resource, &object.before);
    json!({"apiVersion": resource.api_version(), "kind": resource.kind, "namespace": meta.namespace, "name": meta.name, key: value})
}
