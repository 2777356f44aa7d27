//! Accounts for the pods that no controller has made.

use std::collections::HashMap;

use model::{Effect, Text};
use serde_json::Value;

use super::{Entry, Outcome};
use crate::json::{condition, number, text};
use crate::output::count;
use crate::simulation::key::{DAEMON_SETS, DEPLOYMENTS, JOBS, Key, PODS, STATEFUL_SETS};
use crate::simulation::{Departure, Origin, Provenance, Simulation};

const IN_ORDER: &str = "its StatefulSet waits for an earlier pod, since podManagementPolicy is OrderedReady";

enum Fate {
    Pending(String),
    Lost(String),
}

pub(super) fn account(outcome: &mut Outcome, simulation: &Simulation<'_>, applied: &[Key]) {
    let (deleted, spared): (Vec<_>, Vec<_>) = {
        let tracker = &simulation.admission().tracker;
        (tracker.unreplaced.values().flatten().cloned().collect(), tracker.doomed.values().cloned().collect())
    };
    let mut counted = HashMap::<Text, usize>::new();
    let spared = spared.into_iter().filter(|it| it.provenance.origin == Origin::Failed).map(|it| (it, false));
    for (departure, is_deleted) in deleted.into_iter().map(|it| (it, true)).chain(spared) {
        let is_applied = departure
            .pod
            .meta
            .controller()
            .is_some_and(|it| simulation.admission().tracker.applied.contains_key(&it.uid));
        let fate = fate(simulation, &departure, is_deleted);
        let Departure { pod, provenance } = departure;
        match fate {
            // Its workload's status tells of that.
            Fate::Pending(_) if is_applied && !simulation.is_present(&pod) => {}
            Fate::Pending(why) => {
                *counted.entry(provenance.workload.clone()).or_default() += 1;
                outcome.pending.push(Entry::unmade(provenance, why));
            }
            Fate::Lost(why) => outcome.lost.push(Entry::unmade(provenance, why)),
        }
    }
    for key in applied {
        let (workload, object) = (key.title(), simulation.get(key).unwrap_or_default());
        let missing = shortfall(simulation, key, &object).saturating_sub(counted.get(&workload).copied().unwrap_or(0));
        let why = Text::from(refusal(simulation, &workload).unwrap_or_else(|| match &*key.resource {
            STATEFUL_SETS => why_stateful_set_waits(simulation, key),
            DEPLOYMENTS => "its rollout waits for the first new pods, by maxSurge and maxUnavailable".into(),
            _ => "its controller would not make it".into(),
        }));
        let position = simulation.admission().tracker.position(key);
        for place in 0..missing {
            let name = match &*key.resource {
                PODS => key.name.to_string(),
                STATEFUL_SETS => {
                    let made = number(&object["spec"]["ordinals"]["start"])
                        .saturating_add(number(&object["status"]["replicas"]));
                    format!("{}-{}", key.name, made.saturating_add(place as i64))
                }
                _ => simulation.admission().tracker.next_name(key),
            };
            let (name, workload) = (format!("{}/{name}", key.namespace), workload.clone());
            let provenance = Provenance { name, workload, origin: Origin::Applied, left: None, position };
            outcome.pending.push(Entry::unmade(provenance, why.clone()));
        }
    }
}

fn refusal(simulation: &Simulation<'_>, workload: &Text) -> Option<String> {
    simulation.admission().tracker.refusals.get(workload).map(|why| format!("the API server would refuse it: {why}"))
}

fn why_stateful_set_waits(simulation: &Simulation<'_>, set: &Key) -> String {
    let (admission, infix) = (simulation.admission(), format!("-{}-", set.name));
    let of_set =
        admission.refused_claims.iter().filter(|(it, _)| it.namespace == set.namespace && it.name.contains(&infix));
    of_set
        .min()
        .map_or(IN_ORDER.into(), |(claim, why)| format!("the API server would refuse its claim {}: {why}", claim.name))
}

