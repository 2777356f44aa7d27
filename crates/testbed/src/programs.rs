//! Finding the programs that read the files under `deploy/`.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::install::{announce, install_once, micromamba_create, succeeded};
use crate::tools::{asset, cache, environment};

/// It comes from `TEST_ASSET_HELM` and the like, or else from `PATH`. Otherwise it is installed into
/// `~/.cache/sternpost`: Helm with `micromamba`, and Prometheus with `apt-get`, since conda-forge's has no promtool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Helm,
    Prometheus,
    Promtool,
}

impl Program {
    fn name(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Prometheus => "prometheus",
            Self::Promtool => "promtool",
        }
    }

    /// Panics if it can be neither found nor installed.
    pub fn path(self) -> PathBuf {
        self.locate().unwrap_or_else(|error| panic!("cannot install {}; put it on PATH: {error:#}", self.name()))
    }

    fn locate(self) -> Result<PathBuf> {
        let path = environment("PATH").unwrap_or_default();
        let on_path = || env::split_paths(&path).map(|dir| dir.join(self.name())).find(|file| file.is_file());
        let file = asset(self.name(), environment)?.or_else(on_path).map_or_else(|| self.install(), Ok)?;
        Ok(path::absolute(file)?)
    }

    fn install(self) -> Result<PathBuf> {
        let (package, bin, fill): (_, _, fn(&Path) -> Result<()>) = match self {
            Self::Helm => ("helm", "bin", install_helm),
            Self::Prometheus | Self::Promtool => ("prometheus", "usr/bin", install_prometheus),
        };
        let prefix = cache(environment)?.join(package);
        install_once(&prefix, || {
            announce(&format!("Installing {package} into {}", prefix.display()));
            fill(&prefix)
        })?;
        Ok(prefix.join(bin).join(self.name()))
    }
}

fn install_helm(prefix: &Path) -> Result<()> {
    succeeded("micromamba", micromamba_create("micromamba".as_ref(), prefix).arg("kubernetes-helm").output()).map(drop)
}

/// Unpacks the packages, with lists of its own, so that it needs no root and changes nothing on the machine.
fn install_prometheus(prefix: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path();
    fs::create_dir_all(dir.join("lists/partial"))?;
    let apt = |args: &[&str]| {
        let mut apt = Command::new("apt-get");
        apt.arg(format!("-oDir::State::lists={}/lists", dir.display())).arg(format!("-oDir::Cache={}", dir.display()));
        succeeded("apt-get", apt.args(args).current_dir(dir).output())
    };
    apt(&["update"])?;
    // From Debian 13 on, promtool has a package of its own.
    apt(&["download", "?exact-name(prometheus)", "?exact-name(promtool)"])?;
    for entry in fs::read_dir(dir).context("cannot list the packages")? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            succeeded("dpkg-deb", Command::new("dpkg-deb").arg("--extract").arg(file).arg(prefix).output())?;
        }
    }
    ensure!(prefix.join("usr/bin/promtool").is_file(), "apt-get knows no package with promtool");
    Ok(())
}
