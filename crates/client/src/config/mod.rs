//! Where the API server is, and who we are to it.

mod flags;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use http::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub use self::flags::ConnectionFlags;

/// A server and credentials for it.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) kube: kube::Config,
    origin: Option<Origin>,
}

/// A kubeconfig that was named, and can be read again.
#[derive(Clone, Debug)]
struct Origin {
    file: PathBuf,
    master: Option<Uri>,
}

impl Config {
    /// Reads the current context of `kubeconfig`. Without one, it tries `$KUBECONFIG`, the pod's service account and
    /// `~/.kube/config`, in that order. `master` replaces the address, and alone means a server without credentials.
    pub async fn load(kubeconfig: Option<&Path>, master: Option<&str>) -> anyhow::Result<Self> {
        let master = master.map(parse_master).transpose()?;
        let origin = kubeconfig.filter(|file| file.is_file());
        let origin = origin.map(|file| Origin { file: file.to_owned(), master: master.clone() });
        let config = Self::checked(match (kubeconfig, master) {
            (None, Some(master)) => kube::Config::new(master),
            (None, None) if !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") => in_cluster()?,
            (_, master) => from_file(kubeconfig, None, master).await?,
        })?;
        Ok(Self { origin, ..config })
    }

    /// Finds a cluster as kubectl does: `kubeconfig`, `$KUBECONFIG`, `~/.kube/config`, then the pod's service account.
    pub async fn for_command(flags: &ConnectionFlags) -> anyhow::Result<Self> {
        let (kubeconfig, context) = (flags.kubeconfig.as_deref(), flags.context.as_deref());
        let has_home_file = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let wants_file = kubeconfig.is_some() || context.is_some() || is_set("KUBECONFIG") || has_home_file;
        if !wants_file && is_set("KUBERNETES_SERVICE_HOST") {
            return Self::checked(in_cluster()?);
        }
        Self::checked(from_file(kubeconfig, context, None).await?)
    }

    fn checked(config: kube::Config) -> anyhow::Result<Self> {
        let url = &config.cluster_url;
        ensure!(
            matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some(),
            "the server address {:?} must start with https:// or http://",
            url.to_string()
        );
        Ok(Self { kube: config, origin: None })
    }

    /// The namespace of the context.
    pub fn namespace(&self) -> &str {
        &self.kube.default_namespace
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.origin.as_ref().map(|origin| &*origin.file)
    }

    /// With the credentials that the kubeconfig holds now.
    pub(crate) async fn reloaded(&self) -> anyhow::Result<Self> {
        let Some(Origin { file, master }) = &self.origin else { return Ok(self.clone()) };
        let new = Self::checked(from_file(Some(file), None, master.clone()).await?)?;
        ensure!(new.server() == self.server(), "{} now names another server, which takes a restart", file.display());
        Ok(Self { origin: self.origin.clone(), ..new })
    }

    /// The same server, without credentials.
    pub(crate) fn anonymous(&self) -> Self {
        let mut kube = self.kube.clone();
        kube.auth_info = Default::default();
        Self { kube, origin: None }
    }

    /// The server's address, spelt so that equal addresses compare equal.
    pub fn server(&self) -> String {
        let url = &self.kube.cluster_url;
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

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn in_cluster() -> anyhow::Result<kube::Config> {
    kube::Config::incluster().map_err(flatten).context("in-cluster configuration")
}

async fn from_file(path: Option<&Path>, context: Option<&str>, master: Option<Uri>) -> anyhow::Result<kube::Config> {
    let loaded = read_context(path, context, master).await.map_err(|error| match error {
        // The parser's own rendering quotes the lines around the fault, which may hold a token.
        KubeconfigError::Parse(error) => flatten(error.without_snippet()),
        KubeconfigError::ReadConfig(error, file) if path.is_none() => anyhow!("{}: {error}", file.display()),
        KubeconfigError::ReadConfig(error, _) => error.into(),
        KubeconfigError::CurrentContextNotSet => anyhow!("current-context is not set"),
        KubeconfigError::LoadContext(name) => anyhow!("there is no context named {name:?}"),
        KubeconfigError::LoadClusterOfContext(name) => anyhow!("there is no cluster named {name:?}"),
        error => flatten(error),
    });
    loaded.with_context(|| match path {
        Some(path) => format!("kubeconfig {}", path.display()),
        None if is_set("KUBECONFIG") => "$KUBECONFIG".to_owned(),
        None => "no --kubeconfig was given, $KUBECONFIG is not set, and the default kubeconfig will not do".to_owned(),
    })
}

async fn read_context(
    path: Option<&Path>,
    context: Option<&str>,
    master: Option<Uri>,
) -> Result<kube::Config, KubeconfigError> {
    let mut file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
    let context = context.map(str::to_owned).or_else(|| file.current_context.clone());
    let chosen = file
        .contexts
        .iter()
        .find(|named| Some(&named.name) == context.as_ref())
        .and_then(|named| named.context.as_ref());
    let cluster =
        chosen.and_then(|chosen| file.clusters.iter_mut().find(|named| named.name == chosen.cluster)?.cluster.as_mut());
    let mut own_proxy = None;
    if let Some(cluster) = cluster {
        cluster.server = master.map(|master| master.to_string()).or(cluster.server.take());
        own_proxy = cluster.proxy_url.clone().filter(|proxy| !proxy.is_empty());
    }
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..Default::default() }).await?;
    // As in client-go, the file's proxy always applies, and $HTTPS_PROXY never to this machine.
    match own_proxy {
        Some(proxy) => config.proxy_url = Some(proxy.parse().map_err(KubeconfigError::ParseProxyUrl)?),
        None if is_loopback(&config.cluster_url) => config.proxy_url = None,
        None => {}
    }
    Ok(config)
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

/// kube's errors print their own sources, so a chain would say everything twice.
pub(crate) fn flatten(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}
