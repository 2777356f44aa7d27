//! The pods that a selector misses by the least.

use std::collections::BTreeMap;

use model::{Operator, Pod, Requirement, Selector};

use crate::cluster::Stored;
use crate::diagnosis::Diagnosis;
use crate::pod::wording::{condition, labels};

const GROUPS: usize = 3;

/// If it `selects_none`, the nearest pods are named however far they are, and count as the cause.
pub(super) fn note(
    service: &Stored,
    selector: &Selector,
    pods: &[Stored],
    selects_none: bool,
    diagnosis: &mut Diagnosis,
) {
    if selects_none {
        let message = format!("No running pod in its namespace has {}.", labels(selector));
        diagnosis.note(service, message).setting("spec.selector").blocks_if(true);
    }
    let (mut groups, requirements) = (BTreeMap::<_, Vec<_>>::new(), selector.requirements());
    for pod in pods.iter().filter_map(Stored::pod).filter(|pod| pod.is_active()) {
        let unmet = Vec::from_iter(requirements.iter().filter(|it| !it.matches(&pod.labels)));
        if !unmet.is_empty() && (selects_none || (unmet.len() == 1 && requirements.len() > 1)) {
            let distance = (unmet.len(), unmet.iter().map(|it| distance(it, pod)).sum::<usize>());
            let words = Vec::from_iter(unmet.iter().map(|it| mismatch(it, pod))).join(", and ");
            groups.entry((distance, words)).or_default().push(pod);
        }
    }
    let fewest = groups.keys().next().map(|((unmet, _), _)| *unmet);
    for ((_, words), pods) in groups.into_iter().take(GROUPS).filter(|(((unmet, _), _), _)| Some(*unmet) == fewest) {
        diagnosis.add_pods(pods, format!("Not selected: {words}.")).blocks_if(selects_none);
    }
}

/// How much the nearest of the pod's labels would have to be edited.
fn distance(requirement: &Requirement, pod: &Pod) -> usize {
    let Operator::In(values) = &requirement.operator else { return 0 };
    let (key, wanted) = (&requirement.key, values.first().map_or("", |value| value.as_str()));
    let edits = pod.labels.iter().map(|(k, v)| strsim::osa_distance(k, key) + strsim::osa_distance(v, wanted));
    edits.fold(key.len() + wanted.len(), usize::min)
}

fn mismatch(requirement: &Requirement, pod: &Pod) -> String {
    match pod.labels.get(&requirement.key) {
        Some(value) => format!("it has {}={value}, not {}", requirement.key, condition(requirement)),
        None => format!("it lacks {}", condition(requirement)),
    }
}
