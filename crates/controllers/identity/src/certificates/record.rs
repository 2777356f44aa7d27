//! What is kept of a CertificateSigningRequest.

use std::{collections::BTreeMap, sync::Arc};

use model::{Meta, Name, Text, json_record, nullable};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    document::Document,
    wire::{self, Details},
};

pub(super) const TYPE: [&str; 2] = ["certificates.k8s.io/v1", "CertificateSigningRequest"];
pub(super) const APPROVED: &str = "Approved";
pub(super) const DENIED: &str = "Denied";
pub(super) const FAILED: &str = "Failed";

#[derive(Debug, PartialEq)]
pub(super) struct Csr {
    pub(super) meta: Meta,
    pub(super) resource_version: Name,
    pub(super) created: Option<i64>,
    pub(super) conditions: Vec<Condition>,
    pub(super) is_issued: bool,
    /// Of the issued certificate, if it can be read.
    pub(super) expiry: Option<i64>,
    /// Absent once the request is issued, denied or failed.
    spec: Option<Arc<Spec>>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    #[serde(deserialize_with = "wire::bytes")]
    pub(super) request: Vec<u8>,
    pub(super) signer_name: String,
    pub(super) expiration_seconds: Option<i32>,
    pub(super) usages: Vec<String>,
    pub(super) username: String,
    pub(super) uid: String,
    pub(super) groups: Vec<String>,
    pub(super) extra: BTreeMap<String, Option<Vec<String>>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub(super) kind: Text,
    status: Option<Text>,
    pub(super) reason: Option<Text>,
    /// As text, since a client chooses it, and `Time` cannot hold all that the API server accepts.
    pub(super) last_update_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Details,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "wire::bytes")]
    certificate: Vec<u8>,
}

json_record!(Csr, "certificates.k8s.io", "certificatesigningrequests");

impl Csr {
    fn new(meta: Meta, Wire { metadata, spec, status: Status { conditions, certificate } }: Wire) -> Self {
        let is_issued = !certificate.is_empty();
        let is_open = !is_issued && !conditions.iter().any(|it| it.kind == DENIED || it.kind == FAILED);
        let expiry = tls::pem_blocks(&certificate, |_| true)
            .first()
            .and_then(|der| Some(x509_parser::parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp()));
        let created = metadata.creation_timestamp.map(|time| time.seconds);
        let spec = is_open.then(|| Arc::new(spec));
        Self { meta, resource_version: metadata.resource_version, created, conditions, is_issued, expiry, spec }
    }

    pub(super) fn approval(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == APPROVED)
    }

    /// The spec of a request that waits for a decision.
    pub(super) fn to_approve(&self) -> Option<Arc<Spec>> {
        self.spec.clone().filter(|_| self.approval().is_none())
    }

    /// The spec of a request that waits for its signer. Conditions from before Kubernetes 1.19 have no status.
    pub(super) fn to_sign(&self) -> Option<Arc<Spec>> {
        self.spec
            .clone()
            .filter(|_| matches!(self.approval().map(|it| it.status.as_deref()), Some(None | Some("" | "True"))))
    }
}

/// The server adds the times.
pub(super) fn add_condition(request: &mut Document, kind: &str, reason: &str, message: &str) {
    let condition = json!({"type": kind, "status": "True", "reason": reason, "message": message});
    match &mut request["status"]["conditions"] {
        Value::Array(conditions) => conditions.push(condition),
        none => *none = json!([condition]),
    }
}
