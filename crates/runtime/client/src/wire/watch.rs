//! The events of a watch.

use bytes::{Buf, Bytes};
use model::Encoding;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Fault, Reader};
use crate::status::Status;
use crate::{Result, target::Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

pub struct Watch {
    reader: Reader,
    target: Target,
}

impl Watch {
    pub(crate) fn new(reader: Reader, target: Target) -> Self {
        Self { reader, target }
    }

    pub fn encoding(&self) -> Encoding {
        self.reader.encoding
    }

    /// The next change and its object, or `None` once the server has ended the watch. An `ERROR` event is an `Err`.
    ///
    /// Not cancel-safe.
    pub async fn next(&mut self) -> Result<Option<(Change, Bytes)>> {
        let event = next_event(&mut self.reader).await.map_err(|fault| fault.blame(&self.target))?;
        match event {
            None => Ok(None),
            Some((Some(change), object)) => Ok(Some((change, object))),
            Some((None, object)) => Err(match Status::parse(self.encoding(), &object) {
                Some(status) => self.target.refused(status),
                None => Fault::malformed("an error event holds no Status").blame(&self.target),
            }),
        }
    }
}

#[derive(Message)]
struct ProtobufEvent {
    #[prost(bytes = "bytes", tag = "1")]
    change: Bytes,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    #[serde(rename = "type")]
    change: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// An event without a [`Change`] is an error event.
pub(super) async fn next_event(reader: &mut Reader) -> Result<Option<(Option<Change>, Bytes)>, Fault> {
    let encoding = reader.encoding;
    match encoding {
        Encoding::Protobuf if reader.has_more().await? => {
            let length = reader.take(4).await?.get_u32();
            let event = ProtobufEvent::decode(reader.take(length.into()).await?).map_err(Fault::malformed)?;
            Ok(Some((change(&event.change)?, super::unwrap(Encoding::Protobuf, event.object.raw)?)))
        }
        Encoding::Json if reader.json_peek(b"").await?.is_some() => {
            let line = reader.json_value().await?;
            let event: JsonEvent = serde_json::from_slice(&line).map_err(Fault::malformed)?;
            Ok(Some((change(event.change.as_bytes())?, line.slice_ref(event.object.get().as_bytes()))))
        }
        _ => Ok(None),
    }
}

fn change(name: &[u8]) -> Result<Option<Change>, Fault> {
    match name {
        b"ADDED" => Ok(Some(Change::Added)),
        b"MODIFIED" => Ok(Some(Change::Modified)),
        b"DELETED" => Ok(Some(Change::Deleted)),
        b"BOOKMARK" => Ok(Some(Change::Bookmark)),
        b"ERROR" => Ok(None),
        other => Err(Fault::Malformed(format!("unknown event type {:?}", String::from_utf8_lossy(other)))),
    }
}
