//! A CA, and the files that it is read from.
//!
//! The lifetimes are those of `pkg/controller/certificates/authority/policies.go`.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail, ensure};
use client::{Files, lock};
use jiff::Timestamp;
use tls::{Identity, PrivateKey};
use x509_parser::extensions::ParsedExtension;

use super::x509::{Certificate, Request, Usages};
use crate::time::HOUR;

/// For clocks that are behind ours.
const BACKDATE: i64 = 5 * 60;
/// From this lifetime on, the backdating counts against it.
const LONG_LIFETIME: i64 = 8 * HOUR;

#[derive(Debug)]
pub(super) struct Authority {
    key: PrivateKey,
    subject: Vec<u8>,
    key_id: Option<Vec<u8>>,
    expiry: i64,
}

impl Authority {
    fn parse(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let key = PrivateKey::of(&Identity::parse(certificate, key)?)?;
        let certificates = tls::pem_blocks(certificate, |label| label == "CERTIFICATE");
        let [der] = &certificates[..] else { bail!("expected 1 certificate, found {}", certificates.len()) };
        let (_, own) = x509_parser::parse_x509_certificate(der).ok().context("the certificate is damaged")?;
        let key_id = own.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        });
        Ok(Self { key, subject: own.subject().as_raw().into(), key_id, expiry: own.validity().not_after.timestamp() })
    }

    /// A certificate in PEM, for a request that has passed its signer's rules. `lifetime` is in seconds.
    pub(super) fn issue(&self, request: &Request, usages: Usages, lifetime: i64, now: Timestamp) -> Result<String> {
        let now = now.as_second();
        ensure!(now < self.expiry, "the CA's certificate has expired");
        let start = if lifetime < LONG_LIFETIME { now } else { now - BACKDATE };
        let validity = [now - BACKDATE, start.saturating_add(lifetime).min(self.expiry)];
        let (issuer, issuer_key_id) = (&self.subject[..], self.key_id.as_deref());
        Certificate { request, usages, validity, issuer, issuer_key_id }.sign(&self.key)
    }
}

/// It has no `Debug`, since [`Files`] holds the key's file.
pub(super) struct AuthorityFiles {
    /// How the two flags begin.
    flags: &'static str,
    paths: [String; 2],
    current: Mutex<(Files, Arc<Authority>)>,
}

impl AuthorityFiles {
    pub(super) fn open(flags: &'static str, certificate: &str, key: &str) -> Result<Self> {
        let (mut files, paths) = (Files::default(), [certificate.into(), key.into()]);
        let authority = read(&mut files, flags, &paths)?;
        Ok(Self { flags, paths, current: Mutex::new((files, authority)) })
    }

    /// Reads the files, so it blocks. Halfway through a rotation they do not match, and the last good pair stays.
    pub(super) fn current(&self) -> Arc<Authority> {
        let (files, authority) = &mut *lock(&self.current);
        if files.changed() {
            match read(files, self.flags, &self.paths) {
                Ok(new) => *authority = new,
                Err(error) => tracing::warn!("keeping the last good CA: {error:#}"),
            }
        }
        authority.clone()
    }
}

fn read(files: &mut Files, flags: &str, [certificate, key]: &[String; 2]) -> Result<Arc<Authority>> {
    let names = [format!("{flags}-cert-file {certificate}"), format!("{flags}-key-file {key}")];
    let certificate = files.read(Path::new(certificate)).with_context(|| names[0].clone())?;
    let key = files.read(Path::new(key)).with_context(|| names[1].clone())?;
    Authority::parse(&certificate, &key).map(Arc::new).with_context(|| names.join(" and "))
}
