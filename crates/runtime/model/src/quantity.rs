//! Resource quantities, exact to a billionth and saturating at the extremes.

use std::ops::{Add, Sub};
use std::str::FromStr;

const NANO: i128 = 1_000_000_000;

/// Mantissa digits past this many only round up. It leaves room to multiply by 2^60 in 128 bits.
const BINARY_DIGITS: u32 = 20;
const DECIMAL_DIGITS: u32 = 37;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity {
    nanos: i128,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; expected a number with an optional suffix, such as 500m, 2 or 1.5Gi")]
pub struct QuantityError(String);

impl Quantity {
    pub const ZERO: Self = Self { nanos: 0 };

    pub const fn from_units(units: i64) -> Self {
        Self { nanos: units as i128 * NANO }
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self { nanos: millis as i128 * (NANO / 1000) }
    }

    pub const fn from_nanos(nanos: i128) -> Self {
        Self { nanos }
    }

    pub const fn nanos(self) -> i128 {
        self.nanos
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        self.in_steps_of(NANO)
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.in_steps_of(NANO / 1000)
    }

    fn in_steps_of(self, step: i128) -> i64 {
        let steps = self.nanos / step + (self.nanos % step).signum();
        steps.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { nanos: self.nanos.saturating_add(other.nanos) }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { nanos: self.nanos.saturating_sub(other.nanos) }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse(text).map(|nanos| Self { nanos }).ok_or_else(|| QuantityError(text.chars().take(64).collect()))
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..).find(|(name, _)| **name == suffix);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip(-3..).find(|(name, _)| **name == suffix);
    match (binary, decimal) {
        (Some((_, power)), _) => Some((10 * power, 0)),
        (_, Some((_, power))) => Some((0, 3 * power)),
        _ => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

fn parse(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (twos, tens) = scale(suffix)?;
    let mut tens = tens.saturating_add(9).saturating_sub(fraction.len() as i64);
    let full = 10i128.pow(if twos > 0 { BINARY_DIGITS } else { DECIMAL_DIGITS } - 1);
    let (mut mantissa, mut inexact) = (0i128, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0')) {
        if mantissa < full {
            mantissa = mantissa * 10 + digit;
        } else {
            tens = tens.saturating_add(1);
            inexact |= digit != 0;
        }
    }
    let mantissa = (mantissa + i128::from(inexact)) << twos;
    let power = 10i128.saturating_pow(u32::try_from(tens.unsigned_abs()).unwrap_or(u32::MAX));
    let nanos = if tens >= 0 { mantissa.saturating_mul(power) } else { mantissa / power + (mantissa % power).signum() };
    Some(if text.starts_with('-') { -nanos } else { nanos })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_notation_gives_its_value() {
        for (text, millis) in [
            ("0", 0),
            ("100m", 100),
            ("0.25", 250),
            (".5", 500),
            ("+2.", 2000),
            ("-1500u", -2),
            ("1n", 1),
            ("1e-40", 1),
            ("1e3", 1_000_000),
            ("1E3", 1_000_000),
            ("1.5Ki", 1_536_000),
            ("15.5Gi", 16_642_998_272_000),
            ("64G", 64_000_000_000_000),
            ("1.00000000000000000000000000000000000000000001", 1001),
        ] {
            assert_eq!(quantity(text).millis(), millis, "{text}");
        }
    }

    #[test]
    fn extremes_saturate() {
        for text in ["50E", "8Ei", "1e9223372036854775807", "999999999999999999999999999999999999999999999Ei"] {
            assert_eq!(quantity(text).units(), i64::MAX, "{text}");
            assert_eq!((quantity(text) + quantity(text)).millis(), i64::MAX, "{text}");
        }
        assert_eq!(quantity("0e999999").units(), 0);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "m", ".", "1.2.3", "1KB", "1 Gi", "1e", "--1", "1ki"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn random_decimals_agree_with_integer_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (whole, thousandths, power) = (random.i128(0..1_000_000), random.i128(0..1000), random.usize(0..4));
            let text = format!("{whole}.{thousandths:03}{}", ["", "Ki", "Mi", "Gi"][power]);
            assert_eq!(quantity(&text).nanos(), ((whole * 1000 + thousandths) * 1_000_000) << (10 * power), "{text}");
        }
    }
}
