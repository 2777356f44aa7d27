//! `cargo xtask dist`, on a script that answers as the binary does.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

#[test]
fn the_archive_is_whole_checksummed_and_reproducible() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let run = |program: &str, args: &[&str]| Command::new(program).args(args).current_dir(dir).output().unwrap();
    let stdout = |output: Output| {
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let dist = |version: &str| {
        let script = format!("#!/bin/sh\n[ $1 = --version ] && echo sternpost {version} || echo \"$@\"\n");
        fs::write(dir.join("built"), script).unwrap();
        fs::set_permissions(dir.join("built"), Permissions::from_mode(0o700)).unwrap();
        run(env!("CARGO_BIN_EXE_xtask"), &["dist", "--binary=built", "--out=."])
    };

    let version = env!("CARGO_PKG_VERSION");
    let printed = stdout(dist(version));
    let [checksum, archive] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    stdout(run("sha256sum", &["--check", checksum]));
    stdout(run("tar", &["--extract", "--file", archive]));
    let root = archive.strip_suffix(".tar.gz").unwrap();
    assert_eq!(stdout(run(&format!("{root}/sternpost"), &["--version"])), format!("sternpost {version}\n"));
    assert_eq!(fs::read_to_string(format!("{root}/completions/_sternpost")).unwrap(), "completion zsh\n");
    for file in ["LICENSE", "README.md", "docs/operations.md", "deploy/base/kustomization.yaml"] {
        assert!(fs::exists(format!("{root}/{file}")).unwrap(), "{file}");
    }

    let first = fs::read(archive).unwrap();
    let refused = dist("0.0.0");
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("\"sternpost 0.0.0\""));
    assert!(fs::read(archive).unwrap() == first, "a refusal changed the earlier archive");
    stdout(dist(version));
    assert!(fs::read(archive).unwrap() == first, "the same files made another archive");
}
