//! A quantity that remembers whether it was written with a binary suffix.

use std::{collections::BTreeMap, fmt, ops::Add};

use model::Quantity;
use serde::{Deserialize, Serialize};

/// A quantity as the API spells it.
#[derive(Clone, PartialEq, prost::Message, Deserialize, Serialize)]
#[serde(transparent)]
pub(super) struct WireQuantity {
    #[prost(string, tag = "1")]
    pub(super) text: String,
}

pub(super) type ResourceList = BTreeMap<String, WireQuantity>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Amount {
    pub(super) value: Quantity,
    is_binary: bool,
}

impl WireQuantity {
    pub(super) fn parse(&self) -> Option<Amount> {
        Some(Amount { value: self.text.parse().ok()?, is_binary: self.text.ends_with('i') })
    }
}

impl Amount {
    pub(super) fn count(count: impl TryInto<i64>) -> Self {
        Self { value: Quantity::from_units(count.try_into().unwrap_or(i64::MAX)), is_binary: false }
    }

    pub(super) fn is_zero(self) -> bool {
        self.value == Quantity::ZERO
    }

    pub(super) fn max(self, other: Self) -> Self {
        if other.value > self.value { other } else { self }
    }

    pub(super) fn rounded_up(self) -> Self {
        Self { value: Quantity::from_units(self.value.units()), ..self }
    }

    pub(super) fn times(self, count: usize) -> Self {
        (0..usize::BITS - count.leading_zeros()).rev().fold(Self::default(), |product, bit| {
            product + product + if (count >> bit) & 1 == 1 { self } else { Self::default() }
        })
    }
}

/// A sum is binary if any part is. It stops where the server would cut it off, so that it reads back as it was written.
impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let value = (self.value + other.value).min(Quantity::from_units(i64::MAX));
        Self { value, is_binary: self.is_binary || other.is_binary }
    }
}

/// With the largest suffix that leaves a whole number.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, base, suffixes) = if self.is_zero() {
            (0, 1, &[""][..])
        } else if self.is_binary && self.rounded_up() == *self {
            (self.value.units().into(), 1024, &["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][..])
        } else {
            (self.value.nanos(), 1000, &["n", "u", "m", "", "k", "M", "G", "T", "P", "E"][..])
        };
        let mut step = 0;
        while step + 1 < suffixes.len() && number % base == 0 {
            (number, step) = (number / base, step + 1);
        }
        write!(f, "{number}{}", suffixes[step])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_keep_their_form() {
        let amount = |text: &str| WireQuantity { text: text.into() }.parse().unwrap();
        for (a, count, b, sum) in [
            ("512Mi", 3, "512Mi", "2Gi"),
            ("512Mi", 1, "1012Mi", "1524Mi"),
            ("500M", 5, "500M", "3G"),
            ("100m", 16, "0", "1600m"),
            ("1Ki", 1, "1k", "2024"),
            ("1Ki", 1, "1m", "1024001m"),
            ("1Gi", 0, "0", "0"),
            ("7Ei", usize::MAX, "1e40", "9223372036854775807"),
        ] {
            assert_eq!((amount(a).times(count) + amount(b)).to_string(), sum);
        }
    }
}
