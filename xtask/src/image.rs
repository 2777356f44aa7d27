//! The container image: one layer with the binary and the libraries that it loads, in the format of `docker save`.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::archive::{self, VERSION, output};

const PROGRAMS: &str = "/usr/local/bin";
const LIBRARIES: &str = "/lib";
/// Before 2.34, glibc opens these to resolve a host name, and `ldd` does not list them.
const RESOLVERS: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Pack this sternpost binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,

    /// Where to put the image [default: target/sternpost-image.tar]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("there is no image for {other}"),
    };
    let out = std::path::absolute(options.out.unwrap_or(archive::checkout()?.join("target/sternpost-image.tar")))?;
    ensure!(!out.is_dir(), "--out must name a file, and {} is a directory", out.display());
    let binary = archive::binary(options.binary)?;
    let stage = archive::stage_in(out.parent().unwrap_or(&out))?;
    let stage = stage.path();

    let root = stage.join("root");
    fill(&root, &binary)?;
    let layer = output(archive::tar().arg("-C").arg(&root).arg("."))?;
    let name = format!("localhost/sternpost:{VERSION}");
    // No user is set. As in the stock images it is root, who alone can read kubeadm's files.
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "created": "2000-01-01T00:00:00Z",
        "config": {
            "Entrypoint": [format!("{PROGRAMS}/sternpost")],
            "Env": [format!("PATH={PROGRAMS}"), format!("LD_LIBRARY_PATH={LIBRARIES}")],
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{:x}", Sha256::digest(&layer))]},
        "history": [{"created": "2000-01-01T00:00:00Z", "created_by": "cargo xtask image"}],
    })
    .to_string();
    // Podman takes the image's ID from this file's name.
    let config_file = format!("{:x}.json", Sha256::digest(&config));
    let manifest = json!([{"Config": config_file, "RepoTags": [name], "Layers": ["layer.tar"]}]).to_string();

    let mut tar = archive::tar();
    tar.arg("-C").arg(stage);
    for (file, contents) in
        [("manifest.json", manifest.as_bytes()), (&config_file, config.as_bytes()), ("layer.tar", &layer)]
    {
        fs::write(stage.join(file), contents).with_context(|| format!("cannot write {file}"))?;
        tar.arg(file);
    }
    let image = stage.join("image.tar");
    let written = fs::write(&image, output(&mut tar)?).and_then(|()| fs::rename(&image, &out));
    written.with_context(|| format!("cannot write {}", out.display()))?;
    println!("{}: {name}, {:.1} MB unpacked", out.display(), layer.len() as f64 / 1e6);
    Ok(())
}

/// Time zones need no file, since the binary has the database.
fn fill(root: &Path, binary: &Path) -> Result<()> {
    let place = |path: &str| {
        let path = root.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap_or(root)).map(|()| path)
    };
    output(Command::new("strip").arg("-o").arg(place(&format!("{PROGRAMS}/sternpost"))?).arg(binary))?;
    for component in ["kube-scheduler", "kube-controller-manager"] {
        symlink("sternpost", place(&format!("{PROGRAMS}/{component}"))?)?;
    }
    for (name, file) in libraries(binary)? {
        let path = if name.starts_with('/') { name } else { format!("{LIBRARIES}/{name}") };
        fs::copy(&file, place(&path)?).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    // Without it, glibc may ask DNS first and never reach a pod's `hostAliases`.
    fs::write(place("/etc/nsswitch.conf")?, "hosts: files dns\n")?;
    fs::copy(archive::checkout()?.join("LICENSE"), place("/usr/share/doc/sternpost/LICENSE")?)?;
    Ok(())
}

/// The name by which the binary asks for each library, and its file on this machine. The loader's name is a path.
fn libraries(binary: &Path) -> Result<Vec<(String, PathBuf)>> {
    // `cargo run` points this variable at the toolchain.
    let listing = String::from_utf8(output(Command::new("ldd").arg(binary).env_remove("LD_LIBRARY_PATH"))?)?;
    let mut libraries = Vec::new();
    for (entry, _address) in listing.lines().filter_map(|line| line.trim().rsplit_once(" (")) {
        let (name, file) = entry.split_once(" => ").unwrap_or((entry, entry));
        // The kernel's vDSO has no file.
        if file.starts_with('/') {
            libraries.push((name.to_owned(), PathBuf::from(file)));
        }
        if name.starts_with("libc.so") {
            let resolvers = RESOLVERS.map(|name| (name.to_owned(), Path::new(file).with_file_name(name)));
            libraries.extend(resolvers.into_iter().filter(|(_, file)| file.exists()));
        }
    }
    Ok(libraries)
}
