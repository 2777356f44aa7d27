//! Finding the Kubernetes and etcd binaries.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::install::Installer;

const ASSETS: &str = "KUBEBUILDER_ASSETS";
const VERSION: &str = "TEST_KUBERNETES_VERSION";
const DEFAULT_VERSION: &str = "1.34.3";

/// A binary of Kubernetes or etcd. It comes from the first of these that has it. `PATH` is not searched, so a stray
/// version cannot change a result.
///
/// | Source | Notes |
/// |---|---|
/// | `TEST_ASSET_ETCD`, `TEST_ASSET_KUBE_APISERVER`, ... | One file each, as in envtest. A path that is not a file is an error |
/// | `KUBEBUILDER_ASSETS` | A directory. It may lack some |
/// | `~/.cache/sternpost/kubernetes-VERSION` | Follows `XDG_CACHE_HOME`. `TEST_KUBERNETES_VERSION` picks the release |
///
/// The cache is filled on first use: from conda-forge if `micromamba` is installed, and otherwise with `curl` and `tar`
/// from the official releases, each checked against its published SHA-256. Parallel tests share one installation
/// through a file lock, and an interrupted one starts over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    Scheduler,
    ControllerManager,
    Kubectl,
    Kubeadm,
}

impl Tool {
    pub const ALL: [Self; 6] =
        [Self::Etcd, Self::ApiServer, Self::Scheduler, Self::ControllerManager, Self::Kubectl, Self::Kubeadm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Kubeadm => "kubeadm",
        }
    }

    /// [`Tool::locate`], panicking if that fails.
    pub fn path(self) -> PathBuf {
        self.locate().unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Finds the binary, and installs it if need be.
    pub fn locate(self) -> Result<PathBuf> {
        let path = match self.configured(environment)? {
            Some(path) => path,
            None => {
                let bin = Installer::new(&cache(environment)?, &version(environment)?).install();
                let hint = || format!("cannot install {}; to use your own binaries, set {ASSETS}", self.name());
                bin.with_context(hint)?.join(self.name())
            }
        };
        // Servers run in a directory of their own.
        Ok(path::absolute(path)?)
    }

    fn configured(self, environment: impl Fn(&str) -> Option<OsString>) -> Result<Option<PathBuf>> {
        if let Some(file) = asset(self.name(), &environment)? {
            return Ok(Some(file));
        }
        let Some(dir) = environment(ASSETS).map(PathBuf::from) else { return Ok(None) };
        ensure!(dir.is_dir(), "{ASSETS} is {}, which is not a directory", dir.display());
        // envtest's bundles have no scheduler or controller manager, so a gap is not an error.
        Ok(Some(dir.join(self.name())).filter(|file| file.is_file()))
    }
}

/// An empty variable is not set.
pub(crate) fn environment(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// The file that a program's `TEST_ASSET_*` variable names.
pub(crate) fn asset(program: &str, environment: impl Fn(&str) -> Option<OsString>) -> Result<Option<PathBuf>> {
    let variable = format!("TEST_ASSET_{}", program.to_uppercase().replace('-', "_"));
    let Some(file) = environment(&variable).map(PathBuf::from) else { return Ok(None) };
    ensure!(file.is_file(), "{variable} is {}, which is not a file", file.display());
    Ok(Some(file))
}

pub(crate) fn cache(environment: impl Fn(&str) -> Option<OsString>) -> Result<PathBuf> {
    let home = || environment("HOME").map(|home| PathBuf::from(home).join(".cache"));
    let caches = environment("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    Ok(caches.context("neither XDG_CACHE_HOME nor HOME is set")?.join("sternpost"))
}

fn version(environment: impl Fn(&str) -> Option<OsString>) -> Result<String> {
    let given = environment(VERSION).map_or(DEFAULT_VERSION.to_owned(), |value| value.display().to_string());
    let version = given.trim().trim_start_matches('v');
    let numbers = version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Option<Vec<_>>>();
    ensure!(
        numbers.is_some_and(|n| n.len() == 3),
        "{VERSION} is {given:?}; expected a release such as {DEFAULT_VERSION}"
    );
    Ok(version.to_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn only<'a>(variables: &'a [(&str, &Path)]) -> impl Fn(&str) -> Option<OsString> + 'a {
        |name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
    }

    #[test]
    fn a_single_asset_beats_the_directory_and_a_gap_falls_through() {
        let dir = tempfile::tempdir().unwrap();
        let [etcd, server, own] = ["etcd", "kube-apiserver", "own"].map(|name| dir.path().join(name));
        for file in [&etcd, &server, &own] {
            fs::write(file, "").unwrap();
        }
        let variables = [(ASSETS, dir.path()), ("TEST_ASSET_KUBE_APISERVER", &own)];
        assert_eq!(Tool::ApiServer.configured(only(&variables)).unwrap().as_ref(), Some(&own));
        assert_eq!(Tool::Etcd.configured(only(&variables)).unwrap(), Some(etcd));
        assert_eq!(Tool::Scheduler.configured(only(&variables)).unwrap(), None);
    }

    #[test]
    fn a_variable_that_points_nowhere_is_named() {
        let dir = tempfile::tempdir().unwrap();
        for variable in [ASSETS, "TEST_ASSET_ETCD"] {
            let error = Tool::Etcd.configured(only(&[(variable, &dir.path().join("missing"))])).unwrap_err();
            assert!(error.to_string().starts_with(variable), "{error}");
        }
    }

    #[test]
    fn a_version_is_a_whole_release() {
        let parse = |text: &str| version(only(&[(VERSION, Path::new(text))])).ok();
        assert_eq!(version(only(&[])).unwrap(), DEFAULT_VERSION);
        assert_eq!(parse("v1.31.2").as_deref(), Some("1.31.2"));
        assert_eq!([parse("1.31"), parse("latest"), parse("1.31.2/..")], [None, None, None]);
    }
}
