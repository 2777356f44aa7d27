//! Where the API server is, and who we are to it.
//!
//! Kubeconfig files or a pod's service account give [`Entries`], flags override those, and [`Settings::resolve`] turns
//! them into what a connection uses.

mod direct;
pub(crate) mod document;
mod entries;
mod environment;
mod files;
mod flags;
mod kubeconfig;
mod proxy;
mod settings;
#[cfg(test)]
pub(crate) mod tests;
mod url;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

pub use self::files::Files;
pub use self::flags::ConnectionFlags;
use self::{
    entries::Entries,
    environment::Environment,
    flags::given,
    kubeconfig::{Choice, Kubeconfig},
};
pub(crate) use self::{
    entries::{InteractiveMode, Plugin},
    settings::{Settings, bearer},
    url::Url,
};

/// A server and credentials for it.
#[derive(Clone)]
pub struct Config {
    pub(crate) settings: Settings,
    entries: Entries,
    source: Source,
    files: Files,
}

/// Enough to read the configuration again.
#[derive(Clone)]
struct Source {
    kubeconfigs: Vec<PathBuf>,
    /// Whether they were named, and so must exist.
    named: bool,
    /// Whether the pod's service account serves if they give no cluster.
    in_cluster: bool,
    anonymous: bool,
    flags: ConnectionFlags,
    environment: Environment,
}

impl Config {
    /// For controllers: the current context of `kubeconfig`, with `master` in place of its address. Alone, `master` is
    /// a server without credentials. With neither, only the pod's service account will do: kubectl's current context
    /// may be any cluster at all.
    pub fn load(kubeconfig: Option<&Path>, master: Option<&str>) -> Result<Self> {
        Self::load_in(Environment::of_process(), kubeconfig, master)
    }

    /// Finds a cluster as kubectl does: `--kubeconfig`, `$KUBECONFIG` or `~/.kube/config`, then the pod's service account.
    pub fn for_command(flags: &ConnectionFlags) -> Result<Self> {
        Self::for_command_in(Environment::of_process(), flags)
    }

    /// What [`Config::load`] finds in a pod, with the service account's volume at another path. It lets a test be a pod.
    pub fn load_in_pod(volume: &Path, host: &str, port: &str) -> Result<Self> {
        let (service_account, service_host, service_port) = (volume.into(), host.into(), port.into());
        Self::load_in(Environment { service_account, service_host, service_port, ..Environment::default() }, None, None)
    }

    /// Whether this process runs in a pod that has a service account's token.
    pub fn has_service_account() -> bool {
        Environment::of_process().has_service_account()
    }

    fn load_in(environment: Environment, kubeconfig: Option<&Path>, master: Option<&str>) -> Result<Self> {
        let in_cluster = kubeconfig.is_none() && master.is_none();
        ensure!(
            !in_cluster || environment.has_service_account(),
            "no --kubeconfig was given, nor --master, and there is no pod's service account; \
             controllers that write never use $KUBECONFIG or ~/.kube/config"
        );
        let master = master.map(|url| if url.contains("://") { url.into() } else { format!("https://{url}") });
        let (kubeconfigs, flags) =
            (kubeconfig.into_iter().map(Into::into).collect(), ConnectionFlags::with_server(master));
        Self::read(Source { kubeconfigs, named: true, in_cluster, anonymous: false, flags, environment })
    }

    fn for_command_in(environment: Environment, flags: &ConnectionFlags) -> Result<Self> {
        let named = given(&flags.kubeconfig);
        let kubeconfigs = named.map_or_else(|| environment.default_kubeconfigs(), |file| vec![file.into()]);
        let (named, flags) = (named.is_some(), flags.clone());
        let mut config =
            Self::read(Source { kubeconfigs, named, in_cluster: true, anonymous: false, flags, environment })?;
        // `kubectl config use-context` in another terminal must not change who we are.
        if config.entries.in_cluster {
            config.source.kubeconfigs.clear();
        }
        config.source.flags.context = Some(config.entries.context.clone());
        Ok(config)
    }

