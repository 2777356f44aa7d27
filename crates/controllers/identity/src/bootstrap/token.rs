//! What is kept of a Secret of type `bootstrap.kubernetes.io/token`.
//!
//! The rules are those of `pkg/controller/bootstrap/util.go` and cluster-bootstrap's `token/jws/jws.go`.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use controller::{Controller, Query, Watch};
use model::{Meta, Name, Parts, json_record, nullable};
use ring::hmac;
use serde::Deserialize;

use crate::{
    time::parse_time,
    wire::{self, Details},
};

#[derive(Debug, PartialEq)]
pub(super) struct BootstrapToken {
    pub(super) meta: Meta,
    pub(super) resource_version: Name,
    /// One that cannot be read has passed, as the API server has it too.
    pub(super) expiry: Option<i64>,
    /// Present if the token is well formed and meant for signing.
    pub(super) key: Option<SigningKey>,
}

/// The token's ID, and HMAC's two digests of its secret. They can sign, but cannot log in, and `Debug` omits them.
#[derive(Debug)]
pub(super) struct SigningKey {
    pub(super) id: Name,
    hmac: hmac::Key,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Details,
    #[serde(deserialize_with = "nullable")]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Data {
    #[serde(deserialize_with = "wire::bytes")]
    token_id: Vec<u8>,
    #[serde(deserialize_with = "wire::bytes")]
    token_secret: Vec<u8>,
    #[serde(deserialize_with = "wire::bytes")]
    expiration: Vec<u8>,
    #[serde(deserialize_with = "wire::bytes")]
    usage_bootstrap_signing: Vec<u8>,
}

json_record!(BootstrapToken, "", "secrets");

impl BootstrapToken {
    fn new(meta: Meta, Wire { metadata, data }: Wire) -> Self {
        let is_id = |id: &&str| id.len() == 6 && id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
        let id = meta.name.strip_prefix("bootstrap-token-").filter(is_id).filter(|id| id.as_bytes() == data.token_id);
        let id = id.filter(|_| !data.token_secret.is_empty() && data.usage_bootstrap_signing == b"true");
        let key =
            id.map(|id| SigningKey { id: id.into(), hmac: hmac::Key::new(hmac::HMAC_SHA256, &data.token_secret) });
        let expiry = (!data.expiration.is_empty())
            .then(|| str::from_utf8(&data.expiration).ok().and_then(parse_time).unwrap_or(i64::MIN));
        Self { meta, resource_version: metadata.resource_version, expiry, key }
    }

    pub(super) fn watch<C: Controller>() -> Watch<C, Self> {
        Watch::of(
            Query::of::<Self>().namespace("kube-system").fields("type=bootstrap.kubernetes.io/token"),
            Parts::NONE,
        )
    }
}

impl SigningKey {
    /// A JWS without its payload. kubeadm compares it as text, so the header must be spelt exactly so.
    pub(super) fn sign(&self, content: &str) -> String {
        let header = BASE64.encode(format!(r#"{{"alg":"HS256","kid":"{}"}}"#, self.id));
        let signature = hmac::sign(&self.hmac, format!("{header}.{}", BASE64.encode(content)).as_bytes());
        format!("{header}..{}", BASE64.encode(signature))
    }
}

impl PartialEq for SigningKey {
    fn eq(&self, other: &Self) -> bool {
        self.sign("") == other.sign("")
    }
}
