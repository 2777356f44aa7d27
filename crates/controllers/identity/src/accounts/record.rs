//! What is kept of a ServiceAccount.

use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Name, Record, Resource, Uid, nullable};
use prost::Message;
use serde::Deserialize;

#[derive(Debug, PartialEq)]
pub(crate) struct ServiceAccount {
    pub(crate) meta: Meta,
    pub(crate) secrets: Box<[Name]>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Wire {
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "nullable")]
    secrets: Vec<Reference>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Reference {
    #[prost(string, tag = "3")]
    name: String,
}

impl ServiceAccount {
    pub(crate) fn lists(&self, secret: &str) -> bool {
        self.secrets.iter().any(|listed| listed == secret)
    }

    /// A reference without a UID is to any account of the name.
    pub(crate) fn answers_to(&self, uid: &Uid) -> bool {
        uid.is_empty() || *uid == self.meta.uid
    }
}

impl Record for ServiceAccount {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let secrets = model::decode::<Wire>(encoding, bytes)?.secrets.into_iter().map(|it| it.name.into()).collect();
        Ok(Decoded { record: Self { meta, secrets }, resource_version })
    }
}

impl Kind for ServiceAccount {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "serviceaccounts" };
}
