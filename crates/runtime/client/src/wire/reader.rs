//! Cuts a body into pieces as it arrives. A piece is copied only if it spans chunks.

use anyhow::anyhow;
use bytes::{Buf, Bytes};
use model::Encoding;
use tokio::time::{Instant, timeout_at};

use super::Fault;
use crate::transport::Body;

/// Far above anything etcd stores, so only a corrupt length or a runaway body meets it.
const LARGEST_PIECE: usize = 128 << 20;

pub(crate) struct Reader {
    pub(crate) encoding: Encoding,
    body: Body,
    chunk: Bytes,
    received: u64,
    deadline: Instant,
}

impl Reader {
    pub(crate) fn new(body: Body, encoding: Encoding, deadline: Instant) -> Self {
        Self { encoding, body, chunk: Bytes::new(), received: 0, deadline }
    }

    /// How many bytes have been consumed.
    pub(super) fn position(&self) -> u64 {
        self.received - self.chunk.len() as u64
    }

    /// Waits until there is something to consume. False at the end of the body.
    pub(super) async fn has_more(&mut self) -> Result<bool, Fault> {
        while self.chunk.is_empty() {
            // Even an empty slice would pin the connection's read buffer while a quiet watch waits.
            self.chunk = Bytes::new();
            let next = timeout_at(self.deadline, self.body.chunk()).await;
            let Some(chunk) = next.unwrap_or_else(|_| Err(anyhow!("the reply timed out"))).map_err(Fault::Broken)?
            else {
                return Ok(false);
            };
            self.received += chunk.len() as u64;
            self.chunk = chunk;
        }
        Ok(true)
    }

    async fn expect_more(&mut self) -> Result<(), Fault> {
        if self.has_more().await? { Ok(()) } else { Err(Fault::Broken(anyhow!("the reply was cut short"))) }
    }

    pub(super) async fn take(&mut self, length: u64) -> Result<Bytes, Fault> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        check_size(length)?;
        if length > 0 {
            self.expect_more().await?;
        }
        if length <= self.chunk.len() {
            return Ok(self.chunk.split_to(length));
        }
        let mut piece = Vec::with_capacity(length);
        while piece.len() < length {
            self.expect_more().await?;
            let available = self.chunk.len().min(length - piece.len());
            self.move_into(&mut piece, available);
        }
        Ok(piece.into())
    }

    pub(crate) async fn rest(&mut self) -> Result<Bytes, Fault> {
        self.has_more().await?;
        let first = std::mem::take(&mut self.chunk);
        if !self.has_more().await? {
            return Ok(first);
        }
        let mut whole = Vec::from(first);
        while self.has_more().await? {
            self.move_into(&mut whole, self.chunk.len());
            check_size(whole.len())?;
        }
        Ok(whole.into())
    }

    pub(super) async fn varint(&mut self) -> Result<u64, Fault> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            self.expect_more().await?;
            let byte = self.chunk.get_u8();
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Fault::malformed("a number is too long"))
    }

    /// Skips whitespace and `separators`, and returns the next byte without consuming it.
    pub(super) async fn json_peek(&mut self, separators: &[u8]) -> Result<Option<u8>, Fault> {
        while self.has_more().await? {
            match self.chunk[0] {
                byte if byte.is_ascii_whitespace() || separators.contains(&byte) => self.chunk.advance(1),
                byte => return Ok(Some(byte)),
            }
        }
        Ok(None)
    }

    /// Finds the end of the JSON value that starts here, without parsing it.
    pub(super) async fn json_value(&mut self) -> Result<Bytes, Fault> {
        let (mut scan, mut piece) = (JsonScan::default(), Vec::new());
        loop {
            self.expect_more().await?;
            match scan.end_within(&self.chunk) {
                Some(0) if piece.is_empty() => return Err(Fault::malformed("expected a JSON value")),
                Some(end) if piece.is_empty() => return Ok(self.chunk.split_to(end)),
                Some(end) => {
                    self.move_into(&mut piece, end);
                    return Ok(piece.into());
                }
                None => self.move_into(&mut piece, self.chunk.len()),
            }
            check_size(piece.len())?;
        }
    }

    fn move_into(&mut self, piece: &mut Vec<u8>, length: usize) {
        piece.extend_from_slice(&self.chunk[..length]);
        self.chunk.advance(length);
    }
}

fn check_size(length: usize) -> Result<(), Fault> {
    if length > LARGEST_PIECE {
        return Err(Fault::Malformed(format!("an object is larger than {} MiB", LARGEST_PIECE >> 20)));
    }
    Ok(())
}

#[derive(Default)]
struct JsonScan {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonScan {
    fn end_within(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, byte) in bytes.iter().enumerate() {
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (true, b'"') if self.depth == 0 => return Some(at + 1),
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']' | b',') if self.depth == 0 => return Some(at),
                (false, b'}' | b']') if self.depth == 1 => return Some(at + 1),
                (false, b'}' | b']') => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}
