//! One page of a list, handed out object by object so that the page is never held whole.

use anyhow::anyhow;
use bytes::Bytes;
use model::Encoding;
use prost::Message;
use serde::Deserialize;
use tokio::time::Instant;

use super::{Fault, MAGIC, Reader};
use crate::{Result, target::Target};

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    /// The `continue` parameter for the next page. Empty on the last.
    #[prost(string, tag = "3")]
    #[serde(rename = "continue")]
    pub continue_token: String,
    /// How many objects the later pages hold, if the server knows.
    #[prost(int64, optional, tag = "4")]
    pub remaining_item_count: Option<i64>,
}

/// The objects of one page. Read it promptly: the server gives a list a minute.
pub struct Items {
    page: Page,
    pub(crate) target: Target,
    started: Instant,
}

impl Drop for Items {
    fn drop(&mut self) {
        self.target.meter().finished(self.started.elapsed(), 0, self.page.reader.position() as usize);
    }
}

impl Items {
    pub(crate) fn new(reader: Reader, target: Target, started: Instant) -> Self {
        Self { page: Page::new(reader), target, started }
    }

    pub fn encoding(&self) -> Encoding {
        self.page.reader.encoding
    }

    /// The next object, ready for `Record::decode`. A page that is cut short ends in an error, never in `None`.
    ///
    /// Not cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.page.next().await.map_err(|fault| fault.blame(&self.target))
    }

    /// The page's metadata, complete once [`Items::next`] has returned `None`.
    pub fn list_meta(&self) -> &ListMeta {
        &self.page.meta
    }
}

pub(super) struct Page {
    reader: Reader,
    place: Place,
    pub(super) meta: ListMeta,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    ProtobufFields { end: u64 },
    JsonFields { had_items: bool },
    JsonItems,
    End,
}

impl Page {
    pub(super) fn new(reader: Reader) -> Self {
        Self { reader, place: Place::Start, meta: ListMeta::default() }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            let place = self.place;
            self.place = match place {
                Place::Start if self.reader.encoding == Encoding::Protobuf => self.open_envelope().await?,
                Place::ProtobufFields { end } if self.reader.position() >= end => Place::End,
                Place::ProtobufFields { .. } => {
                    let (tag, length) = self.protobuf_field().await?;
                    let value = self.reader.take(length).await?;
                    match tag {
                        1 => self.meta = ListMeta::decode(value).map_err(Fault::malformed)?,
                        2 => return Ok(Some(value)),
                        _ => {}
                    }
                    self.place
                }
                Place::Start if self.skip_if(b'{').await? => Place::JsonFields { had_items: false },
                Place::Start => return Err(Fault::malformed("expected a list")),
                Place::JsonFields { had_items } if !self.skip_if(b'}').await? => self.json_field(had_items).await?,
                Place::JsonFields { had_items: true } => Place::End,
                // Some other object must not pass for an empty list.
                Place::JsonFields { had_items: false } => return Err(Fault::malformed("expected a list")),
                Place::JsonItems if self.skip_if(b']').await? => Place::JsonFields { had_items: true },
                Place::JsonItems => return self.reader.json_value().await.map(Some),
                // Reading to the end closes the stream without a reset.
                Place::End => return self.reader.rest().await.map(|_| None),
            };
        }
    }

    async fn open_envelope(&mut self) -> Result<Place, Fault> {
        if self.reader.take(MAGIC.len() as u64).await? != MAGIC {
            return Err(Fault::malformed("the protobuf prefix is missing"));
        }
        loop {
            match self.protobuf_field().await? {
                (2, length) => return Ok(Place::ProtobufFields { end: self.reader.position().saturating_add(length) }),
                (_, length) => self.reader.take(length).await?,
            };
        }
    }

    /// A tag and a length. Envelopes and lists have only length-delimited fields.
    async fn protobuf_field(&mut self) -> Result<(u64, u64), Fault> {
        match self.reader.varint().await? {
            key if key & 7 == 2 => Ok((key >> 3, self.reader.varint().await?)),
            _ => Err(Fault::malformed("expected a list")),
        }
    }

    async fn json_field(&mut self, had_items: bool) -> Result<Place, Fault> {
        let name = self.reader.json_value().await?;
        self.reader.json_peek(b":").await?;
        if name == r#""items""# && self.skip_if(b'[').await? {
            return Ok(Place::JsonItems);
        }
        let value = self.reader.json_value().await?;
        if name == r#""metadata""# {
            self.meta = serde_json::from_slice(&value).map_err(Fault::malformed)?;
        }
        Ok(Place::JsonFields { had_items: had_items || name == r#""items""# })
    }

    async fn skip_if(&mut self, bracket: u8) -> Result<bool, Fault> {
        match self.reader.json_peek(b",").await? {
            None => Err(Fault::Broken(anyhow!("the reply was cut short"))),
            Some(byte) if byte == bracket => self.reader.take(1).await.map(|_| true),
            Some(_) => Ok(false),
        }
    }
}
