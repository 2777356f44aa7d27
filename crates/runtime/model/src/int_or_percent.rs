//! An `IntOrString` that holds a number or a percentage, as in `maxSurge` and `minAvailable`.

use prost::Message;
use serde::{Deserialize, Deserializer};

#[derive(Clone, PartialEq, Eq, Message)]
pub struct IntOrPercent {
    #[prost(bool, tag = "1")]
    is_text: bool,
    #[prost(int32, tag = "2")]
    number: i32,
    #[prost(string, tag = "3")]
    text: String,
}

impl IntOrPercent {
    pub fn is_percentage(&self) -> bool {
        self.is_text
    }

    /// The number, or the percentage of `total`. `None` for any other text, which validation refuses.
    pub fn rounded_up(&self, total: i32) -> Option<i32> {
        self.scaled(total, 99)
    }

    pub fn rounded_down(&self, total: i32) -> Option<i32> {
        self.scaled(total, 0)
    }

    fn scaled(&self, total: i32, rounding: i128) -> Option<i32> {
        if !self.is_text {
            return Some(self.number);
        }
        let percent: u64 = self.text.strip_suffix('%')?.parse().ok()?;
        Some(i32::try_from((i128::from(percent) * i128::from(total) + rounding) / 100).unwrap_or(i32::MAX))
    }
}

impl<'de> Deserialize<'de> for IntOrPercent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
        Ok(match IntOrString::deserialize(deserializer)? {
            IntOrString::Int(number) => Self { number, ..Self::default() },
            IntOrString::String(text) => Self { is_text: true, text, ..Self::default() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_either_way_and_never_overflow() {
        let of = |json: &str, total| {
            let value: IntOrPercent = serde_json::from_str(json).unwrap();
            value.rounded_down(total).zip(value.rounded_up(total))
        };
        assert_eq!([of("3", 10), of(r#""25%""#, 10), of(r#""50%""#, 10)], [(3, 3), (2, 3), (5, 5)].map(Some));
        assert_eq!([of(r#""900%""#, i32::MAX), of(r#""3""#, 10)], [Some((i32::MAX, i32::MAX)), None]);
    }
}
