//! What the release archive and the image share: the binary that goes in, and a way to pack it reproducibly.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::cargo::{self, Profile};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn checkout() -> Result<&'static Path> {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is outside a checkout")
}

/// The given binary, or else a release build. The manifests come from this checkout, so it must be of its version.
pub(crate) fn binary(given: Option<PathBuf>) -> Result<PathBuf> {
    let binary = std::path::absolute(given.map_or_else(|| cargo::build("sternpost", Profile::Release), Ok)?)?;
    let said = output(Command::new(&binary).arg("--version"))?;
    let (said, expected) = (String::from_utf8_lossy(&said), format!("sternpost {VERSION}"));
    ensure!(said.trim() == expected, "{} calls itself {:?}, not {expected:?}", binary.display(), said.trim());
    Ok(binary)
}

/// A directory in `destination` from which results can be renamed, so that a failure leaves earlier ones whole.
pub(crate) fn stage_in(destination: &Path) -> Result<TempDir> {
    let stage = fs::create_dir_all(destination).and_then(|()| tempfile::tempdir_in(destination));
    stage.with_context(|| format!("cannot write to {}", destination.display()))
}

/// GNU tar, writing to standard output. It makes the same bytes from the same files, whoever runs it and when.
pub(crate) fn tar() -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--file=-", "--format=ustar", "--sort=name", "--mtime=2000-01-01 00:00Z"]);
    tar.args(["--owner=root:0", "--group=root:0", "--mode=u=rwX,go=rX"]);
    tar
}

pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(output.stdout)
}
