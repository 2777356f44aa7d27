//! Client certificates. The handshake proves only that the caller holds the key. Each request then checks the chain,
//! so that expiry and a change of CA also reach open connections.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use sha2::{Digest, Sha256};
use x509_parser::x509::AttributeTypeAndValue;

use super::{
    certificate::{certificates, expiry},
    provider,
};

/// The attribute of a subject in which Kubernetes keeps a user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

static EXPIRY: LazyLock<metrics::Gauges<1>> = LazyLock::new(|| {
    let name = "sternpost_serving_client_ca_expiration_timestamp_seconds";
    metrics::gauges(name, "When the last CA of a bundle for client certificates expires, in Unix time", ["file"])
});

/// A bundle of CAs.
pub(crate) struct Authorities(Arc<dyn ClientCertVerifier>);

/// Whom a verified certificate names.
pub(crate) struct Subject {
    pub(crate) common_name: String,
    pub(crate) organizations: Vec<String>,
    pub(crate) uid: String,
    /// The certificate's SHA-256, in hex.
    pub(crate) fingerprint: String,
}

impl Authorities {
    pub(crate) fn parse(file: &str, pem: &[u8]) -> Result<Self> {
        let (mut roots, mut expires) = (RootCertStore::empty(), i64::MIN);
        for certificate in certificates(pem)? {
            expires = expires.max(expiry(&certificate)?);
            roots.add(certificate)?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build()?;
        EXPIRY.with([file]).set(expires);
        Ok(Self(verifier))
    }

    /// `None` unless the chain leads to one of these CAs, is valid now, and may be used by a client.
    pub(crate) fn verify(&self, chain: &[CertificateDer]) -> Option<Subject> {
        let (leaf, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let subject = parsed.subject();
        let text = |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(String::from);
        let uid = subject.iter_attributes().find(|attribute| attribute.attr_type().to_id_string() == UID_ATTRIBUTE);
        Some(Subject {
            // Of several, Go takes the last.
            common_name: subject.iter_common_name().last().and_then(text).unwrap_or_default(),
            organizations: subject.iter_organization().map(text).collect::<Option<_>>()?,
            uid: uid.and_then(text).unwrap_or_default(),
            fingerprint: format!("{:x}", Sha256::digest(leaf)),
        })
    }
}

/// Lets any certificate through the handshake if the caller holds its key. It grants nothing.
#[derive(Debug)]
pub(super) struct AnyKeyHolder {
    algorithms: WebPkiSupportedAlgorithms,
    ask: bool,
}

impl AnyKeyHolder {
    pub(super) fn new(provider: &CryptoProvider, ask: bool) -> Self {
        Self { algorithms: provider.signature_verification_algorithms, ask }
    }
}

impl ClientCertVerifier for AnyKeyHolder {
    fn offer_client_auth(&self) -> bool {
        self.ask
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
