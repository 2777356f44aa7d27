//! An outcome, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use super::outcome::{Entry, Outcome};
use super::scenario::{Plan, Scenario};
use super::utilisation;
use crate::json::text;
use crate::output::{Answer, Format, NAMED, Page, count, first_of, some_of};
use crate::simulation::Origin;

/// How many items a section lists.
pub(super) const ROWS: usize = 10;

/// Takes from the scenario all that the answer needs.
pub(super) fn prepare(scenario: &Scenario<'_>, plan: Plan, outcome: Outcome) -> impl FnOnce(Format) -> Answer + use<> {
    let Outcome { placed, lost, preemptions, obstacles, headroom, .. } = &outcome;
    let counts = |entry: &Entry| scenario.is_about_backlog || entry.provenance.origin != Origin::AlreadyPending;
    let (pending, backlog) = outcome.pending.split_at(outcome.pending.partition_point(counts));
    let is_blocked = obstacles.iter().any(|obstacle| !obstacle.blocked.is_empty());
    let (yes, snapshot) = (pending.is_empty() && !is_blocked, scenario.index.snapshot);

    let mut page = Page::default();
    searches(&mut page, scenario, &plan, &outcome);
    let also = |number: usize, what: &str| if number == 0 { String::new() } else { format!(", {number} {what}") };
    let (more, blockage) = (
        also(preemptions.len(), "preempted") + &also(lost.len(), "lost"),
        if is_blocked { " The drain would be blocked." } else { "" },
    );
    let is_only_a_search =
        (headroom.is_some() || scenario.removes_nodes) && placed.is_empty() && lost.is_empty() && yes;
    if !is_only_a_search {
        page.verdict(
            yes,
            format_args!("{} placed, {} pending{more}.{blockage}", count(placed.len(), "pod"), pending.len()),
        );
    }
    changes(&mut page, scenario, &plan, &outcome);
    if !backlog.is_empty() {
        page.line(1, format_args!("Not counted: {} pending both before and after.", count(backlog.len(), "pod")));
    }
    for (heading, entries) in [("Pending", pending), ("Lost", lost)] {
        section(&mut page, heading, &by_workload(entries), |page, group| {
            page.line(1, describe(group));
            group.first().into_iter().for_each(|entry| reasons(page, 2, entry));
        });
    }
    section(&mut page, "In the way of the drain", obstacles, |page, obstacle| {
        let effect = if obstacle.blocked.is_empty() { "slows" } else { "blocks" };
        page.line(1, format_args!("{effect}: {}", obstacle.message));
    });
    section(&mut page, "Nodes that stay", &Vec::from_iter(&plan.kept), |page, (node, why)| {
        page.line(1, format_args!("{node}: {why}"));
    });
    section(&mut page, "Preempted", preemptions, |page, preemption| {
        page.line(1, format_args!("{} on {}, by {}", preemption.victim, preemption.node, preemption.by));
    });
    section(&mut page, "Placed", &by_workload(placed), |page, group| {
        let mut nodes = BTreeMap::<_, usize>::new();
        group.iter().flat_map(|entry| &entry.node).for_each(|node| *nodes.entry(node).or_default() += 1);
        let named =
            nodes.iter().map(|(node, pods)| if *pods == 1 { node.to_string() } else { format!("{node} ({pods})") });
        page.line(1, format_args!("{} on {}", describe(group), name_or_count(named)));
    });
    let before = utilisation::measure(snapshot.nodes.iter(), snapshot.pods.iter());
    utilisation::draw(&mut page, &before, &outcome.utilisation);

    let (drained, failed, counted) = (scenario.drained.clone(), scenario.failed.clone(), pending.len());
    let json = move || {
        let Outcome { placed, lost, preemptions, obstacles, headroom, .. } = &outcome;
        let (pending, backlog) = outcome.pending.split_at(counted);
        let kept = plan.kept.iter().map(|(node, why)| json!({"node": node, "message": why}));
        let preempted = preemptions.iter().map(|it| json!({"pod": it.victim, "node": it.node, "by": it.by}));
        let obstacles = obstacles
            .iter()
            .map(|it| json!({"budget": it.budget, "blocks": !it.blocked.is_empty(), "message": it.message}));
        let mut json = json!({
            "preempted": Value::from_iter(preempted),
            "drained": drained,
            "failed": failed,
            "obstacles": Value::from_iter(obstacles),
            "addedNodes": plan.added.iter().sum::<usize>(),
            "removedNodes": plan.removed,
            "keptNodes": Value::from_iter(kept),
            "headroom": headroom.as_ref().map(|headroom| headroom.replicas),
            "headroomLimit": headroom.as_ref().and_then(|headroom| headroom.next.as_ref()?.message.as_ref()),
            "utilisation": {"before": utilisation::to_json(&before), "after": utilisation::to_json(&outcome.utilisation)},
        });
        // The macro would copy them.
        for (key, entries) in
            [("placed", &placed[..]), ("pending", pending), ("alreadyPending", backlog), ("lost", lost)]
        {
            json[key] = entries.iter().map(to_json).collect();
        }
        json
    };
    move |format| Answer::new(format, yes, page, json)
}

