//! A stream of YAML documents. It works on the parser's events, to give up a List item by item and with line numbers.

use std::collections::HashMap;
use std::io::BufRead;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Number, Value};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, ParseResult, Parser, ScalarStyle};

use super::lists::Lists;
use super::logs;
use super::object::may_be_list;

const MAX_LEVELS: usize = 100;
/// The memory that anchors and aliases may copy in one file, counting a value as its text and `VALUE_BYTES`.
const MAX_COPIED: usize = 32 << 20;
const VALUE_BYTES: usize = 64;

struct Reader<'a, 'b> {
    events: &'a mut dyn Iterator<Item = ParseResult<'static>>,
    lists: &'a mut Lists<'b>,
    anchors: HashMap<usize, Value>,
    copied: usize,
}

pub(super) fn read(text: &mut dyn BufRead, lists: &mut Lists<'_>) -> Result<()> {
    let (mut line, mut at) = (String::new(), 0);
    let chars = std::iter::from_fn(|| {
        if at == line.len() {
            line.clear();
            at = 0;
            if let Err(error) = text.read_line(&mut line).and_then(|_| blank_log(&mut line, text)) {
                return Some(Err(ErrorKind::InputDecoding { message: error.to_string() }));
            }
            // Files that were joined each bring their own byte-order mark.
            at = line.len() - line.trim_start_matches('\u{feff}').len();
        }
        line[at..].chars().next().inspect(|c| at += c.len_utf8()).map(Ok)
    });
    let events =
        &mut Parser::new_from_fallible_iter_with_options(chars, granit_parser::options! { emit_comments: false });
    let mut reader = Reader { events, lists, anchors: HashMap::new(), copied: 0 };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::DocumentEnd, _) => reader.anchors.clear(),
            (Event::StreamStart | Event::DocumentStart(..), _) => {}
            (Event::SequenceStart(..), _) => {
                while let Some((document, line)) = reader.item(1)? {
                    reader.lists.value(&document, line, Lists::document)?;
                }
            }
            (event, line) => {
                let document = reader.value(event, line, 0)?;
                reader.lists.value(&document, line, Lists::document)?;
            }
        }
    }
}

/// If a container's log starts at this line, it becomes as many empty lines.
fn blank_log(line: &mut String, text: &mut dyn BufRead) -> std::io::Result<()> {
    if let Some(lines) = logs::skip(line.as_bytes(), text)? {
        *line = "\n".repeat(lines);
    }
    Ok(())
}

impl Reader<'_, '_> {
    fn next(&mut self) -> Result<(Event<'static>, usize)> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => bail!("line {}: {}", error.marker().line(), error.info()),
            None => bail!("the file ends too soon"),
        }
    }

    fn value(&mut self, event: Event<'static>, line: usize, depth: usize) -> Result<Value> {
        check_depth(depth, line)?;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                (if is_text { None } else { typed(&text) }.unwrap_or_else(|| text.into()), anchor)
            }
            Event::SequenceStart(_, anchor, _) => {
                let mut items = Vec::new();
                while let Some((item, _)) = self.item(depth + 1)? {
                    items.push(item);
                }
                (items.into(), anchor)
            }
            Event::MappingStart(_, anchor, _) => (self.mapping(depth + 1)?, anchor),
            Event::Alias(anchor) => {
                let value =
                    self.anchors.get(&anchor).ok_or_else(|| anyhow!("line {line}: an alias contains itself"))?;
                return copy(value, &mut self.copied, line, depth);
            }
            _ => bail!("line {line}: expected a value"),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, &mut self.copied, line, depth)?);
        }
        Ok(value)
    }

    /// The next value of a sequence or mapping, with its line.
    fn item(&mut self, depth: usize) -> Result<Option<(Value, usize)>> {
        match self.next()? {
            (Event::SequenceEnd | Event::MappingEnd, _) => Ok(None),
            (event, line) => Ok(Some((self.value(event, line, depth)?, line))),
        }
    }

    /// A List hands over its items as they come, and is left without them.
    fn mapping(&mut self, depth: usize) -> Result<Value> {
        let (mut fields, mut merged) = (Map::new(), Vec::new());
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), line) => (key.into_owned(), line),
                (_, line) => bail!(
                    "line {line}: a key must be text; if this is a template, render its chart with `helm template`"
                ),
            };
            let (event, value_line) = self.next()?;
            let is_list = || may_be_list(fields.get("kind").and_then(Value::as_str).unwrap_or_default());
            if depth == 1 && key == "items" && is_list() && matches!(event, Event::SequenceStart(..)) {
                fields.insert(key, Value::Array(Vec::new()));
                while let Some((item, line)) = self.item(depth)? {
                    self.lists.value(&item, line, Lists::item)?;
                }
                continue;
            }
            match self.value(event, value_line, depth)? {
                Value::Array(sources) if key == "<<" => merged.extend(sources),
                source if key == "<<" => merged.push(source),
                value => {
                    // Charts often repeat a label, and kubectl takes the last. At the top, that would lose an object.
                    if let Some(earlier) = fields.get(&key) {
                        ensure!(depth > 1, "line {line}: the key {key:?} is repeated; is a --- missing?");
                        if *earlier != value {
                            self.lists.warn(format!("line {line}: the key {key:?} is repeated; the last one counts"));
                        }
                    }
                    fields.insert(key, value);
                }
            }
        }
        for (key, value) in merged.iter().filter_map(Value::as_object).flatten() {
            fields.entry(key).or_insert_with(|| value.clone());
        }
        Ok(fields.into())
    }
}

fn check_depth(depth: usize, line: usize) -> Result<()> {
    ensure!(depth <= MAX_LEVELS, "line {line}: nested past the limit of {MAX_LEVELS} levels");
    Ok(())
}

fn copy(value: &Value, copied: &mut usize, line: usize, depth: usize) -> Result<Value> {
    let mut unvisited = vec![(value, depth, 0)];
    while let Some((value, depth, key_bytes)) = unvisited.pop() {
        check_depth(depth, line)?;
        *copied += VALUE_BYTES + key_bytes + value.as_str().map_or(0, str::len);
        unvisited.extend(value.as_array().into_iter().flatten().map(|item| (item, depth + 1, 0)));
        unvisited.extend(value.as_object().into_iter().flatten().map(|(key, field)| (field, depth + 1, key.len())));
    }
    ensure!(*copied <= MAX_COPIED, "line {line}: aliases expand past the limit of {} MiB", MAX_COPIED >> 20);
    Ok(value.clone())
}

/// An unquoted scalar that is not text. Kubernetes reads YAML 1.1, with its `yes`, `off` and `0644`.
fn typed(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
        _ => {
            let digits = |prefix| text.strip_prefix(prefix).filter(|digits| !digits.starts_with(['-', '+']));
            let in_base = |prefix, base| i64::from_str_radix(digits(prefix)?, base).ok();
            let whole = in_base("0x", 16).or(in_base("0o", 8)).or(in_base("0", 8)).or(text.parse().ok());
            whole.map(Number::from).or_else(|| Number::from_f64(text.parse().ok()?)).map(Value::Number)
        }
    }
}
