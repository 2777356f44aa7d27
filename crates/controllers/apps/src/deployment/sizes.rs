//! How many replicas each of a Deployment's ReplicaSets should have next. Counts are wide, so that no sum overflows.

use std::cmp::Reverse;

use model::RollingUpdate;

/// What a Deployment asks for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) replicas: i64,
    /// Without `is_rolling`, both are `replicas`.
    pub(super) max_replicas: i64,
    pub(super) min_available: i64,
    is_rolling: bool,
}

impl Bounds {
    pub(super) fn new(replicas: i32, rolling: Option<&RollingUpdate>) -> Self {
        let surge = rolling.and_then(|it| it.max_surge.rounded_up(replicas)).unwrap_or(0);
        let unavailable = rolling.and_then(|it| it.max_unavailable.rounded_down(replicas)).unwrap_or(0);
        let unavailable = if rolling.is_some() && (surge, unavailable) == (0, 0) { 1 } else { unavailable };
        Self {
            replicas: replicas.into(),
            max_replicas: replicas.saturating_add(surge).into(),
            min_available: replicas.saturating_sub(unavailable).max(0).into(),
            is_rolling: rolling.is_some(),
        }
    }
}

/// One ReplicaSet. Lists of them go from the oldest to the youngest.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    /// It has the Deployment's template.
    pub(super) is_new: bool,
    pub(super) replicas: i64,
    /// These two are from its status, which `is_observed` if no change of size can have overtaken it.
    pub(super) pods: i64,
    pub(super) available: i64,
    pub(super) is_observed: bool,
    /// The Deployment's [`Bounds`] when it last sized this ReplicaSet.
    pub(super) sized_for: Option<i64>,
    pub(super) sized_for_max: Option<i64>,
}

impl Size {
    pub(super) fn is_empty(&self) -> bool {
        self.replicas == 0 && self.pods == 0 && self.is_observed
    }

    /// Pods beyond its replicas are about to go.
    fn staying_available(&self) -> i64 {
        self.available.min(self.replicas)
    }

    fn is_sized_for_another(&self, bounds: Bounds) -> bool {
        self.replicas > 0 && self.sized_for.is_some_and(|replicas| replicas != bounds.replicas)
    }
}

/// The ReplicaSets to write, by their places in the list, and their replicas.
pub(super) type Resizes = Vec<(usize, i64)>;

fn active(sizes: &[Size]) -> impl Iterator<Item = (usize, &Size)> {
    sizes.iter().enumerate().filter(|(_, size)| size.replicas > 0)
}

/// Whether `replicas` has changed, which comes before any step of a rollout. `Recreate` has no proportions to keep.
pub(super) fn is_scaling(bounds: Bounds, sizes: &[Size]) -> bool {
    (bounds.is_rolling || active(sizes).count() == 1) && sizes.iter().any(|size| size.is_sized_for_another(bounds))
}

/// Follows `replicas` without advancing the rollout. `pods` is the Deployment's last count.
pub(super) fn scale(bounds: Bounds, sizes: &[Size], pods: i32) -> Resizes {
    let mut active: Vec<_> = active(sizes).collect();
    if active.len() <= 1 {
        let latest = || sizes.iter().enumerate().max_by_key(|(_, size)| size.is_new);
        let only = active.pop().or_else(latest);
        let only = only.filter(|(_, size)| size.replicas != bounds.replicas || size.is_sized_for_another(bounds));
        return Vec::from_iter(only.map(|(index, _)| (index, bounds.replicas)));
    }
    let is_full =
        |size: &Size| [Some(size.replicas), Some(size.available), size.sized_for] == [Some(bounds.replicas); 3];
    if sizes.iter().any(|size| size.is_new && is_full(size)) {
        return stop_old(sizes);
    }
    if !bounds.is_rolling {
        return Vec::new();
    }

    let total = if bounds.replicas > 0 { bounds.max_replicas } else { 0 };
    let change = total - sizes.iter().map(|size| size.replicas).sum::<i64>();
    // The largest goes first. Among equals the youngest grows first, and the oldest shrinks first.
    if change > 0 {
        active.reverse();
    }
    active.sort_by_key(|(_, size)| Reverse(size.replicas));
    let mut left = change;
    let share_of = |(index, size): (usize, &Size)| {
        let before = size.sized_for_max.filter(|max| *max > 0).unwrap_or(pods.into());
        let in_proportion = match (total, before) {
            (0, _) => 0,
            (_, ..=0) => size.replicas,
            _ => (size.replicas * total + before / 2) / before,
        };
        let share = match (left, in_proportion - size.replicas) {
            (0, _) => 0,
            (_, share) if change > 0 => share.min(left),
            (_, share) => share.max(left),
        };
        left -= share;
        (index, size.replicas + share)
    };
    let mut resizes: Resizes = active.into_iter().map(share_of).collect();
    if let Some((_, largest)) = resizes.first_mut() {
        *largest = (*largest + left).max(0);
    }
    resizes
}

pub(super) fn stop_old(sizes: &[Size]) -> Resizes {
    active(sizes).filter(|(_, size)| !size.is_new).map(|(index, _)| (index, 0)).collect()
}

/// The replicas that the new ReplicaSet may have, now that it has `replicas`.
pub(super) fn grown(bounds: Bounds, sizes: &[Size], replicas: i64) -> i64 {
    if !bounds.is_rolling {
        return bounds.replicas;
    }
    // Until the old ReplicaSets have counted their pods again, those that they were told to delete may still run.
    if sizes.iter().any(|size| !size.is_new && !size.is_observed) {
        return replicas.min(bounds.replicas);
    }
    let taken: i64 =
        sizes.iter().map(|size| if size.is_new { size.replicas } else { size.replicas.max(size.pods) }).sum();
    (replicas + (bounds.max_replicas - taken).max(0)).min(bounds.replicas)
}

/// One step of a rollout: the new ReplicaSet grows into the surge, or else the old ones shrink as availability allows.
pub(super) fn roll(bounds: Bounds, sizes: &[Size]) -> Resizes {
    let Some((index, new)) = sizes.iter().enumerate().find(|(_, size)| size.is_new) else { return Vec::new() };
    let replicas = grown(bounds, sizes, new.replicas);
    if replicas != new.replicas {
        return vec![(index, replicas)];
    }
    // Upstream has grown the new one by the time it shrinks the old again. Keeping that order keeps its outcomes.
    if sizes.iter().any(|size| !size.is_observed || size.pods > size.replicas) {
        return Vec::new();
    }

    let mut old: Vec<_> = active(sizes).filter(|(_, size)| !size.is_new).map(|(at, size)| (at, *size)).collect();
    let old_replicas: i64 = old.iter().map(|(_, size)| size.replicas).sum();
    // Old pods that are unavailable go first, since that costs nothing. Some stay, in case they recover.
    let mut spare = old_replicas + new.staying_available() - bounds.min_available;
    for (_, size) in &mut old {
        let unavailable = (size.replicas - size.staying_available()).min(spare).max(0);
        (size.replicas, spare) = (size.replicas - unavailable, spare - unavailable);
    }
    let mut spare = sizes.iter().map(Size::staying_available).sum::<i64>() - bounds.min_available;
    for (_, size) in &mut old {
        let available = size.replicas.min(spare).max(0);
        (size.replicas, spare) = (size.replicas - available, spare - available);
    }
    old.into_iter()
        .filter(|(at, size)| size.replicas != sizes[*at].replicas)
        .map(|(at, it)| (at, it.replicas))
        .collect()
}
