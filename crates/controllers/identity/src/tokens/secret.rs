//! What is kept of a Secret of type `kubernetes.io/service-account-token`.

use std::sync::Arc;

use controller::{Controller, Index, Query, Store, Watch};
use model::{Meta, Name, Parts, Text, Uid, json_record, nullable};
use serde::Deserialize;

use crate::wire::{self, Details, Digest, digest};

pub(super) const TYPE: [&str; 2] = ["v1", "Secret"];
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
pub(super) const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
pub(crate) const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
pub(crate) const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";

#[derive(Debug, PartialEq)]
pub(crate) struct TokenSecret {
    pub(crate) meta: Meta,
    pub(crate) resource_version: Name,
    pub(crate) created: Option<i64>,
    pub(crate) account: Name,
    /// Empty if it is not stated.
    pub(crate) account_uid: Uid,
    pub(crate) last_used: Option<Name>,
    pub(crate) invalid_since: Option<Name>,
    pub(super) has_token: bool,
    pub(super) has_namespace: bool,
    pub(super) ca: Digest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Details,
    #[serde(deserialize_with = "nullable")]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    #[serde(deserialize_with = "wire::bytes")]
    token: Vec<u8>,
    #[serde(deserialize_with = "wire::bytes")]
    namespace: Vec<u8>,
    #[serde(deserialize_with = "wire::bytes", rename = "ca.crt")]
    ca: Vec<u8>,
}

json_record!(TokenSecret, "", "secrets");

impl TokenSecret {
    fn new(meta: Meta, Wire { metadata, data }: Wire) -> Self {
        let annotation = |key| metadata.annotations.get(key).map_or("", String::as_str);
        Self {
            meta,
            created: metadata.creation_timestamp.as_ref().map(|time| time.seconds),
            account: annotation(ACCOUNT_NAME).into(),
            account_uid: annotation(ACCOUNT_UID).into(),
            last_used: metadata.labels.get(LAST_USED).map(Name::from),
            invalid_since: metadata.labels.get(INVALID_SINCE).map(Name::from),
            resource_version: metadata.resource_version,
            has_token: !data.token.is_empty(),
            has_namespace: !data.namespace.is_empty(),
            ca: digest(&data.ca),
        }
    }

    pub(crate) fn watch<C: Controller>() -> Watch<C, Self> {
        Watch::of(Query::of::<Self>().fields("type=kubernetes.io/service-account-token"), Parts::NONE)
    }
}

/// Token Secrets by the account that they name.
pub(crate) struct ByAccount(Index<(Text, Name), TokenSecret>);

impl ByAccount {
    pub(crate) fn new(secrets: &Store<TokenSecret>) -> Self {
        Self(secrets.index(|secret| [(secret.meta.namespace.clone(), secret.account.clone())]))
    }

    pub(crate) fn of(&self, account: &Meta) -> Vec<Arc<TokenSecret>> {
        self.0.get(&(account.namespace.clone(), account.name.clone()))
    }
}
