//! A stream of JSON documents, of which only one object at a time is in memory.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};

use super::compact::{Cursor, Place, Stop};
use super::lists::Lists;
use super::{Object, logs};

const READ_AT_ONCE: usize = 256 << 10;
/// Far more than the API server stores.
const MAX_OBJECT: usize = 64 << 20;

pub(super) struct Stream<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// What lies before this in the buffer has been read.
    start: usize,
    place: Place,
}

impl<'a> Stream<'a> {
    pub(super) fn new(source: &'a mut dyn Read, first_line: usize) -> Self {
        Self { source, buffer: Vec::new(), start: 0, place: Place { lines: first_line.saturating_sub(1), bytes: 0 } }
    }

    /// Stops before a document that is not JSON, and gives its place. At the end of the text, that is the empty place.
    pub(super) fn documents(&mut self, lists: &mut Lists<'_>) -> Result<Place> {
        while self.reaches_document()? {
            self.document(lists)?;
        }
        Ok(if self.fill_buf()?.is_empty() { Place::default() } else { self.place })
    }

    fn document(&mut self, lists: &mut Lists<'_>) -> Result<()> {
        let (line, empty) = (self.line(), Object { detail: lists.detail, ..Object::default() });
        let (mut document, mut item) = (Object::default(), Object::default());
        let mut has_items = self.scan(|text| {
            document.reset(&empty);
            text.open(&mut document)?;
            text.fields(&mut document, b"", 1, true, true)
        })?;
        if !has_items {
            return lists.document(&mut document, line);
        }
        while has_items {
            let mut is_first = true;
            while self.scan(|text| text.has_more(b']', is_first))? {
                let line = self.line();
                self.scan(|text| {
                    item.reset(&document);
                    text.object(&mut item)
                })?;
                lists.item(&mut item, line)?;
                is_first = false;
            }
            has_items = self.scan(|text| text.fields(&mut document, b"", 1, false, true))?;
        }
        lists.end(&document, line)
    }

    /// Runs `step` on the unread text, and again on more of it if that was too little.
    fn scan<T>(&mut self, mut step: impl FnMut(&mut Cursor<'_>) -> Result<T, Stop>) -> Result<T> {
        loop {
            let mut cursor = Cursor::new(&self.buffer[self.start..]);
            let outcome = step(&mut cursor);
            let (length, place) = (cursor.at, self.place.then(cursor.place()));
            match outcome {
                Ok(value) => {
                    (self.start, self.place) = (self.start + length, place);
                    return Ok(value);
                }
                Err(Stop::Incomplete) if self.buffer.len() - self.start > MAX_OBJECT => {
                    bail!("line {}: the object is larger than the limit of {} MiB", self.line(), MAX_OBJECT >> 20)
                }
                Err(Stop::Incomplete) if self.read_more()? => {}
                Err(stop) => {
                    return Err(stop.into_error().context(format!(
                        "line {}, column {}",
                        place.lines + 1,
                        place.bytes + 1
                    )));
                }
            }
        }
    }

    /// At least doubles the unread text, so that a large object is not scanned often. False at the end.
    fn read_more(&mut self) -> std::io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = self.buffer.len().max(READ_AT_ONCE);
        Ok((&mut *self.source).take(wanted as u64).read_to_end(&mut self.buffer)? > 0)
    }

    /// Passes space, comments, `---`, byte-order marks and logs, and says whether a JSON document comes next.
    fn reaches_document(&mut self) -> Result<bool> {
        while let Some(&next) = self.fill_buf()?.first() {
            let (line, mut passed) = (self.line(), Vec::new());
            let is_filler = match next {
                b'#' => self.skip_until(b'\n')? > 0,
                b'=' => {
                    self.read_until(b'\n', &mut passed)?;
                    logs::skip(&passed, self).with_context(|| format!("line {line}"))?.is_some()
                }
                b'-' | 0xef => {
                    self.by_ref().take(3).read_to_end(&mut passed)?;
                    passed == b"---" || passed == "\u{feff}".as_bytes()
                }
                _ if next.is_ascii_whitespace() => self.read(&mut [0])? > 0,
                _ => return Ok(next == b'{'),
            };
            ensure!(is_filler, "line {line}: expected a Kubernetes object");
        }
        Ok(false)
    }

    fn line(&self) -> usize {
        self.place.lines + 1
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Stream<'_> {
    fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
        if self.start == self.buffer.len() {
            self.read_more()?;
        }
        Ok(&self.buffer[self.start..])
    }

    fn consume(&mut self, length: usize) {
        let passed = &self.buffer[self.start..self.start + length];
        let lines = passed.iter().filter(|byte| **byte == b'\n').count();
        let bytes = passed.iter().rev().take_while(|byte| **byte != b'\n').count();
        (self.start, self.place) = (self.start + length, self.place.then(Place { lines, bytes }));
    }
}
