//! The `Status` that explains a refusal.

use http::{HeaderMap, StatusCode, header};
use model::Encoding;
use prost::Message;
use serde::Deserialize;

use crate::ListMeta;

/// Enough of a proxy's error page to recognise it.
const QUOTED_CHARACTERS: usize = 200;

#[derive(Message, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    #[prost(message, optional, tag = "1")]
    pub(crate) metadata: Option<ListMeta>,
    #[prost(string, tag = "3")]
    pub(crate) message: String,
    #[prost(string, tag = "4")]
    pub(crate) reason: String,
    #[prost(message, optional, tag = "5")]
    pub(crate) details: Option<Details>,
    #[prost(int32, tag = "6")]
    pub(crate) code: i32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Details {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, repeated, tag = "4")]
    pub(crate) causes: Vec<Cause>,
    #[prost(int32, tag = "5")]
    pub(crate) retry_after_seconds: i32,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(crate) struct Cause {
    #[prost(string, tag = "1")]
    pub(crate) reason: String,
}

impl Status {
    pub(crate) fn parse(encoding: Encoding, object: &[u8]) -> Option<Self> {
        match encoding {
            Encoding::Json => serde_json::from_slice(object).ok(),
            Encoding::Protobuf => Self::decode(object).ok(),
        }
    }

    /// Makes do with the text of a `body` that held no `Status`.
    pub(crate) fn from_reply(code: u16, parsed: Option<Self>, body: &[u8]) -> Self {
        let mut status = parsed.unwrap_or_default();
        if status.message.is_empty() {
            status.message = String::from_utf8_lossy(body).trim().chars().take(QUOTED_CHARACTERS).collect();
        }
        if status.message.is_empty() {
            status.message = StatusCode::from_u16(code).ok().and_then(|c| c.canonical_reason()).unwrap_or("").into();
        }
        Self { code: code.into(), ..status }
    }

    pub(crate) fn with_retry_after(mut self, headers: &HeaderMap) -> Self {
        if let Some(seconds) = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
            self.details.get_or_insert_default().retry_after_seconds = seconds;
        }
        self
    }
}
