//! The certificates by which pods know the API server.

use anyhow::{Context, Result, ensure};
use client::Client;

use crate::given;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The PEM bundle for `kube-root-ca.crt`, token Secrets and the ClusterTrustBundle, in place of the kubeconfig's CA
    #[arg(long, value_name = "FILE")]
    pub root_ca_file: Option<String>,
}

impl Options {
    pub fn check(&self) -> Result<()> {
        self.file().map(drop)
    }

    /// Exactly the bytes that were given. `None` if neither the flag nor the kubeconfig names a CA.
    pub(crate) fn bundle(&self, client: &Client) -> Result<Option<String>> {
        match (self.file()?, client.certificate_authority()) {
            (Some(bundle), _) => Ok(Some(bundle)),
            (None, None | Some([])) => Ok(None),
            (None, Some(pem)) => publishable(pem).map(Some).context("the kubeconfig's CA, as no --root-ca-file is set"),
        }
    }

    fn file(&self) -> Result<Option<String>> {
        let read = |path: &str| publishable(&std::fs::read(path)?);
        given(&self.root_ca_file).map(|path| read(path).with_context(|| format!("--root-ca-file {path}"))).transpose()
    }
}

fn publishable(pem: &[u8]) -> Result<String> {
    let text = str::from_utf8(pem).ok().context("it is not UTF-8 text")?;
    ensure!(!text.contains("PRIVATE KEY-----"), "it holds a private key, which every namespace would be given");
    let certificates = tls::pem_blocks(pem, |label| label == "CERTIFICATE");
    ensure!(!certificates.is_empty(), "found no PEM certificate");
    ensure!(
        certificates.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok()),
        "a certificate is damaged"
    );
    Ok(text.into())
}
