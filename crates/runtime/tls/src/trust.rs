//! Which servers a client believes. The rules are those of client-go's `transport/transport.go`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};

use crate::{Authorities, Identity, signatures};

#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    Only(Arc<Authorities>),
    /// The server must hold its certificate's key, and nothing else is checked.
    Anyone,
}

impl Trust {
    /// Without a PEM `bundle`, or with an empty one, the system's authorities are trusted.
    pub fn new(bundle: Option<&[u8]>, skip_verification: bool) -> Result<Self> {
        let authorities = match bundle {
            Some(_) if skip_verification => {
                bail!("a certificate authority cannot be combined with skipping verification")
            }
            None if skip_verification => return Ok(Self::Anyone),
            None | Some([]) => Authorities::of_system(),
            Some(bundle) => Authorities::parse(bundle),
        };
        Ok(Self::Only(authorities.context("certificate authority")?.into()))
    }

    /// For plain HTTP, which must not need the system's certificates.
    pub fn nobody() -> Self {
        Self::Only(Authorities::new(Vec::new()).into())
    }

    pub fn client_config(&self, identity: Option<&Identity>) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(signatures::provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring has suites for every version")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()));
        let mut config = match identity {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key())))
            }
            None => builder.with_no_client_auth(),
        };
        // Connections last, so stored sessions would only take memory.
        config.resumption = Resumption::disabled();
        config
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self {
            Self::Only(authorities) => authorities.verify_server(leaf, intermediates, name, now)?,
            Self::Anyone => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        signatures::verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        signatures::verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        signatures::ALGORITHMS.supported_schemes()
    }
}
