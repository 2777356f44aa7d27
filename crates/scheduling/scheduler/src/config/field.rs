//! Checks on single values, each naming the field at fault and what was expected there.

use std::collections::HashSet;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use serde::de::DeserializeOwned;

/// Declares sections of the file. Unknown fields are refused, and an absent one takes the default after its `=`.
macro_rules! section {
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty $(= $default:expr)?,)*
        }
    )*) => {$(
        #[derive(Clone, PartialEq, serde::Deserialize, serde::Serialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping")]
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: section!(@default $($default)?),)* }
            }
        }
    )*};
}
pub(super) use section;

/// For `skip_serializing_if`.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A place in the file, such as `profiles[0].schedulerName`.
pub(super) struct Field(String);

impl Field {
    pub(super) fn root() -> Self {
        Self(String::new())
    }

    pub(super) fn child(&self, name: impl Display) -> Self {
        Self(if self.0.is_empty() { name.to_string() } else { format!("{}.{name}", self.0) })
    }

    /// Pairs each item of the list here with its own place.
    pub(super) fn items<L: IntoIterator>(&self, list: L) -> impl Iterator<Item = (Self, L::Item)> + use<L> {
        let path = self.0.clone();
        list.into_iter().enumerate().map(move |(index, item)| (Self(format!("{path}[{index}]")), item))
    }

    pub(super) fn error(&self, problem: impl Display) -> Error {
        anyhow!("{}: {problem}", self.0)
    }

    pub(super) fn warn(&self, problem: impl Display) {
        tracing::warn!("scheduler configuration: {} {problem}", self.0);
    }

    pub(super) fn unexpected(&self, expected: impl Display, found: impl Display) -> Error {
        self.error(format_args!("expected {expected}, found {found}"))
    }

    pub(super) fn expect(&self, holds: bool, expected: impl Display, found: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.unexpected(expected, found)) }
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, value: serde_json::Value) -> Result<T> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let problem = (error.inner().to_string())
                .replace("expected i32", "expected a 32-bit whole number")
                .replace("expected i64", "expected a whole number")
                .replace("expected u32", "expected a whole number, zero or more")
                .replace("expected f64", "expected a number");
            // Unknown keys are quoted in both parts, and a file can put anything in them.
            let printable = |text: &str| text.replace(char::is_control, "\u{fffd}");
            let path = error.path().to_string();
            match path.trim_end_matches(['.', '?']) {
                "" => self.error(printable(&problem)),
                path => self.child(printable(path)).error(printable(&problem)),
            }
        })
    }

    pub(super) fn at_least<T: PartialOrd + Display + Copy>(&self, value: T, least: T) -> Result<T> {
        self.expect(value >= least, format_args!("{least} or more"), value).map(|()| value)
    }

    pub(super) fn between<T: PartialOrd + Display + Copy>(&self, value: T, least: T, most: T) -> Result<T> {
        self.expect(least <= value && value <= most, format_args!("{least} to {most}"), value).map(|()| value)
    }

    pub(super) fn percentage(&self, value: i32) -> Result<u8> {
        Ok(self.between(value, 0, 100)? as u8)
    }

    pub(super) fn seconds(&self, value: i64, least: i64) -> Result<Duration> {
        // Longer than this is forever, and sums of times cannot overflow.
        const LONGEST: i64 = i32::MAX as i64;
        Ok(Duration::from_secs(self.at_least(value, least)?.min(LONGEST).unsigned_abs()))
    }

    /// Refuses a name that `seen` already holds.
    pub(super) fn first_use(&self, seen: &mut HashSet<String>, name: &str) -> Result<()> {
        if seen.insert(name.to_owned()) { Ok(()) } else { Err(self.error(format_args!("{name:?} appears twice"))) }
    }

    /// Checks the form of a label key or a resource name.
    pub(super) fn qualified_name(&self, text: &str) -> Result<()> {
        let in_domain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let is_domain = |domain: &str| domain.len() <= 253 && domain.split('.').all(|part| is_word(part, in_domain));
        let valid = match text.split_once('/') {
            Some((domain, name)) => is_domain(domain) && is_label_word(name),
            None => is_label_word(text),
        };
        self.expect(valid, "a name such as \"zone\" or \"example.com/gpu\"", format_args!("{text:?}"))
    }

    pub(super) fn label_value(&self, text: &str) -> Result<()> {
        let expected = "a label value: up to 63 letters, digits, '-', '_' and '.'";
        self.expect(text.is_empty() || is_label_word(text), expected, format_args!("{text:?}"))
    }
}

fn is_word(text: &str, allowed: impl Fn(char) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(allowed)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Reads and writes a duration in Go's syntax.
pub(super) mod go_duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use serde_json::Value;

    pub(in crate::config) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => model::parse_go_duration(&text).map_err(Error::custom),
            other => Err(Error::custom(format_args!("expected a duration with a unit, such as 15s, found {other}"))),
        }
    }

    pub(in crate::config) fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        // Rust prints `15s`, `1.5ms` or `20µs`, all of which Go reads.
        to.collect_str(&format_args!("{duration:?}"))
    }
}
