//! A certificate chain and its private key.

use std::{fmt, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    crypto::ring::sign::{any_ecdsa_type, any_supported_type},
    pki_types::PrivateKeyDer,
    sign::{CertifiedKey, SigningKey},
};
use x509_parser::{
    asn1_rs::{Any, FromDer, Tag},
    oid_registry::OID_KEY_TYPE_EC_PUBLIC_KEY,
};

use crate::{p521, parse_certificate, pem};

const MISMATCH: &str = "the key does not belong to the certificate";
pub(crate) const UNSUPPORTED: &str =
    "the key is damaged or of another type than RSA of 2,048 to 4,096 bits, P-256, P-384, P-521 or Ed25519";

#[derive(Clone)]
pub struct Identity {
    key: Arc<CertifiedKey>,
    expiry: i64,
}

impl Identity {
    /// Both are PEM, and may be one file. The key's form is read from its contents, whatever its label says.
    pub fn parse(certificates: &[u8], key: &[u8]) -> Result<Self> {
        let chain = pem::certificates(certificates);
        let leaf = parse_certificate(chain.first().context("found no PEM certificate")?);
        let leaf = leaf.ok().context("the certificate is damaged")?;
        let (der, public) = (&pem::private_key(key)?, leaf.public_key());
        let key = if public.algorithm.algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY {
            ecdsa_key(der, &public.subject_public_key.data)?
        } else {
            let key = any_key(der)?;
            ensure!(key.public_key().is_some_and(|own| *own == *public.raw), MISMATCH);
            key
        };
        let expiries = chain.iter().filter_map(|der| Some(parse_certificate(der).ok()?.validity().not_after));
        let expiry = expiries.fold(leaf.validity().not_after, Ord::min).timestamp();
        Ok(Self { key: CertifiedKey::new(chain, key).into(), expiry })
    }

    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        self.key.clone()
    }

    /// When the first certificate of the chain to expire does so, in Unix time.
    pub fn expiry(&self) -> i64 {
        self.expiry
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("expiry", &self.expiry).finish_non_exhaustive()
    }
}

pub(crate) fn any_key(der: &[u8]) -> Result<Arc<dyn SigningKey>> {
    PrivateKeyDer::try_from(der).ok().and_then(|der| any_supported_type(&der).ok()).context(UNSUPPORTED)
}

/// ring wants the public point inside the key, which Java and others leave out, so the certificate's is put there.
fn ecdsa_key(der: &[u8], point: &[u8]) -> Result<Arc<dyn SigningKey>> {
    // A point is one byte and two coordinates.
    let size = point.len() / 2;
    ensure!([32, 48, 66].contains(&size), UNSUPPORTED);
    let digits = private_scalar(der).context(MISMATCH)?.iter().copied().skip_while(|digit| *digit == 0);
    let digits: Vec<_> = digits.collect();
    let scalar = [vec![0; size.checked_sub(digits.len()).context(MISMATCH)?], digits].concat();
    if size == 66 {
        return Ok(Arc::new(p521::Key::new(&scalar, point).context(MISMATCH)?));
    }
    let public = element(0xa1, &element(0x03, &[&[0], point].concat()));
    let sec1 = element(0x30, &[element(0x02, &[1]), element(0x04, &scalar), public].concat());
    any_ecdsa_type(&PrivateKeyDer::Sec1(sec1.into())).ok().context(MISMATCH)
}

/// SEC 1 has a version and then the scalar. PKCS #8 has a version, an algorithm and then SEC 1.
pub(crate) fn private_scalar(der: &[u8]) -> Option<&[u8]> {
    fn octets_at(sequence: &[u8], index: usize) -> Option<&[u8]> {
        let mut rest = Any::from_der(sequence).ok()?.1.data;
        for _ in 0..index {
            rest = Any::from_der(rest).ok()?.0;
        }
        let (_, field) = Any::from_der(rest).ok()?;
        (field.tag() == Tag::OctetString).then_some(field.data)
    }
    octets_at(der, 1).or_else(|| octets_at(octets_at(der, 2)?, 1))
}

/// DER for fewer than 256 bytes.
fn element(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = contents.len() as u8;
    let head: &[u8] = if length < 0x80 { &[tag, length] } else { &[tag, 0x81, length] };
    [head, contents].concat()
}
