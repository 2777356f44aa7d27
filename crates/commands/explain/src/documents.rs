//! Reads the objects of a YAML or JSON file one at a time. A List is never held whole.

mod json;
mod yaml;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use model::{DecodeError, Encoding};
use serde_json::{Map, Value};

const MAX_LEVELS: usize = 100;

/// Takes an object and the line on which it starts.
type Sink<'a> = &'a mut dyn FnMut(Value, usize) -> Result<()>;

pub(crate) fn display_name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Every object that `take` is given has an `apiVersion` and a `kind`. The path `-` is standard input. Returns the
/// warnings.
pub(crate) fn read(path: &Path, progress: &ProgressBar, take: Sink<'_>) -> Result<Vec<String>> {
    let mut read = || {
        let bytes: Box<dyn Read> = if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        parse(progress.wrap_read(bytes), take)
    };
    let name = display_name(path);
    Ok(read().context(name.clone())?.iter().map(|warning| format!("{name}: {warning}")).collect())
}

fn parse(bytes: impl Read, take: Sink<'_>) -> Result<Vec<String>> {
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    let mut text = BufReader::with_capacity(1 << 16, text);
    // The decoder's first read may be as short as a byte-order mark.
    let mut start = Vec::new();
    text.by_ref().take(256).read_to_end(&mut start)?;
    let is_json = start.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).eq(b"{\"");
    let text: &mut dyn BufRead = &mut start.chain(text);
    let checked: Sink<'_> = &mut |object, line| give(object, line, take).with_context(|| format!("line {line}"));
    let passed = if is_json { json::read(text, checked)? } else { json::Place::default() };
    yaml::read(&mut BufReader::new(passed.as_blanks()).chain(text), checked)
}

/// Skips an empty document, and opens a List that could not be streamed because it is inside another.
fn give(mut object: Value, line: usize, take: Sink<'_>) -> Result<()> {
    if object.is_null() {
        return Ok(());
    }
    let Some(fields) = object.as_object_mut() else { bail!("expected a Kubernetes object") };
    if is_list(fields)
        && let Some(items) = fields.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take)
    {
        ensure!(fields.contains_key("kind"), "the list has no kind, which comes last; was the file cut short?");
        return items.into_iter().try_for_each(|item| give(inherit_kind(item, fields), line, take));
    }
    for field in ["kind", "apiVersion"] {
        ensure!(object[field].is_string(), "the object has no {field}");
    }
    ensure!(object["metadata"].is_object() || object["metadata"].is_null(), "metadata is not a mapping");
    take(object, line)
}

/// A List whose items have been handed over.
fn emptied(mut fields: Map<String, Value>) -> Value {
    fields.insert("items".into(), Value::Array(Vec::new()));
    fields.into()
}

/// Whether a document's `items` are objects of their own, given its fields so far. kubectl writes `kind` after them.
fn is_list(fields: &Map<String, Value>) -> bool {
    fields.get("kind").and_then(Value::as_str).is_none_or(|kind| kind.ends_with("List"))
}

/// The items of a list straight from the API server leave their kind to the list.
fn inherit_kind(mut item: Value, list: &Map<String, Value>) -> Value {
    let kind = list.get("kind").and_then(|kind| kind.as_str()?.strip_suffix("List")).filter(|kind| !kind.is_empty());
    if let (Some(fields), Some(kind), Some(version)) = (item.as_object_mut(), kind, list.get("apiVersion")) {
        fields.entry("kind").or_insert_with(|| kind.into());
        fields.entry("apiVersion").or_insert_with(|| version.clone());
    }
    item
}

/// The group and kind of an object that [`read`] gave.
pub(crate) fn kind_of(object: &Value) -> (&str, &str) {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    (version.split_once('/').map_or("", |(group, _)| group), object["kind"].as_str().unwrap_or_default())
}

/// Kubernetes takes a null field for an absent one, and a number for a quantity.
pub(crate) fn normalise(value: &mut Value) {
    const QUANTITIES: [&str; 11] = [
        "requests",
        "limits",
        "overhead",
        "podFixed",
        "default",
        "defaultRequest",
        "max",
        "min",
        "capacity",
        "allocatable",
        "maxLimitRequestRatio",
    ];
    let quote = |value: &mut Value| {
        if value.is_number() {
            *value = value.to_string().into();
        }
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(fields) => fields.retain(|key, field| {
            normalise(field);
            match field {
                Value::Object(amounts) if QUANTITIES.contains(&key.as_str()) => {
                    // A CSINode's `allocatable.count` is a plain number.
                    let is_quantity = |name: &str| (key.as_str(), name) != ("allocatable", "count");
                    amounts.iter_mut().filter(|(name, _)| is_quantity(name)).for_each(|(_, amount)| quote(amount));
                }
                _ if matches!(key.as_str(), "sizeLimit" | "divisor") => quote(field),
                _ => {}
            }
            !field.is_null()
        }),
        _ => {}
    }
}

