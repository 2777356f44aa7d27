//! What ResourceClaims add to an extended resource that is provided by devices.
//!
//! The rules are those of `pkg/quota/v1/evaluator/core/resource_claims.go`.

use std::collections::HashMap;

use model::Text;

use super::{amount::Amount, monitor::Monitor, names::Counted, usage::Link};

/// `None` while the classes or the claims are not known.
pub(super) fn claimed(monitor: &Monitor, namespace: &Text, name: &Text, now: i64) -> Option<Amount> {
    let mut providers = Vec::new();
    for class in monitor.classes(&Counted::DeviceClasses, &Text::default())?.keys().flatten() {
        if let (Link::Devices(devices), false) = (&class.link, class.amount(name).is_zero()) {
            providers.push(devices);
        }
    }
    if providers.is_empty() {
        return Some(Amount::default());
    }
    let mut by_link = HashMap::<_, Amount>::new();
    for (claim, count) in monitor.classes(&Counted::ResourceClaims, namespace)? {
        let claim = claim.as_ref()?;
        let total = by_link.entry(&claim.link).or_default();
        *total = providers.iter().fold(*total, |total, devices| total + claim.amount(devices).times(*count));
    }
    let unpaid = by_link.into_iter().map(|(link, amount)| {
        let Link::Pod(pod) = link else { return amount };
        let usage = monitor.usage_of_pod(namespace, &pod.0, &pod.1).filter(|it| it.ends_at.is_none_or(|end| end > now));
        let paid = usage.map(|usage| usage.amount(name)).unwrap_or_default();
        Amount::count(amount.value.units().saturating_sub(paid.value.units()).max(0))
    });
    Some(unpaid.fold(Amount::default(), |total, amount| total + amount))
}
