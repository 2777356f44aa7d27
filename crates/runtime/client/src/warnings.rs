//! The server's `Warning` headers, each shown once.

use std::{collections::BTreeSet, sync::Mutex};

use http::{HeaderMap, HeaderValue, header};

use crate::lock;

/// The tracing target of these warnings, for a command that shows nothing else.
pub const WARNING_TARGET: &str = "apiserver";
/// A webhook may word a warning anew for each object. Past this many, the rest are debug lines.
const MAX_REMEMBERED: usize = 1000;

static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(crate) fn show(headers: &HeaderMap) {
    for text in headers.get_all(header::WARNING).iter().flat_map(texts) {
        let mut shown = lock(&SHOWN);
        if shown.len() >= MAX_REMEMBERED {
            tracing::debug!(target: WARNING_TARGET, "{text}");
        } else if shown.insert(text.clone()) {
            tracing::warn!(target: WARNING_TARGET, "{text}");
        }
    }
}

/// A header holds `CODE AGENT "TEXT"`, or several with commas between. Kubernetes' code is 299.
fn texts(header: &HeaderValue) -> Vec<String> {
    let header = String::from_utf8_lossy(header.as_bytes());
    let (mut rest, mut texts) = (header.chars(), Vec::new());
    while let Some((before, quoted)) = rest.as_str().split_once('"') {
        let mut text = String::new();
        rest = quoted.chars();
        while let Some(character) = rest.next().filter(|character| *character != '"') {
            text.extend(if character == '\\' { rest.next() } else { Some(character) });
        }
        if before.trim_start_matches([',', ' ']).starts_with("299 ") && !text.is_empty() {
            texts.push(text);
        }
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_warnings_are_read() {
        let texts = |header: &str| texts(&HeaderValue::from_bytes(header.as_bytes()).unwrap());
        assert_eq!(texts(r#"299 - "a \"b\", é", 110 proxy "stale" "date", 299 - "c""#), [r#"a "b", é"#, "c"]);
        assert!(texts("299 - unquoted").is_empty() && texts(r#"299 - "\"#).is_empty());
    }
}
