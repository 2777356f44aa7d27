//! The signers' flags.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};

use super::{authority::AuthorityFiles, rules::SignerName};
use crate::given;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The PEM certificate of the CA for all four signers. Without any CA the controller does not run
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_cert_file: Option<String>,
    /// The PEM key of the CA for all four signers
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_key_file: Option<String>,
    /// The CA for `kubernetes.io/kube-apiserver-client-kubelet` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_kubelet_client_cert_file: Option<String>,
    /// The key for `kubernetes.io/kube-apiserver-client-kubelet` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_kubelet_client_key_file: Option<String>,
    /// The CA for `kubernetes.io/kubelet-serving` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_kubelet_serving_cert_file: Option<String>,
    /// The key for `kubernetes.io/kubelet-serving` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_kubelet_serving_key_file: Option<String>,
    /// The CA for `kubernetes.io/kube-apiserver-client` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_kube_apiserver_client_cert_file: Option<String>,
    /// The key for `kubernetes.io/kube-apiserver-client` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_kube_apiserver_client_key_file: Option<String>,
    /// The CA for `kubernetes.io/legacy-unknown` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_legacy_unknown_cert_file: Option<String>,
    /// The key for `kubernetes.io/legacy-unknown` alone
    #[arg(long, value_name = "FILE")]
    pub cluster_signing_legacy_unknown_key_file: Option<String>,
    /// The longest lifetime of a certificate
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = crate::positive_duration)]
    pub cluster_signing_duration: Duration,
}

/// The signers that a certificate and a key are for, how their two flags begin, and their paths.
type Pair<'a> = (&'static [SignerName], &'static str, [Option<&'a str>; 2]);

impl Options {
    pub fn has_keys(&self) -> bool {
        !self.pairs().is_empty()
    }

    pub fn check(&self) -> Result<()> {
        self.authorities().map(drop)
    }

    pub(super) fn authorities(&self) -> Result<Vec<(SignerName, Arc<AuthorityFiles>)>> {
        let (pairs, mut authorities) = (self.pairs(), Vec::new());
        if let [([_, _, ..], shared, _), (_, specific, _), ..] = &pairs[..] {
            bail!("{shared}-{{cert,key}}-file cannot be combined with {specific}-{{cert,key}}-file");
        }
        for (signers, flags, paths) in pairs {
            let files = match paths {
                [Some(certificate), Some(key)] => Arc::new(AuthorityFiles::open(flags, certificate, key)?),
                [Some(_), None] => bail!("{flags}-cert-file needs {flags}-key-file"),
                [None, _] => bail!("{flags}-key-file needs {flags}-cert-file"),
            };
            authorities.extend(signers.iter().map(|signer| (*signer, files.clone())));
        }
        Ok(authorities)
    }

    /// Those of which either flag is set.
    fn pairs(&self) -> Vec<Pair<'_>> {
        use SignerName::*;
        let all: [(&[_], _, _); 5] = [
            (
                &[KubeletClient, KubeletServing, ApiServerClient, LegacyUnknown],
                "--cluster-signing",
                [&self.cluster_signing_cert_file, &self.cluster_signing_key_file],
            ),
            (
                &[KubeletClient],
                "--cluster-signing-kubelet-client",
                [&self.cluster_signing_kubelet_client_cert_file, &self.cluster_signing_kubelet_client_key_file],
            ),
            (
                &[KubeletServing],
                "--cluster-signing-kubelet-serving",
                [&self.cluster_signing_kubelet_serving_cert_file, &self.cluster_signing_kubelet_serving_key_file],
            ),
            (
                &[ApiServerClient],
                "--cluster-signing-kube-apiserver-client",
                [
                    &self.cluster_signing_kube_apiserver_client_cert_file,
                    &self.cluster_signing_kube_apiserver_client_key_file,
                ],
            ),
            (
                &[LegacyUnknown],
                "--cluster-signing-legacy-unknown",
                [&self.cluster_signing_legacy_unknown_cert_file, &self.cluster_signing_legacy_unknown_key_file],
            ),
        ];
        let pairs = all.into_iter().map(|(signers, flags, paths)| (signers, flags, paths.map(given)));
        pairs.filter(|(.., paths)| *paths != [None, None]).collect()
    }
}
