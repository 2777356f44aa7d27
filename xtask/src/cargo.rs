use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

#[derive(Clone, Copy)]
pub(crate) enum Profile {
    Debug,
    Quick,
    Release,
}

/// Builds a package's one binary, and returns its path wherever the target directory is.
pub(crate) fn build(package: &str, profile: Profile) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` describes xtask in these. ring's build script watches them, and would run again on every call.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    let profile = match profile {
        Profile::Debug => "dev",
        Profile::Quick => "quick",
        Profile::Release => "release",
    };
    let output = cargo
        .args(["build", "--locked", "--package", package, "--profile", profile])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "{package} did not build");
    let mut messages = Deserializer::from_slice(&output.stdout).into_iter::<Value>().map_while(Result::ok);
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).context("cargo built no binary")
}
