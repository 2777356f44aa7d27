//! A finding in words: for one node, for a group of nodes, and as something to do about it.

use model::{Operator, Requirement, Selector, Taint, Text};
use placement::{Cause, Finding};

use crate::output::{amount, count};
use crate::scheduling::HOSTNAME;

/// The taint that comes with a cordon.
const CORDON: &str = "node.kubernetes.io/unschedulable";

/// How far a finding is from being met, in thousandths. A shortage counts by the share that is missing, so it comes
/// before a rule that someone wrote on purpose, unless the node is sick or could never have enough.
pub(super) fn effort(finding: &Finding) -> i64 {
    match &finding.cause {
        &Cause::Shortage { needed, free, allocatable, .. } => {
            let missing = 1 + (998.0 * (1.0 - free.max(0) as f64 / needed as f64)) as i64;
            if needed > allocatable { 4 * missing } else { missing }
        }
        Cause::Taint(taint) if taint.key == CORDON => 1,
        Cause::Taint(taint) if is_condition(taint) => 2000,
        Cause::Stated => 4000,
        _ => 1000,
    }
}

/// Kubernetes sets these for a node's ill health, so tolerating one is no cure.
fn is_condition(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
}

pub(super) fn particulars(finding: &Finding) -> String {
    match &finding.cause {
        Cause::Label { requirement, found: Some(found) } => {
            format!("needs {}, has {:?}", condition(requirement), found.as_str())
        }
        Cause::Label { requirement, found: None } => format!("needs {}, has no such label", condition(requirement)),
        Cause::Port { holder, .. } => format!("{} by {}", in_general(finding), holder.meta),
        Cause::Shortage { resource, allocatable, .. } if resource == "pods" => {
            format!("no room for another pod: the limit is {allocatable}")
        }
        Cause::Shortage { resource, needed, allocatable: 0, .. } => {
            format!("needs {}, has none", of(resource, *needed, f64::ceil))
        }
        Cause::Shortage { resource, needed, free, allocatable, largest } => {
            let (free, total) =
                (amount(resource, (*free).max(0), f64::floor), amount(resource, *allocatable, f64::floor));
            let user = largest.iter().map(|pod| {
                format!("; {} takes {}", pod.meta, amount(resource, pod.requests.real.get(resource), f64::round))
            });
            format!("needs {}, {free} free of {total}{}", of(resource, *needed, f64::ceil), user.collect::<String>())
        }
        Cause::Skew { constraint, domain, pods, limit } => format!(
            "{}={domain} has {} with {}; maxSkew {} allows {limit} before this one",
            constraint.topology_key,
            count(*pods as usize, "pod"),
            labels(&constraint.selector),
            constraint.max_skew
        ),
        Cause::NoCompanion { term, domain: Some(domain) } => {
            format!("needs a pod with {} {}", labels(&term.selector), place(&term.topology_key, domain))
        }
        Cause::Rival { key, domain, pod, theirs } => {
            let rival = pod.as_ref().map_or("a pod".to_owned(), |pod| pod.meta.to_string());
            if *theirs {
                format!("the anti-affinity of {rival} {} avoids it", place(key, domain))
            } else {
                format!("its anti-affinity avoids {rival} {}", place(key, domain))
            }
        }
        _ => in_general(finding),
    }
}

/// Leaves out what differs from node to node.
pub(super) fn in_general(finding: &Finding) -> String {
    match &finding.cause {
        Cause::Cordoned => "cordoned".into(),
        Cause::Taint(taint) => format!("taint {} is not tolerated", spelt(taint)),
        Cause::Label { requirement, .. } => format!("needs {}", condition(requirement)),
        Cause::Port { port, .. } => format!("host port {}/{} is taken", port.port, port.protocol),
        Cause::Shortage { resource, .. } if resource == "pods" => "no room for another pod".into(),
        Cause::Shortage { resource, needed, .. } => format!("less than {} free", of(resource, *needed, f64::ceil)),
        Cause::NoTopology(key) => format!("no label {key} to spread by"),
        Cause::Skew { constraint, .. } => {
            format!("would exceed maxSkew {} over {}", constraint.max_skew, constraint.topology_key)
        }
        Cause::NoCompanion { term, domain: None } => format!("no label {} for its pod affinity", term.topology_key),
        Cause::NoCompanion { term, .. } => {
            format!("no pod with {} {}", labels(&term.selector), nearby(&term.topology_key))
        }
        Cause::Rival { key, theirs: false, .. } => format!("its anti-affinity avoids a pod {}", nearby(key)),
        Cause::Rival { key, theirs: true, .. } => format!("the anti-affinity of a pod {} avoids it", nearby(key)),
        Cause::NoFeature(feature) => format!("its kubelet does not declare the feature {feature}"),
        Cause::Stated => finding.message.to_string(),
    }
}

