//! How objects, lists and watches look on the wire, in protobuf and in JSON.

mod list;
pub(crate) mod media;
mod reader;
#[cfg(test)]
mod tests;
mod watch;

use bytes::Bytes;
use model::Encoding;
use prost::{Message, encoding};

pub(crate) use self::reader::Reader;
pub use self::{
    list::{Items, ListMeta},
    watch::{Change, Watch},
};
use crate::{Error, ErrorKind, status::Status, target::Target};

const MAGIC: &[u8] = b"k8s\0";

/// Why a body could not be read.
pub(crate) enum Fault {
    Broken(anyhow::Error),
    Malformed(String),
}

impl Fault {
    fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }

    pub(crate) fn blame(self, target: &Target) -> Error {
        match self {
            Self::Broken(cause) => target.error(ErrorKind::NoAnswer, cause),
            Self::Malformed(cause) => target.error(ErrorKind::Undecodable, format_args!("unreadable reply: {cause}")),
        }
    }
}

/// `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    object: Bytes,
}

/// The object inside a body, without a copy.
pub(crate) fn unwrap(encoding: Encoding, body: Bytes) -> Result<Bytes, Fault> {
    match encoding {
        Encoding::Json => Ok(body),
        Encoding::Protobuf if body.starts_with(MAGIC) => {
            Ok(Envelope::decode(body.slice(MAGIC.len()..)).map_err(Fault::malformed)?.object)
        }
        Encoding::Protobuf => Err(Fault::malformed("the protobuf prefix is missing")),
    }
}

/// The `Status` in the body of a refusal.
pub(crate) fn refusal(code: u16, encoding: Encoding, body: Bytes) -> Status {
    let parsed = unwrap(encoding, body.clone()).ok().and_then(|object| Status::parse(encoding, &object));
    Status::from_reply(code, parsed, &body)
}

pub(crate) fn envelop(api_version: &str, kind: &str, message: &[u8]) -> Vec<u8> {
    let field_length = |text: &str| 1 + prost::length_delimiter_len(text.len()) + text.len();
    let start_field = |body: &mut Vec<u8>, tag, length: usize| {
        encoding::encode_key(tag, encoding::WireType::LengthDelimited, body);
        encoding::encode_varint(length as u64, body);
    };
    let mut body = Vec::with_capacity(64 + message.len());
    body.extend(MAGIC);
    start_field(&mut body, 1, field_length(api_version) + field_length(kind));
    for (tag, text) in [(1, api_version), (2, kind)] {
        start_field(&mut body, tag, text.len());
        body.extend(text.as_bytes());
    }
    start_field(&mut body, 2, message.len());
    body.extend(message);
    body
}
