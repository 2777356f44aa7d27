//! What each built-in signer may issue, whoever approved it.
//!
//! The rules and messages are those of `pkg/apis/certificates/helpers.go` and `pkg/controller/certificates/signer`.

use super::x509::{AltName, Request};

const SIGNATURE: &str = "digital signature";
const ENCIPHERMENT: &str = "key encipherment";
const CLIENT: &str = "client auth";
const SERVER: &str = "server auth";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SignerName {
    KubeletClient,
    KubeletServing,
    ApiServerClient,
    LegacyUnknown,
}

impl SignerName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "kubernetes.io/kube-apiserver-client-kubelet" => Self::KubeletClient,
            "kubernetes.io/kubelet-serving" => Self::KubeletServing,
            "kubernetes.io/kube-apiserver-client" => Self::ApiServerClient,
            "kubernetes.io/legacy-unknown" => Self::LegacyUnknown,
            _ => return None,
        })
    }

    /// The error says which rule is broken.
    pub(super) fn check(self, request: &Request, usages: &[String]) -> Result<(), String> {
        let has = |kind| request.alt_names.iter().any(|(named, _)| *named == kind);
        let without = |kind, word| require(!has(kind), &format!("{word} subjectAltNames are not allowed"));
        let is_in_nodes = request.subject.organizations() == ["system:nodes"];
        let in_nodes = require(is_in_nodes, "subject organization is not system:nodes");
        let is_node = request.subject.common_name().starts_with("system:node:");
        let node = require(is_node, "subject common name does not begin with system:node:");
        match self {
            Self::KubeletClient => {
                in_nodes?;
                without(AltName::Dns, "DNS")?;
                without(AltName::Email, "Email")?;
                without(AltName::Ip, "IP")?;
                without(AltName::Uri, "URI")?;
                node.and(kubelet_usages(usages, CLIENT))
            }
            Self::KubeletServing => {
                in_nodes?;
                require(has(AltName::Dns) || has(AltName::Ip), "DNS or IP subjectAltName is required")?;
                without(AltName::Email, "Email")?;
                without(AltName::Uri, "URI")?;
                kubelet_usages(usages, SERVER).and(node)
            }
            Self::ApiServerClient => match other_usage(usages, CLIENT) {
                Some(usage) => Err(format!("invalid usage for client certificate: {usage}")),
                None => {
                    require(has_usage(usages, CLIENT), "missing required usage for client certificate: client auth")
                }
            },
            Self::LegacyUnknown => Ok(()),
        }
    }
}

fn kubelet_usages(usages: &[String], purpose: &str) -> Result<(), String> {
    let mut all = [SIGNATURE, ENCIPHERMENT, purpose];
    all.sort_unstable();
    let is_exact = has_usage(usages, SIGNATURE) && has_usage(usages, purpose) && other_usage(usages, purpose).is_none();
    require(is_exact, &format!("usages did not match [{}]", all.join(" ")))
}

fn has_usage(usages: &[String], wanted: &str) -> bool {
    usages.iter().any(|usage| usage == wanted)
}

fn other_usage<'a>(usages: &'a [String], purpose: &str) -> Option<&'a String> {
    usages.iter().find(|usage| ![SIGNATURE, ENCIPHERMENT, purpose].contains(&usage.as_str()))
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
