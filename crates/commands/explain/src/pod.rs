//! `explain pod`.

mod state;
pub(crate) mod status;
pub(crate) mod wording;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use model::Pod;
use placement::{Explanation, Finding, NodeReport};
use serde_json::{Map, Value, json};

use self::state::State;
use self::status::Symptom;
use crate::cluster::unread::BUDGETS;
use crate::cluster::{Purpose, Snapshot, resolve_built_in};
use crate::diagnosis::Question;
use crate::output::{Answer, NAMED, Page, Warnings, count, first_of};
use crate::scheduling;

const NEAREST: usize = 3;
const GROUPS: usize = 8;
const SCORED: usize = 3;
const VICTIMS: usize = 10;
/// Three such node names fit a line. Cloud providers' names do not.
const SHORT_NAME: usize = 13;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The pod
    name: String,
}

impl Args {
    pub(crate) fn name(&self) -> Result<&str> {
        match self.name.split_once('/') {
            None => Ok(&self.name),
            Some((kind, name)) if resolve_built_in(kind).is_ok_and(|it| it.kind == "Pod") => Ok(name),
            Some(_) => bail!("expected a pod's name or pod/NAME, not {:?}; -n gives the namespace", self.name),
        }
    }
}

pub(crate) async fn explain(question: &Question<'_>, warnings: &mut Warnings) -> Result<Answer> {
    let Question { source, scheduler, name, format } = *question;
    let mut config = scheduler.load(warnings)?;
    let snapshot = Snapshot::read(source, Purpose::Pod(name), warnings).await?;
    let pod = source.find("pod", name, &snapshot.pods, |pod| &pod.meta)?.clone();
    if pod.finished || (pod.meta.deleting && pod.node_name.is_none()) {
        let state = if pod.finished { "has finished" } else { "is being deleted" };
        warnings.add(format!("the pod {state}, so this is the answer for a new one like it"));
    }
    scheduling::adopt_other_schedulers(&mut config, &snapshot, warnings);
    snapshot.check_to_place(&pod, &config, warnings)?;
    let mut explanation = scheduling::filled_engine(&config, &snapshot).explain(&pod, &scheduling::clock);
    let state = State::new(&pod, &snapshot);
    if state.is_static {
        explanation.nodes.retain(|report| Some(&report.node.name) == pod.node_name.as_ref());
        (explanation.summary, explanation.preemption) = (None, None);
    }
    if matches!(explanation.preemption, Some(Ok(_))) && pod.node_name.is_none() {
        snapshot.unread.require(&[BUDGETS], "which pods would be preempted")?;
        snapshot.unread.warn(&[BUDGETS], "no budget protects a victim", warnings);
    }
    rank(&mut explanation);
    let yes = explanation.fits() || pod.node_name.is_some();
    Ok(Answer::new(format, yes, page(&pod, &state, &explanation, yes), || to_json(&pod, &state, &explanation)))
}

/// Puts the best nodes first, and then the nearest misses.
fn rank(explanation: &mut Explanation) {
    explanation.nodes.sort_by_cached_key(|report| {
        (report.findings.iter().map(wording::effort).sum::<i64>(), Reverse(report.score()), report.node.name.clone())
    });
}

/// The least that would let the pod onto some node, as words that follow "To fit".
pub(crate) fn smallest_change(explanation: &mut Explanation) -> Option<String> {
    rank(explanation);
    explanation.nodes.first().and_then(change_for)
}

fn change_for(report: &NodeReport) -> Option<String> {
    let remedies: Option<Vec<_>> = report.findings.iter().map(wording::remedy).collect();
    let mut remedies = remedies.filter(|remedies| !remedies.is_empty())?;
    let mut seen = HashSet::new();
    remedies.retain(|remedy| seen.insert(remedy.clone()));
    Some(format!("on {}: {}.", report.node.name, remedies.join("; and ")))
}

fn page(pod: &Pod, state: &State, explanation: &Explanation, yes: bool) -> Page {
    let (mut page, name, all) = (Page::default(), &pod.meta, count(explanation.nodes.len(), "node"));
    let (passed, refused) = explanation.nodes.split_at(explanation.nodes.partition_point(|n| n.findings.is_empty()));
    let fitting = passed.len();
    let verdict = match (&pod.node_name, passed.first()) {
        (Some(node), _) if state.is_static => format!("Pod {name} is a static pod of {node}, and cannot move."),
        (Some(node), _) => format!("Pod {name} is bound to {node}. Today it would fit {fitting} of {all}."),
        (None, Some(best)) if yes => format!("Pod {name} fits {fitting} of {all}. The best is {}.", best.node.name),
        (None, Some(_)) => format!("Pod {name} is held back. Otherwise it would fit {fitting} of {all}."),
        (None, None) => format!("Pod {name} fits 0 of {all}."),
    };
    page.verdict(yes, verdict);
    if state.is_static {
        page.line(0, "The kubelet runs it from a file, and no scheduler places it.");
        state.write(&mut page);
        return page;
    }
    if let Some(node) = pod.nominated_node() {
        page.line(0, format_args!("It is nominated to {node}, which is tried first."));
    }
    explanation.refusals.iter().for_each(|refusal| page.line(1, &refusal.message));
    state.write(&mut page);
    if let Some(own) = refused.iter().find(|report| Some(&report.node.name) == pod.node_name.as_ref()) {
        page.heading("Its own node would refuse it now");
        reasons(&mut page, own);
    }
    if passed.is_empty() && !refused.is_empty() && pod.node_name.is_none() {
        if let Some(change) = refused.first().and_then(change_for) {
            page.heading("Smallest change");
            page.line(1, format_args!("To fit {change}"));
        }
        page.heading("Nearest misses");
        let (nearest, others) = refused.split_at(NEAREST.min(refused.len()));
        nearest.iter().for_each(|report| reasons(&mut page, report));
        groups(&mut page, "Other nodes, by cause", others);
    } else {
        scores(&mut page, pod, passed);
        groups(&mut page, "Refused, by cause", refused);
    }
    match explanation.preemption.as_ref().filter(|_| pod.node_name.is_none()) {
        Some(Ok(candidate)) => {
            page.heading(format_args!("Preemption would make room on {} by evicting", candidate.node));
            for victim in candidate.victims.iter().take(VICTIMS) {
                page.line(1, format_args!("{} (priority {})", victim.meta, victim.priority));
            }
            page.more(1, candidate.victims.len(), VICTIMS);
            if candidate.budget_violations > 0 {
                page.line(
                    1,
                    format_args!("{} against a disruption budget", count(candidate.budget_violations, "eviction")),
                );
            }
        }
        Some(Err(why)) if why.starts_with("not eligible") => page.heading(format_args!("No preemption: {why}")),
        Some(Err(_)) => {
            page.heading(format_args!("No preemption: evicting pods below priority {} would not help.", pod.priority))
        }
        None => {}
    }
    page
}

