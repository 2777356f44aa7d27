//! Works out a quota's status from what its namespace holds.

use super::{
    amount::{Amount, ResourceList, WireQuantity},
    extended,
    monitor::Monitor,
    names::{Measure, meaning},
    record::{ResourceQuota, Status},
    usage::Classes,
};

#[derive(Default)]
pub(super) struct Recount {
    /// `None` if it is right as it is.
    pub(super) status: Option<Status>,
    /// Some figure was left above what exists.
    pub(super) has_excess: bool,
    /// When the next terminating pod stops counting.
    pub(super) next_end: Option<i64>,
}

impl Recount {
    /// A resource whose objects are not known keeps its old figures.
    pub(super) fn of(quota: &ResourceQuota, monitor: &Monitor, may_lower: bool, now: i64) -> Self {
        let (mut recount, mut used) = (Self::default(), ResourceList::new());
        for name in quota.hard.keys() {
            let old = quota.status.used.get(name);
            let counted = meaning(name).and_then(|(of, measure)| {
                let namespace = &quota.meta.namespace;
                let total = recount.add_up(quota, monitor.classes(&of, namespace)?, &measure, now)?;
                if !quota.counts_devices_as(name, monitor.features) {
                    return Some(total);
                }
                Some(total + extended::claimed(monitor, namespace, &name.into(), now)?)
            });
            let figure = match (old.and_then(WireQuantity::parse), counted) {
                (Some(held), Some(counted)) if held.value == counted.value => old.cloned(),
                (Some(held), Some(counted)) if held.value > counted.value && !may_lower => {
                    recount.has_excess = true;
                    old.cloned()
                }
                (_, Some(counted)) => Some(WireQuantity { text: counted.to_string() }),
                (_, None) => old.cloned(),
            };
            used.extend(figure.map(|figure| (name.clone(), figure)));
        }
        if used != quota.status.used || !have_equal_values(&quota.hard, &quota.status.hard) {
            recount.status = Some(Status { hard: quota.hard.clone(), used });
        }
        recount
    }

    /// `None` if some object could not be read.
    fn add_up(&mut self, quota: &ResourceQuota, classes: &Classes, measure: &Measure, now: i64) -> Option<Amount> {
        let mut total = Amount::default();
        for (usage, count) in classes {
            let usage = usage.as_ref()?;
            let each = match measure {
                _ if !quota.scopes.iter().all(|scope| usage.is_in(scope)) => continue,
                Measure::Objects => Amount::count(1),
                Measure::Amount(_) if usage.ends_at.is_some_and(|end| end <= now) => continue,
                Measure::Amount(name) => {
                    self.next_end = self.next_end.into_iter().chain(usage.ends_at).min();
                    usage.amount(name)
                }
            };
            total = total + each.times(*count);
        }
        Some(total)
    }
}

fn have_equal_values(a: &ResourceList, b: &ResourceList) -> bool {
    let value = |quantity: &WireQuantity| quantity.parse().map(|amount| amount.value);
    a.keys().eq(b.keys()) && a.values().map(value).eq(b.values().map(value))
}
