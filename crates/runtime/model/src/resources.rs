//! Amounts of resources, rounded as the scheduler counts them.

use crate::shared::look_up;
use crate::{Quantity, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// Millicores.
    pub cpu: i64,
    pub memory: i64,
    /// Everything else in whole units, sorted by name. Zero amounts are left out.
    pub other: Vec<(Text, i64)>,
}

impl Resources {
    /// Rounds up. The API refuses negative amounts, and they count as zero here.
    pub fn new<'a>(amounts: impl IntoIterator<Item = (&'a str, Quantity)>) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts.into_iter().filter(|(_, amount)| *amount > Quantity::ZERO) {
            match name {
                "cpu" => resources.cpu = amount.millis(),
                "memory" => resources.memory = amount.units(),
                _ => resources.other.push((name.into(), amount.units())),
            }
        }
        resources.other.sort();
        resources
    }

    pub fn get(&self, name: &str) -> i64 {
        self.iter().find_map(|(candidate, amount)| (candidate == name).then_some(amount)).unwrap_or(0)
    }

    /// The amount of a resource other than CPU and memory.
    #[inline]
    pub fn get_other(&self, name: &Text) -> i64 {
        look_up(&self.other, name).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let other = self.other.iter().map(|(name, amount)| (name.as_str(), *amount));
        [("cpu", self.cpu), ("memory", self.memory)].into_iter().chain(other)
    }
}
