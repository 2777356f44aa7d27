//! Writes the files that come from the binary's table of controllers, or checks that they are current.

mod chart;
mod component;
mod page;
mod table;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::table::Controller;
use crate::cargo::{self, Profile};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    check: bool,

    /// Ask this sternpost binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let binary = options.binary.map_or_else(|| cargo::build("sternpost", Profile::Debug), Ok)?;
    let described = Command::new(&binary).arg("describe-controllers").output();
    let described = described.with_context(|| format!("cannot run {}", binary.display()))?;
    let controllers: Vec<Controller> = serde_json::from_slice(&described.stdout).context("cannot read the table")?;

    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is outside a checkout")?;
    let components = controllers
        .iter()
        .map(|it| (format!("deploy/components/{}/kustomization.yaml", it.component), component::render(it)));
    let components = components.chain([("deploy/chart/controllers.yaml".into(), chart::render(&controllers))]);
    let mut stale = Vec::new();
    for (name, text) in components.chain([("docs/controllers.md".into(), page::render(&controllers))]) {
        let path = checkout.join(&name);
        if fs::read_to_string(&path).is_ok_and(|present| present == text) {
            continue;
        }
        if !options.check {
            fs::create_dir_all(path.parent().unwrap_or(checkout))?;
            fs::write(&path, text).with_context(|| format!("cannot write {name}"))?;
        }
        stale.push(name);
    }
    ensure!(!options.check || stale.is_empty(), "run `cargo xtask generate` to update {}", stale.join(", "));
    stale.iter().for_each(|name| println!("wrote {name}"));
    Ok(())
}