pub(super) fn remedy(finding: &Finding) -> Option<String> {
    Some(match &finding.cause {
        Cause::Cordoned => "uncordon the node".into(),
        Cause::Taint(taint) if taint.key == CORDON => "uncordon the node".into(),
        Cause::Taint(taint) if is_condition(taint) => format!("repair the node, which is tainted {}", taint.key),
        Cause::Taint(taint) => format!("tolerate {}", spelt(taint)),
        Cause::Label { requirement, .. } => format!("drop the requirement {}", condition(requirement)),
        Cause::Port { port, holder } => format!("move {} off host port {}", holder.meta, port.port),
        Cause::Shortage { resource, free, .. } if resource == "pods" => {
            format!("move {} off the node", count(1i64.saturating_sub(*free) as usize, "pod"))
        }
        Cause::Shortage { resource, needed, free, allocatable, .. } => {
            let (less, missing) =
                (of(resource, *free, f64::floor), of(resource, needed.saturating_sub(*free), f64::ceil));
            match (*free > 0, needed <= allocatable) {
                (true, true) => format!("request at most {less}, or free {missing} there"),
                (true, false) => format!("request at most {less}"),
                (false, true) => format!("free {missing} there"),
                (false, false) => format!("give the node {missing}"),
            }
        }
        Cause::NoTopology(key) => format!("label the node with {key}"),
        Cause::Skew { constraint, pods, limit, .. } => {
            format!(
                "raise maxSkew over {} to {}",
                constraint.topology_key,
                i64::from(constraint.max_skew) + pods - limit
            )
        }
        Cause::NoCompanion { term, .. } => {
            format!("run a pod with {} {}", labels(&term.selector), nearby(&term.topology_key))
        }
        Cause::Rival { key, domain, pod, .. } => {
            format!("remove pods like {} {}", pod.as_ref()?.meta, place(key, domain))
        }
        Cause::NoFeature(feature) => format!("run a kubelet with {feature} there"),
        Cause::Stated => return None,
    })
}

fn place(key: &str, domain: &str) -> String {
    if key == HOSTNAME { nearby(key) } else { format!("in {key}={domain}") }
}

fn nearby(key: &str) -> String {
    if key == HOSTNAME { "on the node".into() } else { format!("in the same {key}") }
}

fn of(resource: &str, quantity: i64, round: fn(f64) -> f64) -> String {
    format!("{} {}", amount(resource, quantity, round), if resource == "cpu" { "CPU" } else { resource })
}

fn spelt(Taint { key, value, effect }: &Taint) -> String {
    format!("{key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })
}

pub(crate) fn condition(Requirement { key, operator }: &Requirement) -> String {
    let listed = |values: &[Text]| values.iter().map(Text::as_str).collect::<Vec<_>>().join(",");
    match operator {
        Operator::In(values) if values.len() == 1 => format!("{key}={}", listed(values)),
        Operator::In(values) => format!("{key} in ({})", listed(values)),
        Operator::NotIn(values) => format!("{key} notin ({})", listed(values)),
        Operator::Exists => key.to_string(),
        Operator::DoesNotExist => format!("!{key}"),
        Operator::Gt(bound) => format!("{key}>{bound}"),
        Operator::Lt(bound) => format!("{key}<{bound}"),
    }
}

pub(crate) fn labels(selector: &Selector) -> String {
    match selector {
        Selector::Nothing => "a missing labelSelector".into(),
        Selector::All(requirements) if requirements.is_empty() => "any labels".into(),
        Selector::All(requirements) => requirements.iter().map(condition).collect::<Vec<_>>().join(","),
    }
}