/// What `--headroom` and `--remove-nodes` have found.
fn searches(page: &mut Page, scenario: &Scenario<'_>, plan: &Plan, outcome: &Outcome) {
    if let Some((workload, headroom)) = scenario.headroom.as_ref().zip(outcome.headroom.as_ref()) {
        let (least, room) =
            (if headroom.next.is_none() { "at least " } else { "" }, count(headroom.replicas, "more replica"));
        page.verdict(true, format_args!("{} has room for {least}{room}.", workload.title()));
        headroom.next.iter().for_each(|next| reasons(page, 1, next));
    }
    if scenario.removes_nodes {
        let (removed, all) = (&plan.removed, count(scenario.index.snapshot.nodes.len(), "node"));
        let names = if removed.is_empty() { String::new() } else { format!(": {}", first_of(ROWS, removed)) };
        page.verdict(true, format_args!("{} of {all} could be drained and removed{names}.", removed.len()));
    }
}

fn changes(page: &mut Page, scenario: &Scenario<'_>, plan: &Plan, outcome: &Outcome) {
    for (model, added) in scenario.models.iter().zip(&plan.added) {
        page.line(1, format_args!("Adds {} like {}.", count(*added, "node"), text(&model["metadata"]["name"])));
    }
    let drained = &scenario.drained | &plan.removed;
    if !drained.is_empty() {
        page.line(1, format_args!("Evicts {} from {}.", count(outcome.evicted, "pod"), name_or_count(drained.iter())));
    }
    if !scenario.failed.is_empty() {
        let entries = [&outcome.placed, &outcome.pending, &outcome.lost].into_iter().flatten();
        let pods = count(entries.filter(|entry| entry.provenance.origin == Origin::Failed).count(), "pod");
        page.line(1, format_args!("Stops {pods} on {}.", name_or_count(scenario.failed.iter())));
    }
    if outcome.replaced > 0 {
        page.line(1, format_args!("Replaces {} of the applied workloads.", count(outcome.replaced, "pod")));
    }
}

fn reasons(page: &mut Page, depth: usize, entry: &Entry) {
    page.line(depth, entry.cause());
    entry.advice.iter().for_each(|advice| page.line(depth, advice));
}

fn to_json(entry: &Entry) -> Value {
    let (key, value) = entry.node.as_ref().map_or(("message", entry.message.as_ref()), |node| ("node", Some(node)));
    let provenance = &entry.provenance;
    json!({"pod": provenance.name, "workload": provenance.workload, "origin": provenance.origin, key: value})
}

fn name_or_count(nodes: impl ExactSizeIterator<Item = impl Display>) -> String {
    if nodes.len() > NAMED { count(nodes.len(), "node") } else { some_of(nodes) }
}

fn section<T>(page: &mut Page, heading: &str, rows: &[T], mut write: impl FnMut(&mut Page, &T)) {
    if !rows.is_empty() {
        page.heading(heading);
        rows.iter().take(ROWS).for_each(|row| write(page, row));
        page.more(1, rows.len(), ROWS);
    }
}

fn by_workload(entries: &[Entry]) -> Vec<&[Entry]> {
    entries.chunk_by(Entry::is_like).collect()
}

fn describe(group: &[Entry]) -> String {
    let Some(Entry { provenance, .. }) = group.first() else { return String::new() };
    let origin = match provenance.origin {
        Origin::Applied => "",
        Origin::Drained => " (drained)",
        Origin::Failed => " (its node failed)",
        Origin::Preempted => " (preempted)",
        Origin::AddedNode => " (on added nodes)",
        Origin::AlreadyPending => " (already pending)",
    };
    let is_bare = provenance.workload.strip_prefix("Pod ") == Some(&provenance.name);
    let pods = if is_bare { String::new() } else { format!(": {}", count(group.len(), "pod")) };
    format!("{}{origin}{pods}", provenance.workload)
}
