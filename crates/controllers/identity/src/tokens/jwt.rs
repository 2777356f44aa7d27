//! Signs the tokens that Secrets hold. Their form is that of `pkg/serviceaccount/jwt.go` and `legacy.go`.

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use model::Meta;
use serde_json::json;
use tls::{PrivateKey, SignatureAlgorithm};

use crate::wire::digest;

#[derive(Debug)]
pub(super) struct Issuer {
    key: PrivateKey,
    header: String,
    /// The size of each of an ECDSA signature's two numbers.
    scalar_size: Option<usize>,
}

impl Issuer {
    pub(super) fn new(pem: &[u8]) -> Result<Self> {
        let key = PrivateKey::parse(pem)?;
        let (algorithm, scalar_size) = match key.algorithm() {
            SignatureAlgorithm::RsaSha256 => ("RS256", None),
            SignatureAlgorithm::P256Sha256 => ("ES256", Some(32)),
            SignatureAlgorithm::P384Sha384 => ("ES384", Some(48)),
            SignatureAlgorithm::P521Sha512 => ("ES512", Some(66)),
            SignatureAlgorithm::Ed25519 => bail!("the API server accepts only tokens signed with RSA or ECDSA"),
        };
        let header = json!({"alg": algorithm, "kid": BASE64.encode(digest(key.public_key()))});
        Ok(Self { key, header: BASE64.encode(header.to_string()), scalar_size })
    }

    pub(super) fn issue(&self, account: &Meta, secret: &str) -> Result<String> {
        let claims = json!({
            "iss": "kubernetes/serviceaccount",
            "kubernetes.io/serviceaccount/namespace": account.namespace,
            "kubernetes.io/serviceaccount/secret.name": secret,
            "kubernetes.io/serviceaccount/service-account.name": account.name,
            "kubernetes.io/serviceaccount/service-account.uid": account.uid,
            "sub": format!("system:serviceaccount:{}:{}", account.namespace, account.name),
        });
        let message = format!("{}.{}", self.header, BASE64.encode(claims.to_string()));
        let mut signature = self.key.sign(message.as_bytes())?;
        if let Some(size) = self.scalar_size {
            signature = side_by_side(&signature, size).context("the signature is malformed")?;
        }
        Ok(format!("{message}.{}", BASE64.encode(signature)))
    }
}

/// A JWS has an ECDSA signature as two numbers of a fixed size, and not in DER.
fn side_by_side(der: &[u8], size: usize) -> Option<Vec<u8>> {
    let numbers = yasna::parse_der(der, |der| der.collect_sequence_of(|number| number.read_bigint_bytes())).ok()?;
    let mut joined = Vec::new();
    for (number, _) in &numbers {
        let digits = number.strip_prefix(&[0]).unwrap_or(number);
        joined.resize(joined.len() + size.checked_sub(digits.len())?, 0);
        joined.extend(digits);
    }
    Some(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_signed_numbers_get_the_fixed_size() {
        assert_eq!(side_by_side(&[0x30, 8, 2, 1, 7, 2, 3, 0, 0x80, 1], 2).unwrap(), [0, 7, 0x80, 1]);
    }
}
