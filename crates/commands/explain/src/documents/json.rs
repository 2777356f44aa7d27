//! A stream of JSON documents.

use std::cell::Cell;
use std::fmt;
use std::io::{BufRead, Read, repeat};

use anyhow::{Result, anyhow, ensure};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Sink, cause, emptied, inherit_kind, is_list};

/// How much of a file has been read: whole lines, and bytes of the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    lines: usize,
    bytes: usize,
}

impl Place {
    /// Stands in for what was read, so that the rest keeps its line numbers and indentation.
    pub(super) fn as_blanks(self) -> impl Read {
        repeat(b'\n').take(self.lines as u64).chain(repeat(b' ').take(self.bytes as u64))
    }
}

#[derive(Default)]
struct Position {
    place: Cell<Place>,
    /// The line of the first `{` since this was last taken.
    opened: Cell<Option<usize>>,
}

impl Position {
    fn line(&self) -> usize {
        self.place.get().lines + 1
    }
}

/// serde_json reads a byte at a time and keeps its position to itself.
struct Tracked<'a>(&'a mut dyn BufRead, &'a Position);

impl Read for Tracked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let (length, Position { place, opened }) = (self.0.read(buffer)?, self.1);
        for &byte in &buffer[..length] {
            let Place { lines, bytes } = place.get();
            place.set(if byte == b'\n' {
                Place { lines: lines + 1, bytes: 0 }
            } else {
                Place { lines, bytes: bytes + 1 }
            });
            if byte == b'{' && opened.get().is_none() {
                opened.set(Some(lines + 1));
            }
        }
        Ok(length)
    }
}

impl Tracked<'_> {
    /// Passes space, comments, `---` and byte-order marks, and says whether a JSON document comes next.
    fn reaches_document(&mut self) -> Result<bool> {
        let mut in_comment = false;
        while let Some(&next) = self.0.fill_buf()?.first() {
            in_comment = (in_comment || next == b'#') && next != b'\n';
            let (line, single) = (self.1.line(), [next]);
            let filler: &[u8] = match next {
                _ if in_comment || next.is_ascii_whitespace() => &single,
                b'-' => b"---",
                0xef => "\u{feff}".as_bytes(),
                _ => return Ok(next == b'{'),
            };
            let found = &mut [0; 3][..filler.len()];
            ensure!(self.read_exact(found).is_ok() && found == filler, "line {line}: expected a Kubernetes object");
        }
        Ok(false)
    }
}

struct Reader<'a> {
    take: Sink<'a>,
    position: &'a Position,
    /// The sink's error, which serde would flatten.
    refusal: Option<anyhow::Error>,
}

/// Stops before a document that is not JSON, and gives its place. At the end of the text, that is the empty place.
pub(super) fn read(text: &mut dyn BufRead, take: Sink<'_>) -> Result<Place> {
    let position = Position::default();
    let (mut text, mut reader) = (Tracked(text, &position), Reader { take, position: &position, refusal: None });
    while text.reaches_document()? {
        position.opened.take();
        let start = position.place.get();
        let outcome = serde_json::Deserializer::from_reader(&mut text).deserialize_map(&mut reader);
        outcome.map_err(|error| reader.refusal.take().unwrap_or_else(|| located(&error, start)))?;
    }
    Ok(if text.0.fill_buf()?.is_empty() { Place::default() } else { position.place.get() })
}

/// serde_json counts from the `start` of its document.
fn located(error: &serde_json::Error, start: Place) -> anyhow::Error {
    let column = error.column() + if error.line() > 1 { 0 } else { start.bytes };
    anyhow!("line {}, column {column}: {}", start.lines + error.line().max(1), cause(error))
}

impl Reader<'_> {
    fn line(&self) -> usize {
        self.position.opened.take().unwrap_or(self.position.line())
    }

    fn give<E: Error>(&mut self, object: Value, line: usize) -> Result<(), E> {
        self.refusal = (self.take)(object, line).err();
        if self.refusal.is_some() { Err(E::custom("refused")) } else { Ok(()) }
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (line, mut fields, mut listed) = (self.line(), Map::new(), false);
        while let Some(key) = entries.next_key::<String>()? {
            if key == "items" && is_list(&fields) {
                listed = true;
                entries.next_value_seed(Items(self, &fields))?;
            } else {
                fields.insert(key, entries.next_value()?);
            }
            self.position.opened.take();
        }
        self.give(if listed { emptied(fields) } else { fields.into() }, line)
    }
}

struct Items<'a, 'b>(&'a mut Reader<'b>, &'a Map<String, Value>);

impl<'de> DeserializeSeed<'de> for Items<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            let line = self.0.line();
            self.0.give(inherit_kind(item, self.1), line)?;
        }
        Ok(())
    }
}
