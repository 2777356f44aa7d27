//! The serving certificate: given, found in `--cert-dir`, or self-signed.

use std::{
    fmt, fs,
    io::Write,
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, bail};
use jiff::{Timestamp, tz::TimeZone};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tls::Identity;

use super::Reloading;
use crate::options::{Tls, path};

/// The stems looked for in `--cert-dir`, so that a directory that Kubernetes' own components used still serves.
const STEMS: [&str; 3] = ["sternpost", "kube-scheduler", "kube-controller-manager"];
const SELF_SIGNED_YEARS: i32 = 10;

static EXPIRY: LazyLock<metrics::Gauges<1>> = LazyLock::new(|| {
    let name = "sternpost_serving_certificate_expiration_timestamp_seconds";
    metrics::gauges(name, "When the serving certificate in use expires, in Unix time", ["file"])
});

pub(crate) enum ServingCertificate {
    InMemory(Arc<CertifiedKey>),
    Files(Reloading<CertifiedKey>),
}

impl ServingCertificate {
    pub(crate) fn load(options: &Tls, address: IpAddr) -> Result<Self> {
        let (certificate, key) = match (path(&options.tls_cert_file), path(&options.tls_private_key_file)) {
            (Some(certificate), Some(key)) => (certificate.into(), key.into()),
            (None, None) => match path(&options.cert_dir) {
                Some(dir) => find_or_create(dir, address).with_context(|| format!("--cert-dir={}", dir.display()))?,
                None => return Ok(Self::InMemory(parse("", &self_signed(address)?)?.into())),
            },
            _ => bail!("--tls-cert-file and --tls-private-key-file must be given together"),
        };
        Ok(Self::Files(Reloading::new(&[&certificate, &key], parse)?))
    }

    pub(crate) fn current(&self) -> Arc<CertifiedKey> {
        match self {
            Self::InMemory(key) => key.clone(),
            Self::Files(files) => files.current(),
        }
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

impl fmt::Debug for ServingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServingCertificate")
    }
}

fn parse(file: &str, pair: &[Vec<u8>]) -> Result<CertifiedKey> {
    let identity = Identity::parse(&pair[0], &pair[1])?;
    let expires = identity.expiry();
    if expires < Timestamp::now().as_second() {
        tracing::warn!("the serving certificate {file} has expired");
    }
    EXPIRY.with([file]).set(expires);
    Ok(Arc::unwrap_or_clone(identity.certified_key()))
}

fn find_or_create(dir: &Path, address: IpAddr) -> Result<(PathBuf, PathBuf)> {
    let pair = |stem| (dir.join(format!("{stem}.crt")), dir.join(format!("{stem}.key")));
    if let Some(found) = STEMS.into_iter().map(pair).find(|(certificate, key)| certificate.exists() || key.exists()) {
        return Ok(found);
    }
    let (certificate, key) = pair(STEMS[0]);
    let [certificate_pem, key_pem] = self_signed(address)?;
    fs::create_dir_all(dir)?;
    fs::File::options().write(true).create_new(true).mode(0o600).open(&key)?.write_all(&key_pem)?;
    fs::write(&certificate, certificate_pem)?;
    tracing::info!("wrote a self-signed certificate to {}", certificate.display());
    Ok((certificate, key))
}

/// A certificate and its key, as PEM.
fn self_signed(address: IpAddr) -> Result<[Vec<u8>; 2]> {
    let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    names.extend(Some(address.to_string()).filter(|name| !address.is_unspecified() && !names.contains(name)));
    let mut params = CertificateParams::new(names)?;
    let year = i32::from(Timestamp::now().to_zoned(TimeZone::UTC).year());
    params.not_before = date_time_ymd(year - 1, 1, 1);
    params.not_after = date_time_ymd(year + SELF_SIGNED_YEARS, 1, 1);
    params.distinguished_name.push(DnType::CommonName, "sternpost");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok([params.self_signed(&key)?.pem().into(), key.serialize_pem().into()])
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    #[test]
    fn a_directory_keeps_its_certificate() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path().join("new");
        let (certificate, key) = find_or_create(&dir, ADDRESS).unwrap();
        assert_eq!(fs::metadata(&key).unwrap().permissions().mode() & 0o777, 0o600);

        let theirs = (dir.join("kube-scheduler.crt"), dir.join("kube-scheduler.key"));
        fs::rename(certificate, &theirs.0).unwrap();
        fs::rename(key, &theirs.1).unwrap();
        assert_eq!(find_or_create(&dir, ADDRESS).unwrap(), theirs);
    }

    #[test]
    fn a_bad_pair_is_named_for_what_it_is() {
        let ([certificate, key], [_, other_key]) = (self_signed(ADDRESS).unwrap(), self_signed(ADDRESS).unwrap());
        let fault = |pair: [&[u8]; 2]| parse("test", &pair.map(Vec::from)).unwrap_err().to_string();
        assert_eq!(fault([&certificate, &other_key]), "the key does not belong to the certificate");
        assert_eq!(fault([&key, &certificate]), "found no PEM certificate");
        assert_eq!(fault([&certificate, &key[..100]]), "found no unencrypted PEM private key");
        assert_eq!(fault([&certificate[..100], &key]), "found no PEM certificate");

        let both = String::from_utf8([key, certificate].concat()).unwrap().replace('\n', "\r\n").into_bytes();
        parse("test", &[both.clone(), both]).unwrap();
    }
}