fn reasons(page: &mut Page, report: &NodeReport) {
    page.line(1, &report.node.name);
    report.findings.iter().for_each(|finding| page.line(2, wording::particulars(finding)));
}

/// The pod's own node, if it has one, and the best others.
fn scores(page: &mut Page, pod: &Pod, passed: &[NodeReport]) {
    let is_own = |report: &&NodeReport| Some(&report.node.name) == pod.node_name.as_ref();
    let others = passed.iter().filter(|report| !is_own(report));
    let shown: Vec<_> = passed.iter().find(is_own).into_iter().chain(others).take(SCORED).collect();
    let Some(first) = shown.first() else { return };
    page.heading("Scores");
    let numbered = shown.iter().any(|report| report.node.name.len() > SHORT_NAME);
    let mut heads = vec![String::new()];
    for (number, report) in (1..).zip(&shown) {
        heads.push(if numbered { format!("#{number}") } else { report.node.name.to_string() });
        if numbered {
            page.line(1, format_args!("#{number} {}", report.node.name));
        }
    }
    let row = |name: String, cell: &dyn Fn(&NodeReport) -> i64| {
        std::iter::once(name).chain(shown.iter().map(|report| cell(report).to_string())).collect()
    };
    let mut rows = vec![heads];
    rows.extend(first.scores.iter().enumerate().map(|(at, (plugin, _))| row(plugin.to_string(), &|n| n.scores[at].1)));
    rows.push(row("Total".into(), &|report| report.score().unwrap_or(0)));
    page.table(&rows);
    page.more(1, passed.len(), shown.len());
}

/// Nodes with the same causes: the largest groups first, and among equals the nearest.
fn groups(page: &mut Page, heading: &str, refused: &[NodeReport]) {
    if refused.is_empty() {
        return;
    }
    let (mut groups, mut positions) = (Vec::<(Vec<String>, Vec<&NodeReport>)>::new(), HashMap::new());
    for report in refused {
        let causes: Vec<_> = report.findings.iter().map(wording::in_general).collect();
        let position = *positions.entry(causes.clone()).or_insert_with(|| {
            groups.push((causes, Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(report);
    }
    groups.sort_by_key(|(_, members)| Reverse(members.len()));
    page.heading(heading);
    for (causes, members) in groups.iter().take(GROUPS) {
        if let [only] = members[..] {
            reasons(page, only);
        } else {
            let named = if members[0].node.name.len() > SHORT_NAME { 1 } else { NAMED };
            let names = first_of(named, members.iter().map(|report| &report.node.name));
            page.line(1, format_args!("{}: {names}", count(members.len(), "node")));
            causes.iter().for_each(|cause| page.line(2, cause));
        }
    }
    page.more(1, refused.len(), groups.iter().take(GROUPS).map(|(_, members)| members.len()).sum());
}

fn to_json(pod: &Pod, state: &State, explanation: &Explanation) -> Value {
    let reason = |finding: &Finding| {
        let plugin = finding.plugin.map(|plugin| plugin.to_string()).unwrap_or_default();
        json!({"plugin": plugin, "message": finding.message, "detail": wording::particulars(finding)})
    };
    let node = |report: &NodeReport| {
        let reasons: Vec<_> = explanation.refusals.iter().chain(&report.findings).map(reason).collect();
        let scores: Map<_, _> =
            report.scores.iter().map(|(plugin, score)| (plugin.to_string(), (*score).into())).collect();
        json!({"name": report.node.name, "reasons": reasons, "score": report.score(), "scores": scores})
    };
    let preemption = explanation.preemption.as_ref().and_then(|outcome| outcome.as_ref().ok()).map(|candidate| {
        let victims: Vec<_> = candidate.victims.iter().map(|victim| victim.meta.to_string()).collect();
        json!({"node": candidate.node, "victims": victims, "budgetViolations": candidate.budget_violations})
    });
    let symptom = |it: &Symptom| json!({"reason": it.reason, "container": it.container, "message": it.message});
    json!({
        "pod": pod.meta.to_string(),
        "boundTo": pod.node_name,
        "static": state.is_static,
        "phase": state.phase,
        "status": state.symptoms.iter().map(symptom).collect::<Vec<_>>(),
        "fits": explanation.fits(),
        "message": explanation.summary,
        "reasons": explanation.refusals.iter().map(reason).collect::<Vec<_>>(),
        "smallestChange": explanation.nodes.first().and_then(change_for).map(|change| format!("To fit {change}")),
        "preemption": preemption,
        "nodes": explanation.nodes.iter().map(node).collect::<Vec<_>>(),
    })
}
