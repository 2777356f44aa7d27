//! Finding the programs that read the files under `deploy/`.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::install::{announce, install_once, micromamba_create, succeeded};
use crate::tools::{asset, cache, environment};

/// It comes from `TEST_ASSET_HELM` and the like, or else is installed into `~/.cache/sternpost`: promtool with
/// `apt-get`, and the others with `micromamba`. conda-forge has no promtool, and Debian's Prometheus cannot find pods.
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
        let (name, variable) = (self.name(), self.name().to_uppercase());
        let hint = |error: anyhow::Error| {
            panic!("cannot install {name}; to use your own, set TEST_ASSET_{variable}: {error:#}")
        };
        self.locate().unwrap_or_else(hint)
    }

    fn locate(self) -> Result<PathBuf> {
        let file = asset(self.name(), environment)?.map_or_else(|| self.install(), Ok)?;
        Ok(path::absolute(file)?)
    }

    fn install(self) -> Result<PathBuf> {
        let prefix = cache(environment)?.join(self.name());
        let file = prefix.join(if self == Self::Promtool { "usr/bin" } else { "bin" }).join(self.name());
        install_once(&prefix, || {
            announce(&format!("Installing {} into {}", self.name(), prefix.display()));
            match self {
                Self::Helm => from_conda_forge("kubernetes-helm", &prefix)?,
                Self::Prometheus => from_conda_forge("prometheus", &prefix)?,
                // From Debian 13 on, it has a package of its own.
                Self::Promtool => from_debian("?or(?exact-name(prometheus),?exact-name(promtool))", &prefix)?,
            }
            ensure!(file.is_file(), "the installation has no {}", self.name());
            Ok(())
        })?;
        Ok(file)
    }
}

fn from_conda_forge(package: &str, prefix: &Path) -> Result<()> {
    succeeded("micromamba", micromamba_create("micromamba".as_ref(), prefix).arg(package).output()).map(drop)
}

/// Unpacks the packages, with lists of its own, so that it needs no root and changes nothing on the machine.
fn from_debian(pattern: &str, prefix: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path();
    fs::create_dir_all(dir.join("lists/partial"))?;
    let options = [format!("-oDir::State::lists={}/lists", dir.display()), format!("-oDir::Cache={}", dir.display())];
    for args in [&["update"][..], &["download", pattern]] {
        succeeded("apt-get", Command::new("apt-get").args(&options).args(args).current_dir(dir).output())?;
    }
    for entry in fs::read_dir(dir)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            succeeded("dpkg-deb", Command::new("dpkg-deb").arg("--extract").arg(file).arg(prefix).output())?;
        }
    }
    Ok(())
}
