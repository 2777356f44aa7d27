//! Named string formats: `format.dns1123Label().validate(text)` is none, or a list of what is wrong.

use cel::common::types::Type;

use super::urls::Url;
use super::{Declared, Library, STRING};
use crate::selector::values::{Arguments, Object, Opaque, optional, strings};

#[derive(Clone, Copy, Debug)]
struct Format {
    name: &'static str,
    accepts: fn(&str) -> bool,
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Opaque for Format {
    const TYPE: &'static Type = &Type::new_unspecified_type("kubernetes.NamedFormat");
}

const FORMATS: [Format; 13] = [
    Format { name: "dns1123Label", accepts: is_dns1123_label },
    Format { name: "dns1123Subdomain", accepts: is_subdomain },
    Format { name: "dns1035Label", accepts: is_dns1035_label },
    Format { name: "dns1123LabelPrefix", accepts: |text| is_dns1123_label(&completed(text)) },
    Format { name: "dns1123SubdomainPrefix", accepts: |text| is_subdomain(&completed(text)) },
    Format { name: "dns1035LabelPrefix", accepts: |text| is_dns1035_label(&completed(text)) },
    Format { name: "qualifiedName", accepts: is_qualified_name },
    Format { name: "labelValue", accepts: |text| text.is_empty() || is_name(text) },
    Format { name: "uri", accepts: |text| Url::parse(text).is_ok() },
    Format { name: "uuid", accepts: is_uuid },
    Format { name: "byte", accepts: is_base64 },
    Format { name: "date", accepts: |text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok() },
    Format { name: "datetime", accepts: |text| text.contains(['T', 't']) && text.parse::<jiff::Timestamp>().is_ok() },
];

/// The function `format.<name>()`, which exists for each format, is rewritten to `format.named("<name>").value()`.
pub(in crate::selector) fn exists(name: &str) -> bool {
    named(name).is_some()
}

fn named(name: &str) -> Option<Format> {
    FORMATS.into_iter().find(|format| format.name == name)
}

pub(super) fn declare(library: &mut Library) -> Declared {
    library.function("format.named", &[STRING], |a| optional(named(a.text(0)?).map(Object)))?;
    library.method(Format::TYPE, "validate", &[STRING], |a| {
        let format = a.object::<Format>(0)?;
        optional((!(format.accepts)(a.text(1)?)).then(|| strings([format!("not a valid {}", format.name)])))
    })
}

/// Whether `text` is made of `plain` characters, with `joiners` allowed between its ends.
fn is_word(text: &str, plain: fn(char) -> bool, joiners: &str) -> bool {
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || joiners.contains(c))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_dns1123_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

fn is_dns1035_label(text: &str) -> bool {
    is_dns1123_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_qualified_name(text: &str) -> bool {
    text.split_once('/').map_or_else(|| is_name(text), |(domain, name)| is_subdomain(domain) && is_name(name))
}

/// A prefix may end in a dash, since more will follow.
fn completed(prefix: &str) -> String {
    prefix
        .strip_suffix('-')
        .filter(|rest| !rest.is_empty())
        .map_or_else(|| prefix.to_owned(), |rest| format!("{rest}a"))
}

fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, digits| {
        let (group, rest) = rest.split_at_checked(digits)?;
        let rest = if digits == 12 { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_base64(text: &str) -> bool {
    !text.is_empty() && base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text).is_ok()
}
