//! Checks JSON and copies it without its spaces, in one pass and without building a tree.
//!
//! This sees every byte of a dump, most of which is indentation or fields that no answer reads. serde_json then decodes
//! only what is left.

use std::io::{Read, repeat};

use serde_json::Number;

use super::object::{Object, is_quantity, may_be_list};

/// As many as serde_json reads.
const MAX_LEVELS: usize = 128;

pub(super) enum Stop {
    /// More text may complete the value.
    Incomplete,
    Invalid(&'static str),
}

impl Stop {
    pub(super) fn into_error(self) -> anyhow::Error {
        if let Self::Invalid(message) = self {
            anyhow::Error::msg(message)
        } else {
            anyhow::Error::msg(super::CutShort)
        }
    }
}

type Result<T> = std::result::Result<T, Stop>;

/// How much of a text has been read: whole lines, and bytes of the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) lines: usize,
    pub(super) bytes: usize,
}

impl Place {
    /// Stands in for what was read, so that the rest keeps its line numbers and indentation.
    pub(super) fn as_blanks(self) -> impl Read {
        repeat(b'\n').take(self.lines as u64).chain(repeat(b' ').take(self.bytes as u64))
    }

    pub(super) fn then(self, more: Self) -> Self {
        Self { lines: self.lines + more.lines, bytes: more.bytes + if more.lines == 0 { self.bytes } else { 0 } }
    }
}

