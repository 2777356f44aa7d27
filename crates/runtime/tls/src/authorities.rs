//! A bundle of trusted certificates, and whom it vouches for.

use std::fmt;

use anyhow::{Result, ensure};
use rustls::{
    CertificateError, Error, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use webpki::{EndEntityCert, KeyUsage};
use x509_parser::{certificate::X509Certificate, extensions::ExtendedKeyUsage, x509::X509Version};

use crate::{
    parse_certificate, pem,
    signatures::{ALGORITHMS, is_signed_by},
};

pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    /// Those of them that may sign others.
    roots: RootCertStore,
}

impl Authorities {
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let authorities = Self::new(pem::certificates(pem));
        ensure!(!authorities.certificates.is_empty(), "found no PEM certificate");
        Ok(authorities)
    }

    /// `$SSL_CERT_FILE` and `$SSL_CERT_DIR` replace the system's.
    pub(crate) fn of_system() -> Result<Self> {
        let authorities = Self::new(rustls_native_certs::load_native_certs().certs);
        ensure!(!authorities.certificates.is_empty(), "none is given, and this system has no CA certificates");
        Ok(authorities)
    }

    pub(crate) fn new(mut certificates: Vec<CertificateDer<'static>>) -> Self {
        certificates.retain(|der| parse_certificate(der).is_ok());
        let mut roots = RootCertStore::empty();
        let issuers = certificates.iter().filter(|der| parse_certificate(der).is_ok_and(|it| may_issue(&it)));
        roots.add_parsable_certificates(issuers.cloned());
        Self { certificates, roots }
    }

    /// When the last of them expires, in Unix time.
    pub fn expiry(&self) -> i64 {
        self.parsed().map(|certificate| certificate.validity().not_after.timestamp()).max().unwrap_or_default()
    }

    pub(crate) fn verify_server(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, ALGORITHMS.all)
            .or_else(|refusal| self.verify_directly(leaf, |usage| usage.server_auth, now, refusal))?;
        verify_server_name(&parsed, name)
    }

    /// Whether the chain leads to one of these, is valid `now`, and may be used by a client.
    pub fn verifies_client(&self, chain: &[CertificateDer], now: UnixTime) -> bool {
        let Some((leaf, intermediates)) = chain.split_first() else { return false };
        let (roots, usage) = (&self.roots.roots, KeyUsage::client_auth());
        let has_path = EndEntityCert::try_from(leaf)
            .is_ok_and(|it| it.verify_for_usage(ALGORITHMS.all, roots, intermediates, now, usage, None, None).is_ok());
        let refusal = CertificateError::UnknownIssuer.into();
        has_path || self.verify_directly(leaf, |usage| usage.client_auth, now, refusal).is_ok()
    }

    /// For the certificates that webpki never accepts as a peer's: one of the bundle, and a CA's or one of version 1
    /// that the bundle signed. Any other keeps its `refusal`.
    fn verify_directly(
        &self,
        der: &CertificateDer,
        allows_use: fn(&ExtendedKeyUsage) -> bool,
        now: UnixTime,
        refusal: Error,
    ) -> Result<(), Error> {
        let leaf = parse_certificate(der)?;
        if !self.certificates.iter().any(|trusted| trusted == der) {
            if !leaf.is_ca() && leaf.version() == X509Version::V3 {
                return Err(refusal);
            }
            let root = self.parsed().find(|root| has_issued(root, &leaf)).ok_or(CertificateError::UnknownIssuer)?;
            check_usable(&root, allows_use, now)?;
        }
        Ok(check_usable(&leaf, allows_use, now)?)
    }

    fn parsed(&self) -> impl Iterator<Item = X509Certificate<'_>> {
        self.certificates.iter().filter_map(|der| parse_certificate(der).ok())
    }
}

fn may_issue(certificate: &X509Certificate) -> bool {
    (certificate.is_ca() || certificate.version() != X509Version::V3)
        && certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// Only webpki checks name constraints, so a root that has any does not count here.
fn has_issued(root: &X509Certificate, leaf: &X509Certificate) -> bool {
    root.subject().as_raw() == leaf.issuer().as_raw()
        && may_issue(root)
        && matches!(root.name_constraints(), Ok(None))
        && is_signed_by(root, ALGORITHMS.all, leaf.tbs_certificate.as_ref(), &leaf.signature_value.data)
}

fn check_usable(
    certificate: &X509Certificate,
    allows_use: fn(&ExtendedKeyUsage) -> bool,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), i64::try_from(now.as_secs()).unwrap_or(i64::MAX));
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    let mut critical = certificate.extensions().iter().filter(|it| it.critical).map(|it| it.parsed_extension());
    if critical.any(|extension| extension.unsupported() || extension.error().is_some()) {
        return Err(CertificateError::UnhandledCriticalExtension);
    }
    match certificate.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.any || allows_use(usage.value) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

impl PartialEq for Authorities {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}

impl fmt::Debug for Authorities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Authorities({})", self.certificates.len())
    }
}
