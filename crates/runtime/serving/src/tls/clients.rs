//! Client certificates. The handshake proves only that the caller holds the key. Each request then checks the chain,
//! so that expiry and a change of CA also reach open connections.

use std::sync::LazyLock;

use anyhow::Result;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use sha2::{Digest, Sha256};
use x509_parser::x509::AttributeTypeAndValue;

/// The attribute of a subject in which Kubernetes keeps a user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

static EXPIRY: LazyLock<metrics::Gauges<1>> = LazyLock::new(|| {
    let name = "sternpost_serving_client_ca_expiration_timestamp_seconds";
    metrics::gauges(name, "When the last CA of a bundle for client certificates expires, in Unix time", ["file"])
});

/// A bundle of CAs.
pub(crate) struct Authorities(tls::Authorities);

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
        let authorities = tls::Authorities::parse(pem)?;
        EXPIRY.with([file]).set(authorities.expiry());
        Ok(Self(authorities))
    }

    /// `None` unless the chain leads to one of these CAs, is valid now, and may be used by a client.
    pub(crate) fn verify(&self, chain: &[CertificateDer]) -> Option<Subject> {
        let leaf = chain.first().filter(|_| self.0.verifies_client(chain, UnixTime::now()))?;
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
        tls::verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        tls::verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
