//! Which pods go first, in the order of `ActivePodsWithRanks` in `pkg/controller/controller_utils.go`.

use std::{
    cmp::{Ordering, Reverse},
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;
use metrics::Histogram;
use model::{Pod, Text};

static AGE_RATIO: LazyLock<Histogram> = LazyLock::new(|| {
    let name = "replicaset_controller_sorting_deletion_age_ratio";
    let help = "The age of each ready pod that was chosen for deletion, over that of the youngest ready pod";
    metrics::histogram(name, help, metrics::exponential_buckets(0.25, 2.0, 6))
});

pub fn register_metrics() {
    LazyLock::force(&AGE_RATIO);
}

/// `related` are the pods that count towards crowding a node.
pub(super) fn choose(pods: &[Arc<Pod>], related: &[Arc<Pod>], count: usize, now: Timestamp) -> Vec<Arc<Pod>> {
    let mut crowding = HashMap::<Option<&Text>, usize>::new();
    related.iter().for_each(|pod| *crowding.entry(pod.node_name.as_ref()).or_default() += 1);
    let worth = |pod: &Pod| {
        let (life, crowding) = (pod.lifecycle(), crowding.get(&pod.node_name.as_ref()).copied());
        (pod.node_name.is_some(), life.phase, life.ready_since.is_some(), life.deletion_cost, Reverse(crowding))
    };
    let mut chosen = pods.to_vec();
    chosen.sort_by(|a, b| a.meta.uid.cmp(&b.meta.uid));
    chosen.sort_by_cached_key(|pod| worth(pod));
    let mut placed = 0;
    for equals in chosen.chunk_by_mut(|a, b| worth(a) == worth(b)) {
        // The rules of age are no total order, which a library sort may panic on.
        if placed + equals.len() > count {
            for next in 0..count.saturating_sub(placed) {
                let first = (next..equals.len()).min_by(|a, b| by_age(&equals[*a], &equals[*b], now));
                equals.swap(next, first.unwrap_or(next));
            }
        }
        placed += equals.len();
    }
    chosen.truncate(count);
    if count < pods.len() {
        observe_ages(pods, &chosen, now);
    }
    chosen
}

/// The younger goes first, by powers of two. Within one power the UID decides, which spreads the loss over the nodes.
fn by_age(a: &Pod, b: &Pod, now: Timestamp) -> Ordering {
    let power = |second: i64| {
        let age = u128::try_from(now.as_nanosecond() - i128::from(second) * 1_000_000_000).unwrap_or_default();
        (second != 0).then(|| age.checked_ilog2())
    };
    let by_time = |x: i64, y: i64| match x == y {
        true => Ordering::Equal,
        false => power(x).cmp(&power(y)).then(a.meta.uid.cmp(&b.meta.uid)),
    };
    let (a, b) = (a.lifecycle(), b.lifecycle());
    by_time(a.ready_since.unwrap_or_default(), b.ready_since.unwrap_or_default())
        .then(b.restarts.cmp(&a.restarts))
        .then(by_time(a.created, b.created))
}

fn observe_ages(pods: &[Arc<Pod>], chosen: &[Arc<Pod>], now: Timestamp) {
    let age_if_ready = |pod: &Arc<Pod>| {
        pod.lifecycle().ready_since.map(|_| now.as_second().saturating_sub(pod.lifecycle().created).max(1))
    };
    if let Some(youngest) = pods.iter().filter_map(age_if_ready).min() {
        chosen.iter().filter_map(age_if_ready).for_each(|age| AGE_RATIO.observe((age / youngest) as f64));
    }
}