    fn read(source: Source) -> Result<Self> {
        let mut files = Files::default();
        let entries = source.entries(&mut files)?;
        Ok(Self { settings: source.settings(&entries, &mut files)?, entries, source, files })
    }

    pub(crate) fn files_changed(&mut self) -> bool {
        self.files.changed()
    }

    /// Reads every file again. Whatever cannot be read stays as it was, with a warning.
    pub(crate) fn reload(&mut self) {
        // A kubeconfig that is gone or broken must not stop the rotation of the files that it named.
        let entries = self.source.entries(&mut self.files);
        let reloaded = entries.and_then(|entries| self.adopt(entries)).or_else(|error| {
            tracing::warn!("keeping the last good configuration: {error:#}");
            self.adopt(self.entries.clone())
        });
        if let Err(error) = reloaded {
            tracing::debug!("the credentials are unchanged: {error:#}");
        }
    }

    fn adopt(&mut self, entries: Entries) -> Result<()> {
        let settings = self.source.settings(&entries, &mut self.files)?;
        let server = address(&settings.server);
        ensure!(server == self.server(), "the kubeconfig now names {server}, which takes a restart");
        (self.settings, self.entries) = (settings, entries);
        Ok(())
    }

    /// The same server, without credentials.
    pub(crate) fn anonymous(&self) -> Self {
        let mut config = self.clone();
        config.source.anonymous = true;
        (config.entries.user, config.settings.login) = Default::default();
        config
    }

    /// The server's address, spelt so that equal addresses compare equal.
    pub fn server(&self) -> String {
        address(&self.settings.server)
    }

    /// In Unix time. An exec plugin's certificate is not known here.
    pub fn client_certificate_expiry(&self) -> Option<i64> {
        self.settings.login.certificate.as_ref().map(|(identity, _)| identity.expiry())
    }

    /// The namespace of the context, or of the pod.
    pub fn namespace(&self) -> &str {
        if self.entries.namespace.is_empty() { "default" } else { &self.entries.namespace }
    }
}

fn address(server: &Url) -> String {
    format!("{}{}", server.origin.to_string().trim_end_matches('/'), server.uri.path().trim_end_matches('/'))
}

impl Source {
    fn entries(&self, files: &mut Files) -> Result<Entries> {
        let choice = Kubeconfig::read(&self.kubeconfigs, self.named, files).and_then(|all| all.choose(&self.flags));
        let mut entries = match choice.with_context(|| self.name())? {
            Choice::Entries(entries) => *entries,
            Choice::NoCluster { namespace, .. } if self.in_cluster && self.environment.has_service_account() => {
                let pod = self.environment.in_cluster();
                if namespace.is_empty() { pod } else { Entries { namespace, ..pod } }
            }
            Choice::NoCluster { why, .. } => bail!("{}: {why}", self.name()),
        };
        self.flags.apply(&mut entries);
        entries.user = if self.anonymous { Default::default() } else { entries.user };
        Ok(entries)
    }

    fn settings(&self, entries: &Entries, files: &mut Files) -> Result<Settings> {
        Settings::resolve(entries, &self.environment, files).map_err(|error| {
            if entries.in_cluster {
                error.context("the pod's service account")
            } else if entries.context.is_empty() {
                error
            } else {
                error.context(self.name())
            }
        })
    }

    fn name(&self) -> String {
        let paths: Vec<_> = self.kubeconfigs.iter().map(|path| path.to_string_lossy()).collect();
        let paths = paths.join(":");
        match self.environment.kubeconfigs {
            _ if self.named => format!("kubeconfig {paths}"),
            Some(_) => format!("$KUBECONFIG {paths}"),
            None => format!("no --kubeconfig was given, $KUBECONFIG is not set, and {paths} will not do"),
        }
    }
}

/// The rest holds secrets.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("server", &self.server()).finish_non_exhaustive()
    }
}