/// Gives `object` to a decoder of records. A position in JSON that we wrote would mislead, so an error names the field.
pub(crate) fn decode<T>(object: &Value, decoder: impl FnOnce(Encoding, &[u8]) -> Result<T, DecodeError>) -> Result<T> {
    let bytes = serde_json::to_vec(object)?;
    decoder(Encoding::Json, &bytes).map_err(|error| {
        let DecodeError::Json(error) = error else { return anyhow!("{error}") };
        // Reading a copy that ends inside the bad value fails there too, and this time the path is tracked.
        let mut before = &bytes[..error.column().saturating_sub(1).min(bytes.len())];
        while let [rest @ .., b'0'..=b'9'] = before {
            before = rest;
        }
        let cut = serde_path_to_error::deserialize::<_, Value>(&mut serde_json::Deserializer::from_slice(before));
        let path = cut.err().map(|cut| cut.path().to_string()).unwrap_or_default();
        anyhow!("{}: {}", path.trim_end_matches(".?"), cause(&error))
    })
}

/// The error without its position.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn objects(bytes: &[u8]) -> Result<Vec<(Value, usize)>, String> {
        let mut objects = Vec::new();
        let outcome = parse(bytes, &mut |object, line| {
            objects.push((object, line));
            Ok(())
        });
        outcome.map(|_| objects).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn files_read_alike_however_they_were_saved() {
        let yaml = "---\n# Source: a\n---\napiVersion: v1\nitems:\n- &a {apiVersion: v1, kind: Pod, n: 0.5}\n\
                    - <<: *a\n  n: é\nkind: List\n";
        let json = "{\n\"kind\": \"PodList\",\n\"apiVersion\": \"v1\",\n\n\"items\": [\n{\"n\": 0.5}]}\n\
                    {\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"n\": \"é\"}";
        let pod = |n: Value| json!({"apiVersion": "v1", "kind": "Pod", "n": n});
        let expected = Ok(vec![(pod(0.5.into()), 6), (pod("é".into()), 7)]);
        for text in [yaml, json] {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), windows.as_bytes(), &little, &big] {
                assert_eq!(objects(bytes), expected, "{text}");
            }
        }
    }

    #[test]
    fn lists_nest_and_text_that_only_resembles_a_number_stays_text() {
        let text = "kind: List\nitems:\n- kind: List\n  items: [{apiVersion: v1, kind: Pod, a: [0-5, 0644, inf, '1']}]";
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "a": ["0-5", 420, "inf", "1"]});
        assert_eq!(objects(text.as_bytes()), Ok(vec![(pod, 3)]));
    }

    #[test]
    fn numbers_become_text_only_where_they_are_quantities() {
        let mut object = json!({"allocatable": {"count": 1, "cpu": 2}, "capacity": {"count": 3}, "replicas": 4});
        normalise(&mut object);
        assert_eq!(object, json!({"allocatable": {"count": 1, "cpu": "2"}, "capacity": {"count": "3"}, "replicas": 4}));
    }

    #[test]
    fn joined_files_may_each_have_a_byte_order_mark() {
        let file = "\u{feff}apiVersion: v1\nkind: Pod\n";
        let pod = json!({"apiVersion": "v1", "kind": "Pod"});
        assert_eq!(objects(format!("{file}---\n{file}").as_bytes()), Ok(vec![(pod.clone(), 1), (pod, 4)]));
    }

    #[test]
    fn json_documents_may_be_joined_to_others_as_yaml_ones_are() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod"});
        for (text, lines) in [
            (format!("{pod}\n---\n{pod}\n---\n"), vec![1, 3]),
            (format!("---\n{pod}\n---\n{pod}"), vec![2, 4]),
            (format!("{pod:#} # one\r\n--- # two\r\n---\r\n\u{feff}{pod}{pod}\n# end"), vec![1, 7, 7]),
            (format!("{pod}\n---\n  apiVersion: v1\n  kind: Pod\n---\n{pod}"), vec![1, 3, 6]),
        ] {
            let expected = lines.into_iter().map(|line| (pod.clone(), line)).collect();
            assert_eq!(objects(text.as_bytes()), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_broken_or_hostile_file_gives_its_line_and_cause() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        let bomb = format!("a0: &a0 lol\n{}", (1..30).map(level).collect::<String>());
        let tower = |n: usize| format!("a{n}: &a{n} {}*a{}{}\n", "[".repeat(60), n - 1, "]".repeat(60));
        for (text, expected) in [
            ("kind: Pod\nspec: [\n  a: b\n }", "line 2: mismatched bracket"),
            ("a: 1\nb: 2\na: 3", "line 3: the key \"a\" is repeated"),
            ("\n\nkind: Pod", "line 3: the object has no apiVersion"),
            ("apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Pod}", "cut short"),
            ("hello", "line 1: expected a Kubernetes object"),
            ("{\"kind\":\n\"Pod\",}", "line 2, column 7: trailing comma"),
            ("{\"kind\": \"List\", \"items\": []}\n---\n {\"a\" 1}", "line 3, column 7: expected `:`"),
            ("{\"kind\": \"List\", \"items\": []}\n--\n", "line 2: expected a Kubernetes object"),
            (&bomb, "aliases expand"),
            ("a: &a [*a]", "line 1: an alias"),
            (&"[".repeat(100_000), "line 1"),
            (&format!("a: {}{}", "[".repeat(101), "]".repeat(101)), "100 levels"),
            (&format!("a0: &a0 x\n{}{}", tower(1), tower(2)), "100 levels"),
            (&format!("{{\"a\":{}", "[".repeat(100_000)), "recursion limit"),
        ] {
            let error = objects(text.as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{error} lacks {expected}");
        }
    }
}
