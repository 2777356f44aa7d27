//! A device's capacities, and how much of them a share consumes. It mirrors upstream's `consumable_capacity.go`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as WireQuantity;
use model::{Quantity, QuantityError, Text};
use serde::Deserialize;

/// Sorted by name.
pub(crate) type Amounts = Vec<(Text, Quantity)>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Capacity {
    /// As its slice spells it.
    pub name: Text,
    pub value: Quantity,
    pub(super) policy: RequestPolicy,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RequestPolicy {
    default: Option<WireAmount>,
    valid_values: Option<Vec<WireAmount>>,
    valid_range: Option<ValidRange>,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
struct ValidRange {
    min: WireAmount,
    max: Option<WireAmount>,
    step: Option<WireAmount>,
}

/// A negative amount counts as zero, or consuming it would make room for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "WireQuantity")]
pub(super) struct WireAmount(pub Quantity);

pub(super) type WireAmounts = Option<BTreeMap<Text, WireAmount>>;

impl TryFrom<WireQuantity> for WireAmount {
    type Error = QuantityError;

    fn try_from(wire: WireQuantity) -> Result<Self, QuantityError> {
        Ok(Self(Quantity::ZERO.max(wire.0.parse()?)))
    }
}

pub(super) fn amounts(wire: WireAmounts) -> Amounts {
    wire.into_iter().flatten().map(|(name, amount)| (name, amount.0)).collect()
}

impl Capacity {
    /// A name without a domain is in the driver's.
    pub(crate) fn is_named(&self, name: &str, driver: &str) -> bool {
        let [own, other] = [self.name.as_str(), name].map(|name| name.split_once('/').unwrap_or((driver, name)));
        own == other
    }

    /// What a share consumes, or `None` if the policy allows nothing that large.
    pub(super) fn consumed_by(&self, requested: Option<Quantity>) -> Option<Quantity> {
        let default = self.policy.default.map(|default| default.0);
        let Some(requested) = requested else { return Some(default.unwrap_or(self.value)) };
        let rounded = match (&self.policy.valid_range, self.policy.valid_values.as_deref()) {
            (Some(range), _) => range.round_up(requested),
            (None, None | Some([])) => Some(requested),
            (None, Some(values)) => values.iter().map(|value| value.0).find(|value| *value >= requested),
        };
        rounded.or(default.filter(|default| *default == requested))
    }
}

impl ValidRange {
    fn round_up(&self, requested: Quantity) -> Option<Quantity> {
        let mut rounded = requested.max(self.min.0);
        if let Some(WireAmount(step)) = self.step
            && let Some(excess @ 1..) = (rounded - self.min.0).nanos().checked_rem(step.nanos())
        {
            rounded = rounded + (step - Quantity::from_nanos(excess));
        }
        self.max.is_none_or(|max| rounded <= max.0).then_some(rounded)
    }
}

/// The amount in the largest unit that divides it.
pub(crate) fn spell(amount: Quantity) -> String {
    let decimal = (0..).zip(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let binary = (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let units = (decimal.map(|(power, suffix)| (1000i128.pow(power), suffix)))
        .chain(binary.map(|(power, suffix)| (Quantity::from_units(1 << (10 * power)).nanos(), suffix)));
    let nanos = amount.nanos();
    let largest = units.filter(|(unit, _)| *unit <= nanos && nanos % unit == 0).max();
    largest.map_or_else(|| "0".into(), |(unit, suffix)| format!("{}{suffix}", nanos / unit))
}
