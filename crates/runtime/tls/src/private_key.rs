//! A key that signs certificates and tokens.

use std::fmt;

use anyhow::{Context, Result};
use rustls::{
    SignatureScheme,
    sign::{Signer, SigningKey},
};

use crate::{Identity, identity, p521, pem};

/// What Go signs with, for each type of key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureAlgorithm {
    RsaSha256,
    P256Sha256,
    P384Sha384,
    P521Sha512,
    Ed25519,
}

const SCHEMES: [(SignatureScheme, SignatureAlgorithm); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, SignatureAlgorithm::RsaSha256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, SignatureAlgorithm::P256Sha256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, SignatureAlgorithm::P384Sha384),
    (SignatureScheme::ECDSA_NISTP521_SHA512, SignatureAlgorithm::P521Sha512),
    (SignatureScheme::ED25519, SignatureAlgorithm::Ed25519),
];

pub struct PrivateKey {
    signer: Box<dyn Signer>,
    algorithm: SignatureAlgorithm,
    public_key: Vec<u8>,
}

impl PrivateKey {
    /// Reads PKCS #1, SEC 1 or PKCS #8 from PEM. A P-256 or P-384 key must hold its public point.
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let der = pem::private_key(pem)?;
        match identity::private_scalar(&der).and_then(p521::Key::from_scalar) {
            Some(key) => Self::new(&key),
            None => Self::new(&*identity::any_key(&der)?),
        }
    }

    pub fn of(identity: &Identity) -> Result<Self> {
        Self::new(&*identity.certified_key().key)
    }

    fn new(key: &dyn SigningKey) -> Result<Self> {
        let chosen = SCHEMES.iter().find_map(|(scheme, algorithm)| Some((key.choose_scheme(&[*scheme])?, *algorithm)));
        let ((signer, algorithm), public_key) = chosen.zip(key.public_key()).context(identity::UNSUPPORTED)?;
        Ok(Self { signer, algorithm, public_key: public_key.to_vec() })
    }

    pub fn algorithm(&self) -> SignatureAlgorithm {
        self.algorithm
    }

    /// A `SubjectPublicKeyInfo`, in DER.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    /// It may take milliseconds. An ECDSA signature is in DER.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(self.signer.sign(message)?)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateKey").field("algorithm", &self.algorithm).finish_non_exhaustive()
    }
}
