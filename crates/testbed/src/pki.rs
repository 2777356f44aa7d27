use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier, WantsVersions};
use serde_json::{Value, json};

use crate::objects::text;

/// A throwaway certificate authority.
pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its private key, as PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let (params, key) = (authority_params(), new_key());
        let certificate = params.self_signed(&key).expect("the parameters are valid").pem();
        Self { certificate, issuer: Issuer::new(params, key) }
    }

    pub(crate) fn export(&self) -> Value {
        json!({"certificate": self.certificate, "key": self.issuer.key().serialize_pem()})
    }

    pub(crate) fn import(exported: &Value) -> Result<Self> {
        let issuer = Issuer::new(authority_params(), KeyPair::from_pem(text(&exported["key"]))?);
        Ok(Self { certificate: text(&exported["certificate"]).to_owned(), issuer })
    }

    /// The authority's own certificate.
    pub fn pem(&self) -> String {
        self.certificate.clone()
    }

    /// The authority's own certificate and key, for a signer.
    pub fn own(&self) -> Identity {
        Identity { certificate: self.pem(), key: self.issuer.key().serialize_pem() }
    }

    /// A serving certificate for `127.0.0.1` and `localhost`.
    pub fn server(&self) -> Identity {
        let hosts = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).expect("valid names");
        let mut params = named("testbed-server");
        params.subject_alt_names = hosts.subject_alt_names;
        self.sign(&params)
    }

    /// A client certificate that the API server takes for `user`, in `group` if there is one.
    pub fn client(&self, user: &str, group: Option<&str>) -> Identity {
        let mut params = named(user);
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        self.sign(&params)
    }

    /// TLS for a server on loopback, such as a webhook, offering HTTP/2 and HTTP/1.1.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        let (chain, key) = self.server().der().expect("our own PEM is valid");
        let mut config = with_ring(ServerConfig::builder_with_provider)
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .expect("a valid key");
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Arc::new(config)
    }

    /// TLS for a client that trusts this authority alone.
    pub fn client_config(&self, identity: Option<&Identity>) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).expect("our own PEM is valid");
        roots.add(certificate).expect("our own certificate is valid");
        let builder = with_ring(ClientConfig::builder_with_provider).with_root_certificates(roots);
        let Some(identity) = identity else { return builder.with_no_client_auth() };
        let (chain, key) = identity.der().expect("an identity holds valid PEM");
        builder.with_client_auth_cert(chain, key).expect("a valid key")
    }

    fn sign(&self, params: &CertificateParams) -> Identity {
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer).expect("the parameters are valid");
        Identity { certificate: certificate.pem(), key: key.serialize_pem() }
    }
}

impl Identity {
    fn der(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes())?;
        Ok((vec![certificate], PrivateKeyDer::from_pem_slice(self.key.as_bytes())?))
    }
}

pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate().expect("the system has randomness")
}

fn authority_params() -> CertificateParams {
    let mut params = named("testbed-ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which loopback tests can do without")]
fn with_ring<S: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    builder(ring::default_provider().into()).with_safe_default_protocol_versions().expect("ring supports them")
}
