//! `cargo xtask image`, on a small program that is linked as the binary is. It runs inside the unpacked image.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use sha2::{Digest, Sha256};

const PROGRAM: &str = r#"fn main() {
    let [name, argument] = <[String; 2]>::try_from(Vec::from_iter(std::env::args())).unwrap();
    match &*argument {
        "--version" => println!("sternpost {}", env!("CARGO_PKG_VERSION")),
        host => println!("{name} {}", std::net::ToSocketAddrs::to_socket_addrs(host).unwrap().next().unwrap()),
    }
}"#;

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn json(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn the_image_is_reproducible_and_needs_nothing_of_its_host() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let version = env!("CARGO_PKG_VERSION");
    let run = |program: &str, args: &[&str]| {
        Command::new(program).args(args).env("CARGO_PKG_VERSION", version).current_dir(dir).output().unwrap()
    };
    let image = |binary, out| run(env!("CARGO_BIN_EXE_xtask"), &["image", "--binary", binary, "--out", out]);
    fs::write(dir.join("built.rs"), PROGRAM).unwrap();
    stdout(run("rustc", &["--edition=2024", "built.rs"]));
    stdout(image("built", "first.tar"));
    // Another time, umask and directory.
    let again = "umask 077; cp built copy; \"$0\" image --binary=copy --out=elsewhere/second.tar";
    stdout(run("sh", &["-c", again, env!("CARGO_BIN_EXE_xtask")]));
    for (binary, out, cause) in [("absent", "first.tar", "cannot run"), ("built", ".", "is a directory")] {
        let refused = image(binary, out);
        assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains(cause), "{refused:?}");
    }
    stdout(run("cmp", &["first.tar", "elsewhere/second.tar"]));

    stdout(run("tar", &["--extract", "--file=first.tar"]));
    let manifest = &json(&dir.join("manifest.json"))[0];
    assert_eq!(manifest["RepoTags"][0], format!("localhost/sternpost:{version}"));
    let (config, layer) =
        (json(&dir.join(manifest["Config"].as_str().unwrap())), manifest["Layers"][0].as_str().unwrap());
    let digest = Sha256::digest(fs::read(dir.join(layer)).unwrap());
    assert_eq!(config["rootfs"]["diff_ids"][0], format!("sha256:{digest:x}"));
    fs::create_dir(dir.join("root")).unwrap();
    stdout(run("tar", &["--extract", "--no-same-owner", "--directory=root", "--file", layer]));
    assert_eq!(stdout(run("find", &["root", "-type", "f", "-path", "*bin/*"])), "root/usr/local/bin/sternpost\n");

    // As a runtime would mount it.
    fs::write(dir.join("root/etc/hosts"), "192.0.2.7 api.test\n").unwrap();
    let unshare = stdout(run("sh", &["-c", "command -v unshare"]));
    let environment = config["config"]["Env"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let inside = [unshare.trim(), "--map-root-user", "--net", "--root=root"];
    let inside = Vec::from_iter(["-i"].into_iter().chain(environment).chain(inside));
    for name in [config["config"]["Entrypoint"][0].as_str().unwrap(), "kube-scheduler", "kube-controller-manager"] {
        let said = stdout(run("env", &[&inside[..], &[name, "api.test:443"]].concat()));
        assert_eq!(said, format!("{name} 192.0.2.7:443\n"));
    }
}
