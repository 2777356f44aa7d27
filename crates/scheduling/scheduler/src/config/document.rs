//! From the bytes of a YAML or JSON file to one tree of values.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

const MAX_BYTES: usize = 1 << 20;
const MAX_LEVELS: usize = 32;
/// Counted with aliases expanded.
const MAX_VALUES: usize = 100_000;

/// Gives the file's one mapping.
pub(super) fn parse(source: impl Read) -> Result<Value> {
    let text = read_text(source)?;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_LEVELS, max_nodes: MAX_VALUES },
        // The lines around a fault may hold a private key.
        with_snippet: false,
    };
    let documents: Result<Vec<Value>, _> = serde_saphyr::from_multiple_with_options(&text, options);
    let mut document = match <[Value; 1]>::try_from(documents.map_err(explain)?) {
        Ok([document]) => document,
        Err(documents) => bail!("expected one document, found {}", documents.len()),
    };
    ensure!(document.is_object(), "expected a mapping with apiVersion and kind");
    normalise(&mut document);
    Ok(document)
}

fn explain(error: serde_saphyr::Error) -> anyhow::Error {
    let problem = error.to_string();
    if problem.contains("budget breached") {
        return anyhow!("the file is past the limit of {MAX_LEVELS} levels or {MAX_VALUES} values ({problem})");
    }
    anyhow!(problem)
}

fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "the file is larger than the limit of {} MiB", MAX_BYTES >> 20);
    let text = std::io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(&bytes[..]))
        .context("expected text in UTF-8 or UTF-16")?;
    // YAML covers JSON, but for the comments that editors allow in it.
    if !text.trim_start().starts_with(['{', '/']) {
        return Ok(text);
    }
    let comments = json_comments::CommentSettings::c_style();
    std::io::read_to_string(json_comments::StripComments::with_settings(comments, text.as_bytes()))
        .context("a string or a comment is not closed")
}

/// Kubernetes takes a null field for an absent one, and `40.0`, as templates may print it, for a whole number.
fn normalise(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(normalise);
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| (*float as i64) as f64 == *float) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}
