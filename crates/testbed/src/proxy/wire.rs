//! The little that the proxy must know of Kubernetes' encodings.

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use prost::Message;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    /// Takes one whole watch event, with its framing, off the front of `buffer`.
    pub(super) fn take_event(self, buffer: &mut BytesMut) -> Option<Bytes> {
        let length = match self {
            Self::Json => find(buffer, b"\n")? + 1,
            Self::Protobuf => u32::from_be_bytes(*buffer.first_chunk()?) as usize + 4,
        };
        (length <= buffer.len()).then(|| buffer.split_to(length).freeze())
    }

    pub(super) fn error_event(self, code: u16) -> Bytes {
        match self {
            Self::Json => format!("{}\n", json!({"type": "ERROR", "object": status(code)})).into(),
            Self::Protobuf => {
                let (status, message, reason) = ("Failure".to_owned(), MESSAGE.to_owned(), reason(code));
                let status = Status { status, message, reason, code: code.into() }.encode_to_vec();
                let object = [b"k8s\0", &*pair(&pair(b"v1", b"Status"), &status)].concat();
                let event = pair(b"ERROR", &pair(&object, b""));
                [&(event.len() as u32).to_be_bytes(), &*event].concat().into()
            }
        }
    }
}

const MESSAGE: &str = "injected by the fault proxy";

pub(super) fn status(code: u16) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {},
        "status": "Failure", "message": MESSAGE, "reason": reason(code), "code": code,
    })
}

fn reason(code: u16) -> String {
    match code {
        410 => "Expired".to_owned(),
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        504 => "Timeout".to_owned(),
        _ => StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or("").replace(' ', ""),
    }
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    status: String,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

/// `WatchEvent`, `RawExtension`, `Unknown` and `TypeMeta` all have this shape.
fn pair(first: &[u8], second: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    for (tag, field) in [(1, first), (2, second)] {
        prost::encoding::bytes::encode(tag, &field.to_vec(), &mut message);
    }
    message
}

pub(super) fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    (0..=bytes.len()).find(|&start| bytes[start..].starts_with(part))
}

pub(super) fn replace(mut bytes: &[u8], from: &[u8], to: &[u8]) -> Bytes {
    let mut parts = Vec::new();
    while let Some(start) = find(bytes, from) {
        parts.extend([&bytes[..start], to]);
        bytes = &bytes[start + from.len()..];
    }
    parts.push(bytes);
    parts.concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_found_however_the_bytes_arrive() {
        for encoding in [Encoding::Json, Encoding::Protobuf] {
            let events = [encoding.error_event(410), encoding.error_event(500)];
            for size in [1, 7, 1000] {
                let (mut buffer, mut found) = (BytesMut::new(), Vec::new());
                for chunk in events.concat().chunks(size) {
                    buffer.extend_from_slice(chunk);
                    found.extend(std::iter::from_fn(|| encoding.take_event(&mut buffer)));
                }
                assert_eq!(found, events);
            }
        }
    }
}
