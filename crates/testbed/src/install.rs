//! Filling the user's cache with the Kubernetes and etcd binaries.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::Tool;

const ETCD_VERSION: &str = "3.5.21";

pub(crate) struct Installer {
    version: String,
    prefix: PathBuf,
    micromamba: PathBuf,
    kubernetes_releases: String,
    etcd_releases: String,
    announce: fn(&str),
}

impl Installer {
    pub(crate) fn new(cache: &Path, version: &str) -> Self {
        Self {
            version: version.to_owned(),
            prefix: cache.join(format!("kubernetes-{version}")),
            micromamba: "micromamba".into(),
            kubernetes_releases: "https://dl.k8s.io/release".to_owned(),
            etcd_releases: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
            announce,
        }
    }

    /// Returns the directory that holds every [`Tool`], installing them unless an earlier call finished doing so.
    pub(crate) fn install(&self) -> Result<PathBuf> {
        let bin = self.prefix.join("bin");
        install_once(&self.prefix, || {
            (self.announce)(&format!("Installing Kubernetes {} and etcd into {}", self.version, self.prefix.display()));
            let mut micromamba = micromamba_create(&self.micromamba, &self.prefix);
            micromamba.arg("etcd").args(["server", "client"].map(|part| format!("kubernetes-{part}={}", self.version)));
            match micromamba.output() {
                Err(error) if error.kind() == ErrorKind::NotFound => self.download(&bin)?,
                output => drop(succeeded("micromamba", output)?),
            }
            for tool in Tool::ALL {
                ensure!(bin.join(tool.name()).is_file(), "the installation has no {}", tool.name());
            }
            Ok(())
        })?;
        Ok(bin)
    }

    fn download(&self, bin: &Path) -> Result<()> {
        let arch = architecture()?;
        fs::create_dir_all(bin)?;
        for name in Tool::ALL.into_iter().filter(|&tool| tool != Tool::Etcd).map(Tool::name) {
            let url = format!("{}/v{}/bin/linux/{arch}/{name}", self.kubernetes_releases, self.version);
            let checksum = String::from_utf8(fetch(&format!("{url}.sha256"))?)?;
            fs::write(bin.join(name), fetch_checked(&url, checksum.trim())?)?;
            fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755))?;
        }

        let release = format!("{}/v{ETCD_VERSION}", self.etcd_releases);
        let folder = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
        let file = format!("{folder}.tar.gz");
        let checksums = String::from_utf8(fetch(&format!("{release}/SHA256SUMS"))?)?;
        let checksum = checksums.lines().find_map(|line| line.strip_suffix(&file)?.split_whitespace().next());
        let checksum = checksum.with_context(|| format!("{release}/SHA256SUMS does not list {file}"))?;
        let archive = self.prefix.join(&file);
        fs::write(&archive, fetch_checked(&format!("{release}/{file}"), checksum)?)?;
        let mut tar = Command::new("tar");
        tar.args(["--no-same-owner", "--strip-components=1", "-xzf"]).arg(&archive).arg("-C").arg(bin);
        succeeded("tar", tar.arg(format!("{folder}/etcd")).output())?;
        Ok(fs::remove_file(archive)?)
    }
}

/// Has `fill` make the directory `prefix` from nothing, unless an earlier call in any process finished doing so.
pub(crate) fn install_once(prefix: &Path, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Ok(());
    }
    let _lock = lock_beside(prefix).with_context(|| format!("cannot lock {}", prefix.display()))?;
    if complete.exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    fill()?;
    Ok(fs::write(complete, "")?)
}

fn lock_beside(prefix: &Path) -> io::Result<File> {
    fs::create_dir_all(prefix.parent().unwrap_or(prefix))?;
    let file = File::create(prefix.with_added_extension("lock"))?;
    file.lock()?;
    Ok(file)
}

/// The command still needs the names of its packages.
pub(crate) fn micromamba_create(program: &Path, prefix: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"])
        .arg(prefix);
    command
}

/// Not `eprintln!`, which a test harness would hide while the user wonders about the wait.
pub(crate) fn announce(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
}

fn architecture() -> Result<&'static str> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (os, arch) => bail!("there is no download for {os} on {arch}"),
    }
}

fn fetch(url: &str) -> Result<Vec<u8>> {
    let options = ["--fail", "--silent", "--show-error", "--location", "--connect-timeout", "30", "--speed-time", "60"];
    succeeded("curl", Command::new("curl").args(options).arg(url).output()).with_context(|| format!("cannot get {url}"))
}

fn fetch_checked(url: &str, expected: &str) -> Result<Vec<u8>> {
    let bytes = fetch(url)?;
    let actual = format!("{:x}", Sha256::digest(&bytes));
    ensure!(actual == expected, "{url} has the checksum {actual}, but {expected} was published");
    Ok(bytes)
}

/// The standard output of a program that ran and succeeded.
pub(crate) fn succeeded(program: &str, output: io::Result<Output>) -> Result<Vec<u8>> {
    let Output { status, stdout, stderr } = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status}): {}", String::from_utf8_lossy(&stderr).trim());
    Ok(stdout)
}

#[cfg(test)]
mod tests;
