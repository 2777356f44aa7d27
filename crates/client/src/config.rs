//! Where the API server is, and who we are to it.

use std::path::Path;

use anyhow::{Context, ensure};
use http::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig};

/// A server and credentials for it.
#[derive(Clone, Debug)]
pub struct Config(pub(crate) kube::Config);

impl Config {
    /// Reads the current context of `kubeconfig`. Without one, it tries `$KUBECONFIG`, the pod's service account and
    /// `~/.kube/config`, in that order. `master` replaces the address, and alone means a server without credentials.
    pub async fn load(kubeconfig: Option<&Path>, master: Option<&str>) -> anyhow::Result<Self> {
        let master = master.map(parse_master).transpose()?;
        let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let mut config = match (kubeconfig, &master) {
            (Some(path), _) => current_context(Kubeconfig::read_from(path))
                .await
                .with_context(|| format!("kubeconfig {}", path.display()))?,
            (None, Some(master)) => kube::Config::new(master.clone()),
            (None, None) if is_set("KUBECONFIG") => current_context(Kubeconfig::read()).await.context("$KUBECONFIG")?,
            (None, None) if is_set("KUBERNETES_SERVICE_HOST") => {
                kube::Config::incluster().map_err(flatten).context("in-cluster configuration")?
            }
            (None, None) => current_context(Kubeconfig::read())
                .await
                .context("no cluster to connect to: pass --kubeconfig, set $KUBECONFIG or run in a pod")?,
        };
        if let Some(master) = master {
            config.cluster_url = master;
        }
        let url = &config.cluster_url;
        ensure!(
            matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some(),
            "the server address {:?} must start with https:// or http://",
            url.to_string()
        );
        Ok(Self(config))
    }

    /// The server's address, spelt so that equal addresses compare equal.
    pub fn server(&self) -> String {
        let url = &self.0.cluster_url;
        let scheme = url.scheme_str().unwrap_or_default();
        let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
        let host = url.host().unwrap_or_default().to_ascii_lowercase();
        format!("{scheme}://{host}:{port}{}", url.path().trim_end_matches('/'))
    }
}

fn parse_master(master: &str) -> anyhow::Result<Uri> {
    let url = if master.contains("://") { master.to_owned() } else { format!("https://{master}") };
    url.parse().with_context(|| format!("--master={master:?} is not an address"))
}

async fn current_context(file: Result<Kubeconfig, kube::config::KubeconfigError>) -> anyhow::Result<kube::Config> {
    let file = file.map_err(|error| match error {
        // The parser's own rendering quotes the lines around the fault, which may hold a token.
        kube::config::KubeconfigError::Parse(error) => anyhow::anyhow!("{}", error.without_snippet()),
        error => flatten(error),
    })?;
    kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(flatten)
}

/// kube's errors print their own sources, so a chain would say everything twice.
pub(crate) fn flatten(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}
