//! The release archive.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::cargo::{self, Profile};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const FROM_CHECKOUT: [&str; 7] =
    ["LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs", "deploy"];
/// Each shell, and the file name that it looks for.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "sternpost.bash"), ("zsh", "_sternpost"), ("fish", "sternpost.fish")];
/// With these, GNU tar makes the same bytes from the same files, whoever runs it and when.
const REPRODUCIBLE: [&str; 6] = [
    "--format=ustar",
    "--sort=name",
    "--mtime=2000-01-01 00:00Z",
    "--owner=root:0",
    "--group=root:0",
    "--mode=u=rwX,go=rX",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Pack this sternpost binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,

    /// Where to put the archive and its checksum [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is outside a checkout")?;
    let binary = options.binary.map_or_else(|| cargo::build("sternpost", Profile::Release), Ok)?;
    let binary = std::path::absolute(binary)?;
    check_version(&binary)?;

    let out = std::path::absolute(options.out.unwrap_or_else(|| checkout.join("target/dist")))?;
    // Staged beside its destination, so that a failure leaves an earlier archive whole.
    let stage = fs::create_dir_all(&out).and_then(|()| tempfile::tempdir_in(&out));
    let stage = stage.with_context(|| format!("cannot write to {}", out.display()))?;
    let stage = stage.path();
    fs::copy(&binary, stage.join("sternpost")).context("cannot copy the binary")?;
    fs::create_dir(stage.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        fs::write(stage.join("completions").join(file), output(Command::new(&binary).args(["completion", shell]))?)?;
    }

    let name = format!("sternpost-{VERSION}-{OS}-{ARCH}");
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--file=-", &format!("--transform=s,^,{name}/,S")]).args(REPRODUCIBLE);
    tar.arg("-C").arg(stage).args(["sternpost", "completions"]).arg("-C").arg(checkout).args(FROM_CHECKOUT);
    let archive = output(&mut tar)?;

    let file = format!("{name}.tar.gz");
    let checksum = format!("{:x}  {file}\n", Sha256::digest(&archive));
    let results = [(format!("{file}.sha256"), checksum.into_bytes()), (file, archive)];
    for (file, contents) in &results {
        fs::write(stage.join(file), contents).with_context(|| format!("cannot write {file}"))?;
    }
    for (file, _) in &results {
        fs::rename(stage.join(file), out.join(file)).with_context(|| format!("cannot replace {file}"))?;
        println!("{}", out.join(file).display());
    }
    Ok(())
}

/// The manifests and the manual come from this checkout, so the binary must be of its version.
fn check_version(binary: &Path) -> Result<()> {
    let said = output(Command::new(binary).arg("--version"))?;
    let (said, expected) = (String::from_utf8_lossy(&said), format!("sternpost {VERSION}"));
    ensure!(said.trim() == expected, "{} calls itself {:?}, not {expected:?}", binary.display(), said.trim());
    Ok(())
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(output.stdout)
}
