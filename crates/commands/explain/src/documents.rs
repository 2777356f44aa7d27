//! Reads the objects of a YAML or JSON file one at a time. A List is never held whole.
//!
//! ```text
//! JSON ───────────────┐
//!                     ├─▶ compact ──▶ lists ──▶ Object
//! YAML ──▶ one item ──┘
//! ```

mod compact;
mod files;
mod json;
mod lists;
mod logs;
mod object;
#[cfg(test)]
mod tests;
mod yaml;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::ProgressBar;
use model::{DecodeError, Encoding};
use serde_json::Value;

pub(crate) use self::files::{files, files_under};
use self::lists::Lists;
pub(crate) use self::lists::Notes;
pub(crate) use self::object::{Detail, Object, WrittenTime, is_read_in_container};

/// Takes an object and the line on which it starts.
type Sink<'a> = &'a mut dyn FnMut(&mut Object, usize) -> Result<()>;

/// The text ends inside a JSON value.
#[derive(Debug)]
pub(crate) struct CutShort;

impl std::fmt::Display for CutShort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the text ends too soon; was the file cut short?")
    }
}

pub(crate) fn display_name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Like [`read_objects`], for manifests. Returns the warnings.
pub(crate) fn read(
    path: &Path,
    progress: &ProgressBar,
    take: &mut dyn FnMut(Value, usize) -> Result<()>,
) -> Result<Vec<String>> {
    Ok(read_objects(path, Detail::Whole, progress, &mut |object, line| take(object.to_value()?, line))?.warnings)
}

/// Every object that `take` is given has an `apiVersion` and a `kind`. The path `-` is standard input.
pub(crate) fn read_objects(path: &Path, detail: Detail, progress: &ProgressBar, take: Sink<'_>) -> Result<Notes> {
    let mut read = || {
        let bytes: Box<dyn Read> = if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        parse(progress.wrap_read(bytes), detail, take)
    };
    let name = display_name(path);
    let mut notes = read().context(name.clone())?;
    notes.warnings.iter_mut().for_each(|warning| *warning = format!("{name}: {warning}"));
    Ok(notes)
}

fn parse(bytes: impl Read, detail: Detail, take: Sink<'_>) -> Result<Notes> {
    let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    // The decoder's first read may be as short as a byte-order mark.
    let mut start = Vec::new();
    text.by_ref().take(512).read_to_end(&mut start)?;
    refuse_archive(&start)?;
    let is_json = start.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).eq(b"{\"");
    let (mut text, mut lists) = (start.chain(text), Lists::new(detail, take));
    let mut stream = json::Stream::new(&mut text, 1);
    let passed = if is_json { stream.documents(&mut lists)? } else { compact::Place::default() };
    yaml::read(&mut BufReader::new(passed.as_blanks()).chain(stream), &mut lists)?;
    lists.finish()
}

fn refuse_archive(start: &[u8]) -> Result<()> {
    let command = match start {
        [0x1f, 0x8b, ..] => "`tar -xf` or `gunzip`, or render a chart with `helm template`",
        [b'P', b'K', 3, 4, ..] => "`unzip`",
        _ if start.get(257..263) == Some(b"ustar\0") || start.get(257..265) == Some(b"ustar  \0") => "`tar -xf`",
        _ => return Ok(()),
    };
    bail!("this is an archive; unpack it with {command}")
}

/// The group and kind of an object that [`read`] gave.
pub(crate) fn kind_of(object: &Value) -> (&str, &str) {
    (group_of(object["apiVersion"].as_str().unwrap_or_default()), object["kind"].as_str().unwrap_or_default())
}

/// The core group is empty.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Gives compact JSON to a decoder of records. A position in JSON that we wrote would mislead, so an error names the field.
pub(crate) fn decode<T>(bytes: &[u8], decoder: impl FnOnce(Encoding, &[u8]) -> Result<T, DecodeError>) -> Result<T> {
    decoder(Encoding::Json, bytes).map_err(|error| {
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