pub(super) struct Cursor<'a> {
    text: &'a [u8],
    pub(super) at: usize,
    lines: usize,
    line_start: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, lines: 0, line_start: 0 }
    }

    pub(super) fn place(&self) -> Place {
        Place { lines: self.lines, bytes: self.at - self.line_start }
    }

    /// Reads a whole object.
    pub(super) fn object(&mut self, object: &mut Object) -> Result<()> {
        self.open(object)?;
        self.fields(object, b"", 1, true, false).map(drop)
    }

    pub(super) fn open(&mut self, object: &mut Object) -> Result<()> {
        self.expect(b'{', "expected a Kubernetes object")?;
        object.json.push(b'{');
        Ok(())
    }

    /// Reads to the end of a mapping. With `stops_at_items` it returns true instead after the `[` of a list's items.
    pub(super) fn fields(
        &mut self,
        object: &mut Object,
        parent: &[u8],
        depth: usize,
        mut is_first: bool,
        stops_at_items: bool,
    ) -> Result<bool> {
        while self.has_more(b'}', std::mem::take(&mut is_first))? {
            let quoted = self.string()?;
            let key = &quoted[1..quoted.len() - 1];
            self.expect(b':', "expected `:`")?;
            let (start, first) = (object.json.len(), self.peek()?);
            if (depth, key, first) == (1, b"items", b'[') && may_be_list(&object.kind) {
                object.has_items = true;
                if stops_at_items {
                    self.at += 1;
                    return Ok(true);
                }
            } else if (depth, key) == (1, b"metadata") && !matches!(first, b'{' | b'n') {
                return Err(Stop::Invalid("metadata is not a mapping"));
            }
            object.json.extend_from_slice(quoted);
            object.json.push(b':');
            let (value_at, written) = (self.at, object.json.len());
            self.value(object, key, depth)?;
            match first {
                b'"' => object.note(parent, key, depth, &self.text[value_at..self.at]),
                b'-' | b'0'..=b'9' if is_quantity(parent, key) => {
                    object.json.insert(written, b'"');
                    object.json.push(b'"');
                }
                _ => {}
            }
            object.json.push(b',');
            if first == b'n' || object.leaves_out(parent, key, depth) {
                object.json.truncate(start);
            }
        }
        close(object, b'}');
        Ok(false)
    }

    /// Passes the comma before the next member of a mapping or sequence, or else the `closing` bracket.
    pub(super) fn has_more(&mut self, closing: u8, is_first: bool) -> Result<bool> {
        if self.peek()? == closing {
            self.at += 1;
            return Ok(false);
        }
        if !is_first {
            self.expect(b',', "expected `,` or a closing bracket")?;
        }
        if self.peek()? == closing { Err(Stop::Invalid("trailing comma")) } else { Ok(true) }
    }

    /// `depth` is that of the mapping or sequence which holds the value.
    fn value(&mut self, object: &mut Object, key: &[u8], depth: usize) -> Result<()> {
        match self.peek()? {
            b'"' => object.json.extend_from_slice(self.string()?),
            b'{' | b'[' if depth + 1 >= MAX_LEVELS => return Err(Stop::Invalid("nested past the limit of 128 levels")),
            b'{' => {
                self.open(object)?;
                self.fields(object, key, depth + 1, true, false)?;
            }
            b'[' => {
                self.at += 1;
                object.json.push(b'[');
                let mut is_first = true;
                while self.has_more(b']', std::mem::take(&mut is_first))? {
                    let start = object.json.len();
                    self.value(object, key, depth + 1)?;
                    object.json.push(b',');
                    if object.leaves_out_item(key, depth, start) {
                        object.json.truncate(start);
                    }
                }
                close(object, b']');
            }
            _ => object.json.extend_from_slice(self.word()?),
        }
        Ok(())
    }

    /// A number, a boolean or null.
    fn word(&mut self) -> Result<&'a [u8]> {
        let rest = &self.text[self.at..];
        let length = rest.iter().position(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'+' | b'.'));
        let word = &rest[..length.ok_or(Stop::Incomplete)?];
        if !matches!(word, b"true" | b"false" | b"null") && serde_json::from_slice::<Number>(word).is_err() {
            return Err(Stop::Invalid("expected a value"));
        }
        self.at += word.len();
        Ok(word)
    }

    /// With its quotes. serde_json checks one that has anything but plain ASCII.
    fn string(&mut self) -> Result<&'a [u8]> {
        let rest = &self.text[self.at..];
        if rest.first() != Some(&b'"') {
            return Err(Stop::Invalid("expected a key"));
        }
        let (mut end, mut is_plain) = (1, true);
        loop {
            while let Some(word) = word_at(rest, end) {
                let plain = plain_bytes(word);
                end += plain;
                if plain < 8 {
                    break;
                }
            }
            match *rest.get(end).ok_or(Stop::Incomplete)? {
                b'"' => break,
                byte => (end, is_plain) = (end + if byte == b'\\' { 2 } else { 1 }, false),
            }
        }
        let quoted = &rest[..=end];
        if !is_plain && serde_json::from_slice::<String>(quoted).is_err() {
            return Err(Stop::Invalid("the string has an invalid escape or character"));
        }
        self.at += quoted.len();
        Ok(quoted)
    }

    fn expect(&mut self, byte: u8, complaint: &'static str) -> Result<()> {
        if self.peek()? != byte {
            return Err(Stop::Invalid(complaint));
        }
        self.at += 1;
        Ok(())
    }

    /// Passes space, and gives the byte after it.
    #[inline(always)]
    fn peek(&mut self) -> Result<u8> {
        loop {
            match *self.text.get(self.at).ok_or(Stop::Incomplete)? {
                byte @ b'!'.. => return Ok(byte),
                b'\n' => (self.at, self.lines, self.line_start) = (self.at + 1, self.lines + 1, self.at + 1),
                b' ' => self.at += word_at(self.text, self.at).map_or(1, |word| zero_bytes(word ^ each(b' '))),
                b'\t' | b'\r' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }
}

/// Every member is written with a comma after it.
fn close(object: &mut Object, bracket: u8) {
    object.json.pop_if(|last| *last == b',');
    object.json.push(bracket);
}

/// Eight bytes, with the first as the lowest.
#[inline(always)]
fn word_at(text: &[u8], at: usize) -> Option<u64> {
    text.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// How many of the first bytes are zero.
#[inline(always)]
fn zero_bytes(word: u64) -> usize {
    word.trailing_zeros() as usize / 8
}

/// How many of the first bytes are ASCII, and no control, quote or backslash. Subtracting from each byte sets the high
/// bit of the first that is too small.
#[inline(always)]
fn plain_bytes(word: u64) -> usize {
    let equal = |byte| (word ^ each(byte)).wrapping_sub(each(1));
    zero_bytes((word | word.wrapping_sub(each(b' ')) | equal(b'"') | equal(b'\\')) & each(0x80))
}
