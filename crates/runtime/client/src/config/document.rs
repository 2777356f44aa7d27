//! YAML or JSON as client-go reads it. A field that is missing or null is empty. No error quotes a value, since any
//! may be a secret.

use std::io::Read;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

/// The first document, in UTF-8 or, after a byte-order mark, UTF-16. Of a repeated key, the last counts.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value> {
    let mut text = Vec::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes).read_to_end(&mut text)?;
    let document = serde_json::from_slice(&text).or_else(|_| parse_yaml(&text))?;
    match document {
        Value::Null | Value::Object(_) => Ok(document),
        _ => bail!("expected a mapping"),
    }
}

fn parse_yaml(mut text: &[u8]) -> Result<Value> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let first = serde_saphyr::read_with_options(&mut text, options).next();
    first.unwrap_or(Ok(Value::Null)).map_err(|error| match error.location() {
        Some(place) => anyhow!("invalid YAML at line {}, column {}", place.line(), place.column()),
        None => anyhow!("invalid YAML"),
    })
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

pub(crate) fn text(parent: &Value, key: &str) -> Result<String> {
    as_text(&parent[key]).ok_or_else(|| anyhow!("{key} must be a string"))
}

pub(super) fn texts(parent: &Value, key: &str) -> Result<Vec<String>> {
    let texts: Option<_> = list(parent, key)?.iter().map(as_text).collect();
    texts.ok_or_else(|| anyhow!("{key} must be a list of strings"))
}

pub(super) fn switch(parent: &Value, key: &str) -> Result<bool> {
    match &parent[key] {
        Value::Null => Ok(false),
        Value::Bool(on) => Ok(*on),
        _ => bail!("{key} must be true or false"),
    }
}

pub(super) fn list<'a>(parent: &'a Value, key: &str) -> Result<&'a [Value]> {
    match &parent[key] {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => bail!("{key} must be a list"),
    }
}

pub(super) fn mapping<'a>(parent: &'a Value, key: &str) -> Result<&'a Value> {
    match &parent[key] {
        value @ (Value::Null | Value::Object(_)) => Ok(value),
        _ => bail!("{key} must be a mapping"),
    }
}

/// The first item of the list `key` that is called `name`.
pub(super) fn named<'a>(parent: &'a Value, key: &str, name: &str) -> Result<Option<&'a Value>> {
    Ok(list(parent, key)?.iter().find(|item| as_text(&item["name"]).is_some_and(|own| own == name)))
}
