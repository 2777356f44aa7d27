//! The signature algorithms, and checks that read only the public key of a certificate, so that any version will do.

use std::sync::LazyLock;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer},
};
use webpki::RawPublicKeyEntity;
use x509_parser::certificate::X509Certificate;

use crate::{p521, parse_certificate};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// ring's, and P-521.
pub(crate) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let ring = ring_provider().signature_verification_algorithms;
    let added: [(_, Algorithm); 3] = [
        (SignatureScheme::ECDSA_NISTP256_SHA256, &p521::WITH_SHA256),
        (SignatureScheme::ECDSA_NISTP384_SHA384, &p521::WITH_SHA384),
        (SignatureScheme::ECDSA_NISTP521_SHA512, &p521::WITH_SHA512),
    ];
    let mut mapping = ring.mapping.to_vec();
    for (scheme, algorithm) in added {
        match mapping.iter_mut().find(|(known, _)| *known == scheme) {
            // In TLS 1.2 a scheme names only the hash. TLS 1.3 uses only a scheme's first algorithm.
            Some((_, algorithms)) => *algorithms = [algorithms, &[algorithm][..]].concat().leak(),
            // Last, since a TLS 1.2 peer would take it to allow SHA-512 with the other curves.
            None => mapping.push((scheme, vec![algorithm].leak())),
        }
    }
    let all = [ring.all, &added.map(|(_, algorithm)| algorithm)].concat();
    WebPkiSupportedAlgorithms { all: all.leak(), mapping: mapping.leak() }
});

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is far smaller than aws-lc-rs")]
fn ring_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn provider() -> CryptoProvider {
    CryptoProvider { signature_verification_algorithms: *ALGORITHMS, ..ring_provider() }
}

pub(crate) fn is_signed_by(
    signer: &X509Certificate,
    algorithms: &[Algorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    verifies_with(algorithms, signer.public_key().raw, message, signature)
}

/// Whether the holder of a `SubjectPublicKeyInfo` signed `message`, with any algorithm that is accepted in TLS.
pub fn verifies(public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    verifies_with(ALGORITHMS.all, public_key, message, signature)
}

fn verifies_with(algorithms: &[Algorithm], public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    RawPublicKeyEntity::try_from(&SubjectPublicKeyInfoDer::from(public_key)).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

/// Checks that the peer holds the key of `certificate`.
pub fn verify_tls12_signature(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let scheme = ALGORITHMS.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
    let algorithms = scheme.map_or(&[][..], |(_, algorithms)| algorithms);
    if !is_signed_by(&parse_certificate(certificate)?, algorithms, message, signed.signature()) {
        return Err(CertificateError::BadSignature.into());
    }
    Ok(HandshakeSignatureValid::assertion())
}

/// Checks that the peer holds the key of `certificate`.
pub fn verify_tls13_signature(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let certificate = parse_certificate(certificate)?;
    verify_tls13_signature_with_raw_key(message, &certificate.public_key().raw.into(), signed, &ALGORITHMS)
}
