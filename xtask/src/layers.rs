//! Checks the direction of the workspace's dependencies. A crate's layer is its folder under `crates`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testbed::objects::{items, text};

pub(crate) fn run() -> Result<()> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    let output = cargo.args(["metadata", "--locked", "--no-deps", "--format-version=1"]).output()?;
    let workspace: Value = serde_json::from_slice(&output.stdout).context("cargo metadata failed")?;
    let crates = Path::new(text(&workspace["workspace_root"])).join("crates");
    let layer = |path: &Value| Some(Path::new(path.as_str()?).strip_prefix(&crates).ok()?.iter().next()?.to_owned());
    let mut faults = Vec::new();
    for package in items(&workspace["packages"]) {
        for dependency in items(&package["dependencies"]).iter().filter(|it| it["kind"] != "dev") {
            let (Some(from), Some(to)) = (layer(&package["manifest_path"]), layer(&dependency["path"])) else {
                continue;
            };
            if !may_depend(&from.to_string_lossy(), &to.to_string_lossy()) {
                faults.push(format!("{} must not depend on {}", package["name"], dependency["name"]));
            }
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// A controller crate knows no other, and the testbed knows nothing of the product.
fn may_depend(from: &str, to: &str) -> bool {
    match from {
        "runtime" | "controllers" => to == "runtime",
        "scheduling" => to == "runtime" || to == from,
        "commands" => to != "testbed",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::may_depend;

    #[test]
    fn dependencies_point_down() {
        assert!(may_depend("controllers", "runtime") && may_depend("commands", "scheduling"));
        for (from, to) in [("runtime", "controllers"), ("controllers", "controllers"), ("testbed", "runtime")] {
            assert!(!may_depend(from, to), "{from} on {to}");
        }
    }
}
