//! ECDSA on P-521, which ring lacks.

use p521::ecdsa::{
    self, Signature, VerifyingKey,
    signature::{Signer as _, hazmat::PrehashVerifier},
};
use ring::digest;
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, alg_id,
    },
    sign::{Signer, SigningKey, public_key_to_spki},
};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

pub(crate) static WITH_SHA256: Verifier = Verifier(alg_id::ECDSA_SHA256, &digest::SHA256);
pub(crate) static WITH_SHA384: Verifier = Verifier(alg_id::ECDSA_SHA384, &digest::SHA384);
pub(crate) static WITH_SHA512: Verifier = Verifier(alg_id::ECDSA_SHA512, &digest::SHA512);

#[derive(Debug)]
pub(crate) struct Verifier(AlgorithmIdentifier, &'static digest::Algorithm);

impl SignatureVerificationAlgorithm for Verifier {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.1, message);
        VerifyingKey::from_sec1_bytes(public_key)
            .and_then(|key| key.verify_prehash(hash.as_ref(), &Signature::from_der(signature)?))
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Key(ecdsa::SigningKey);

impl Key {
    /// `None` unless `scalar` is the private half of `point`.
    pub(crate) fn new(scalar: &[u8], point: &[u8]) -> Option<Self> {
        let key = ecdsa::SigningKey::from_slice(scalar).ok()?;
        (*key.verifying_key() == VerifyingKey::from_sec1_bytes(point).ok()?).then_some(Self(key))
    }

    /// No other curve has scalars of this size. Old versions of OpenSSL leave out a leading zero.
    pub(crate) fn from_scalar(scalar: &[u8]) -> Option<Self> {
        let padding = 66usize.checked_sub(scalar.len()).filter(|missing| *missing <= 1)?;
        ecdsa::SigningKey::from_slice(&[&[0][..padding], scalar].concat()).ok().map(Self)
    }
}

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false).as_bytes()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Signature =
            self.0.try_sign(message).map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
