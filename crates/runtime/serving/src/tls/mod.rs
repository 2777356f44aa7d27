//! TLS: versions and ciphers here, and the certificates of both sides in the modules below.

mod certificate;
mod clients;
mod reload;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use certificate::ServingCertificate;
pub(crate) use clients::Authorities;
pub(crate) use reload::Reloading;
use rustls::{
    ServerConfig, SupportedCipherSuite, SupportedProtocolVersion,
    crypto::{CryptoProvider, SupportedKxGroup},
    server::NoServerSessionStorage,
    version::{TLS12, TLS13},
};
use tls::provider;
use tokio_rustls::TlsAcceptor;

use crate::{Options, options::items};

/// Go has these and rustls does not: they lack forward secrecy or authenticated encryption.
const WEAK_SUITES: [&str; 16] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_RSA_WITH_RC4_128_SHA",
];

/// The cipher suites, key exchanges and versions that the flags ask for.
pub(crate) fn protocols(options: &Options) -> Result<(CryptoProvider, Vec<&'static SupportedProtocolVersion>)> {
    ensure!(
        options.tls.tls_sni_cert_key.is_empty(),
        "--tls-sni-cert-key is not supported: put every name in the certificate of --tls-cert-file"
    );
    let cipher_suites = cipher_suites(&items(&options.tls.tls_cipher_suites))?;
    let versions: &[_] = match options.tls.tls_min_version.as_deref().unwrap_or_default() {
        "" | "VersionTLS12" => &[&TLS13, &TLS12],
        "VersionTLS13" => &[&TLS13],
        old @ ("VersionTLS10" | "VersionTLS11") => {
            tracing::warn!("--tls-min-version={old} has no effect: the oldest version served is TLS 1.2");
            &[&TLS13, &TLS12]
        }
        other => bail!("--tls-min-version={other:?} is unknown: use VersionTLS12 or VersionTLS13"),
    };
    let kx_groups = key_exchanges(&items(&options.tls.tls_curve_preferences))?;
    Ok((CryptoProvider { cipher_suites, kx_groups, ..provider() }, versions.to_vec()))
}

pub(crate) fn acceptor(
    options: &Options,
    certificate: Arc<ServingCertificate>,
    ask_for_certificates: bool,
) -> Result<TlsAcceptor> {
    let (provider, versions) = protocols(options)?;
    let verifier = clients::AnyKeyHolder::new(&provider, ask_for_certificates);
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)?
        .with_client_cert_verifier(Arc::new(verifier))
        .with_cert_resolver(certificate);
    // Probes never resume a session and scrapers stay connected, so stored sessions would only take memory.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config.alpn_protocols = vec![b"http/1.1".into()];
    if options.listening.disable_http2_serving != Some(true) {
        config.alpn_protocols.insert(0, b"h2".into());
    }
    Ok(Arc::new(config).into())
}

/// As in Go, the list does not restrict TLS 1.3.
fn cipher_suites(wanted: &[String]) -> Result<Vec<SupportedCipherSuite>> {
    let is_called = |suite: &SupportedCipherSuite, name: &str| {
        let own = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        own == name || name.ends_with("POLY1305") && own.strip_suffix("_SHA256") == Some(name)
    };
    let mut suites = provider().cipher_suites;
    for name in wanted.iter().filter(|name| !suites.iter().any(|suite| is_called(suite, name))) {
        ensure!(WEAK_SUITES.contains(&name.as_str()), "--tls-cipher-suites names {name:?}, which is unknown");
        tracing::warn!("{name} in --tls-cipher-suites has no effect: it is too weak to be offered");
    }
    if !wanted.is_empty() {
        suites.retain(|suite| suite.tls13().is_some() || wanted.iter().any(|name| is_called(suite, name)));
    }
    Ok(suites)
}

/// One that we lack is left out, so that nothing is offered that the operator did not name.
fn key_exchanges(wanted: &[String]) -> Result<Vec<&'static dyn SupportedKxGroup>> {
    let numbers = wanted.iter().map(|number| number.parse()).collect::<Result<Vec<u16>, _>>();
    let numbers = numbers.context("--tls-curve-preferences takes numbers")?;
    let mut groups = provider().kx_groups;
    groups.retain(|group| numbers.is_empty() || numbers.contains(&group.name().into()));
    ensure!(!groups.is_empty(), "--tls-curve-preferences names none of 23 (P-256), 24 (P-384) and 29 (X25519)");
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use rustls::CipherSuite::*;

    #[test]
    fn only_the_named_key_exchanges_are_offered() {
        let offered = |list: &str| {
            let groups = super::key_exchanges(&Vec::from_iter(list.split_terminator(',').map(String::from))).ok()?;
            Some(Vec::from_iter(groups.iter().map(|group| u16::from(group.name()))))
        };
        assert_eq!([offered("4588,23"), offered("4588"), offered("X25519")], [Some(vec![23]), None, None]);
        assert!(offered("").unwrap().contains(&29));
    }

    #[test]
    fn suites_go_by_their_names_in_go() {
        let for_tls12 = |names: &[&str]| {
            let suites = super::cipher_suites(&names.iter().map(|name| name.to_string()).collect::<Vec<_>>())?;
            assert_eq!(suites.iter().filter(|suite| suite.tls13().is_some()).count(), 3);
            anyhow::Ok(suites.iter().filter(|suite| suite.tls13().is_none()).map(|s| s.suite()).collect::<Vec<_>>())
        };
        assert_eq!(for_tls12(&[]).unwrap().len(), 6);
        assert_eq!(for_tls12(&["TLS_AES_128_GCM_SHA256", "TLS_RSA_WITH_RC4_128_SHA"]).unwrap(), []);
        assert_eq!(
            for_tls12(&["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305"]).unwrap(),
            [TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256]
        );
        assert!(for_tls12(&["TLS_ECDHE_RSA_WITH_AES_128_GCM"]).is_err());
    }
}
