//! Object identity.

use std::cmp::Ordering;
use std::fmt;
use std::num::NonZeroU64;

use crate::Text;

const HYPHENS: [usize; 4] = [8, 13, 18, 23];
const UUID_LENGTH: usize = 36;

/// A UID. The API server's are UUIDs, kept as 16 bytes; a reference may carry any other text.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Uid(Form);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    /// Its two halves. That the first is not zero leaves room to tell the forms apart.
    Uuid(NonZeroU64, u64),
    Other(Text),
}

/// Accepts only the canonical spelling, so that a UID always prints as it was written.
fn parse_uuid(text: &[u8]) -> Option<Form> {
    if text.len() != UUID_LENGTH {
        return None;
    }
    let mut value = 0u128;
    for (position, &byte) in text.iter().enumerate() {
        match (HYPHENS.contains(&position), byte) {
            (true, b'-') => {}
            (false, b'0'..=b'9') => value = value << 4 | u128::from(byte - b'0'),
            (false, b'a'..=b'f') => value = value << 4 | u128::from(byte - b'a' + 10),
            _ => return None,
        }
    }
    Some(Form::Uuid(NonZeroU64::new((value >> 64) as u64)?, value as u64))
}

impl Uid {
    pub fn is_empty(&self) -> bool {
        matches!(&self.0, Form::Other(text) if text.is_empty())
    }
}

impl Default for Uid {
    fn default() -> Self {
        "".into()
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(parse_uuid(text.as_bytes()).unwrap_or_else(|| Form::Other(text.into())))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Other(text) => f.write_str(text),
            Form::Uuid(high, low) => {
                let bytes = (u128::from(high.get()) << 64 | u128::from(*low)).to_be_bytes();
                let mut digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                let mut text = [b'-'; UUID_LENGTH];
                for position in (0..UUID_LENGTH).filter(|position| !HYPHENS.contains(position)) {
                    text[position] = b"0123456789abcdef"[usize::from(digits.next().unwrap_or(0))];
                }
                f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
            }
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Ord for Uid {
    fn cmp(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            (Form::Uuid(a, b), Form::Uuid(c, d)) => (a, b).cmp(&(c, d)),
            (Form::Other(a), Form::Other(b)) => a.cmp(b),
            _ => self.to_string().cmp(&other.to_string()),
        }
    }
}

impl PartialOrd for Uid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl serde::Serialize for Uid {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_prints_and_sorts_as_its_text() {
        let texts = [
            "",
            "00000000-0000-0000-0000-000000000000",
            "00000000000000000000000000000000",
            "0B5F3C1E-9A77-4D02-8C41-6E2F0A9D7B13",
            "0b5f3c1e-9a77-4d02-8c41-6e2f0a9d7b13",
            "0b5f3c1e-9a77-4d02-8c41-6e2f0a9d7b1g",
            "f0000000-0000-0000-0000-00000000000a",
        ];
        let uids = texts.map(Uid::from);
        assert_eq!(uids.each_ref().map(Uid::to_string), texts);
        assert!(uids.is_sorted_by(|a, b| a < b));
        assert_eq!(size_of::<Uid>(), 16);
    }
}