/// Why a pod that had to leave has no replacement.
fn fate(simulation: &Simulation<'_>, Departure { pod, provenance }: &Departure, is_deleted: bool) -> Fate {
    let Some(owner) = pod.meta.controller() else { return Fate::Lost("no controller would replace it".into()) };
    let key = Key::of_workload(&owner.api_version, &owner.kind, &pod.meta.namespace, &owner.name);
    let object = key.as_ref().and_then(|key| simulation.get(key)).unwrap_or_default();
    let node = provenance.left.clone().unwrap_or_default();
    if let Some(failure) = condition(&object, "FailureTarget", "True").or(condition(&object, "Failed", "True")) {
        Fate::Lost(format!("its Job would fail: {}", text(&failure["message"])))
    } else if !is_deleted {
        let is_tainted =
            simulation.node(&node).is_some_and(|it| it.taints.iter().any(|it| it.effect == Effect::NoExecute));
        Fate::Pending(match is_tainted {
            true => format!("it tolerates the taint node.kubernetes.io/unreachable, and stays on {node}"),
            false => {
                format!("it stays on {node}: no pod is evicted while most of a small zone, or every node, is down")
            }
        })
    } else if let Some(why) = refusal(simulation, &provenance.workload) {
        Fate::Pending(why)
    } else if simulation.is_present(pod) && !matches!(&*owner.kind, "ReplicaSet" | "ReplicationController") {
        Fate::Pending(match simulation.is_dead(&node) {
            true => {
                format!("it stays Terminating until {node} is deleted or tainted node.kubernetes.io/out-of-service")
            }
            false => "it stays Terminating until its finalizers are removed".into(),
        })
    } else if let Some(key) =
        key.filter(|key| key.resource == STATEFUL_SETS && (!object.is_null() || simulation.index.get(key).is_some()))
    {
        Fate::Pending(why_stateful_set_waits(simulation, &key))
    } else {
        Fate::Lost(format!("its {} would not replace it", owner.kind))
    }
}

/// How many pods an applied workload wants and has not made. Warns of whatever else keeps it from its template.
fn shortfall(simulation: &Simulation<'_>, key: &Key, object: &Value) -> usize {
    let spec = |field: &str| number(&object["spec"][field]);
    let status = |field: &str| number(&object["status"][field]).max(0);
    let warn = |what: &str| simulation.warn(format!("{} {what}", key.title()));
    let (wanted, made, outdated) = match &*key.resource {
        PODS => return usize::from(simulation.admission().tracker.refusals.contains_key(&key.title())),
        JOBS if object["spec"]["suspend"] == true => {
            warn("is suspended, so its pods are not counted");
            return 0;
        }
        JOBS if object["spec"]["managedBy"].as_str().is_some_and(|it| it != "kubernetes.io/job-controller") => {
            warn("is managed by another controller, so its pods are not counted");
            return 0;
        }
        JOBS if ["Complete", "Failed", "FailureTarget"].iter().any(|it| condition(object, it, "True").is_some()) => {
            if !object["metadata"]["annotations"]["helm.sh/hook"].is_string() {
                warn("has finished, and makes no more pods");
            }
            return 0;
        }
        JOBS => {
            let left = object["spec"]["completions"].as_i64().map(|all| all.saturating_sub(status("succeeded")));
            (spec("parallelism").min(left.unwrap_or(i64::MAX)), status("active"), 0)
        }
        DEPLOYMENTS if object["spec"]["paused"] == true => {
            warn("is paused, so it does not roll out");
            return 0;
        }
        DEPLOYMENTS => (spec("replicas"), status("updatedReplicas"), status("replicas") - status("updatedReplicas")),
        DAEMON_SETS => {
            let made = status("currentNumberScheduled");
            (status("desiredNumberScheduled"), made, made - status("updatedNumberScheduled"))
        }
        STATEFUL_SETS => (spec("replicas"), status("replicas"), status("replicas") - status("updatedReplicas")),
        _ => (spec("replicas"), status("replicas"), 0),
    };
    let knows_revisions = object["spec"]["updateStrategy"]["type"] != "OnDelete"
        || !simulation.index.snapshot.unread.lacks("controllerrevisions");
    if wanted == 0 && key.resource == DAEMON_SETS {
        warn("would run nowhere: no node suits its nodeSelector, affinity and tolerations");
    } else if wanted == 0 {
        warn("asks for no pods");
    } else if outdated > 0 && knows_revisions {
        warn(&format!("would not finish its rollout, and keeps {}", count(outdated as usize, "old pod")));
    }
    usize::try_from(wanted.saturating_sub(made)).unwrap_or(0).min(crate::simulation::MAX_PODS)
}
