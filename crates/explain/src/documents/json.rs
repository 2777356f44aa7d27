//! A stream of JSON documents.

use std::cell::Cell;
use std::fmt;
use std::io::{BufRead, Read};

use anyhow::Result;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Sink, emptied, inherit_kind, is_list};

#[derive(Default)]
struct Position {
    newlines: Cell<usize>,
    /// The line of the first `{` since this was last taken.
    opened: Cell<Option<usize>>,
}

/// serde_json reads a byte at a time and keeps its position to itself.
struct Tracked<'a>(&'a mut dyn BufRead, &'a Position);

impl Read for Tracked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let (length, Position { newlines, opened }) = (self.0.read(buffer)?, self.1);
        for byte in &buffer[..length] {
            match byte {
                b'\n' => newlines.set(newlines.get() + 1),
                b'{' if opened.get().is_none() => opened.set(Some(newlines.get() + 1)),
                _ => {}
            }
        }
        Ok(length)
    }
}

struct Reader<'a> {
    take: Sink<'a>,
    position: &'a Position,
    /// The sink's error, which serde would flatten.
    refusal: Option<anyhow::Error>,
}

pub(super) fn read(text: &mut dyn BufRead, take: Sink<'_>) -> Result<()> {
    let position = Position::default();
    let mut json = serde_json::Deserializer::from_reader(Tracked(text, &position));
    let mut reader = Reader { take, position: &position, refusal: None };
    while json.end().is_err() {
        json.deserialize_map(&mut reader).map_err(|error| reader.refusal.take().unwrap_or(error.into()))?;
    }
    Ok(())
}

impl Reader<'_> {
    fn line(&self) -> usize {
        self.position.opened.take().unwrap_or(self.position.newlines.get() + 1)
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
