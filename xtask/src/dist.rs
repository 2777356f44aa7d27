//! The release archive.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::archive::{self, VERSION, output};

const FROM_CHECKOUT: [&str; 7] =
    ["LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs", "deploy"];
/// Each shell, and the file name that it looks for.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "sternpost.bash"), ("zsh", "_sternpost"), ("fish", "sternpost.fish")];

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
    let (checkout, binary) = (archive::checkout()?, archive::binary(options.binary)?);
    let out = std::path::absolute(options.out.unwrap_or_else(|| checkout.join("target/dist")))?;
    let stage = archive::stage_in(&out)?;
    let stage = stage.path();
    fs::copy(&binary, stage.join("sternpost")).context("cannot copy the binary")?;
    fs::create_dir(stage.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        fs::write(stage.join("completions").join(file), output(Command::new(&binary).args(["completion", shell]))?)?;
    }

    let name = format!("sternpost-{VERSION}-{OS}-{ARCH}");
    let mut tar = archive::tar();
    tar.args(["--gzip", &format!("--transform=s,^,{name}/,S")]);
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
