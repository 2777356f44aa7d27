use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::*;
use crate::lock;

/// An installer without micromamba, and a server on loopback that is laid out like the official releases.
struct Releases {
    installer: Installer,
    site: Arc<Site>,
    scratch: TempDir,
    _runtime: Runtime,
}

#[derive(Default)]
struct Site {
    files: Mutex<HashMap<String, Vec<u8>>>,
    requests: Mutex<usize>,
}

impl Releases {
    fn new() -> Self {
        let (scratch, runtime, site) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap(), Arc::<Site>::default());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(site.clone().serve(listener));
        site.publish(scratch.path());
        let installer = Installer {
            micromamba: scratch.path().join("micromamba"),
            kubernetes_releases: format!("{url}/kubernetes"),
            etcd_releases: format!("{url}/etcd"),
            announce: |_| {},
            ..Installer::new(&scratch.path().join("cache"), "1.2.3")
        };
        Self { installer, site, scratch, _runtime: runtime }
    }

    /// Runs `install` while the file whose path ends in `suffix` is replaced or missing, and returns its error.
    fn fail_with(&self, suffix: &str, replacement: Option<&str>) -> String {
        let (path, original) = lock(&self.site.files).extract_if(|path, _| path.ends_with(suffix)).next().unwrap();
        lock(&self.site.files).extend(replacement.map(|text| (path.clone(), text.into())));
        let error = self.installer.install().unwrap_err();
        lock(&self.site.files).insert(path, original);
        format!("{error:#}")
    }

    fn provide_micromamba(&self, script: &str) {
        // Through `cp`: a file that this process has had open for writing may be busy in a child of another test.
        let draft = self.scratch.path().join("draft");
        fs::write(&draft, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        succeeded("cp", Command::new("cp").arg(draft).arg(&self.installer.micromamba).output()).unwrap();
    }
}

impl Site {
    fn publish(&self, scratch: &Path) {
        let (mut files, arch) = (lock(&self.files), architecture().unwrap());
        for name in Tool::ALL.map(Tool::name).into_iter().filter(|&name| name != "etcd") {
            let path = format!("/kubernetes/v1.2.3/bin/linux/{arch}/{name}");
            files.insert(format!("{path}.sha256"), format!("{:x}", Sha256::digest(name)).into());
            files.insert(path, name.into());
        }
        let folder = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
        let etcd = scratch.join(&folder).join("etcd");
        fs::create_dir(scratch.join(&folder)).unwrap();
        fs::write(&etcd, "etcd").unwrap();
        fs::set_permissions(etcd, fs::Permissions::from_mode(0o755)).unwrap();
        let archive = Command::new("tar").current_dir(scratch).args(["-czf", "-", &folder]).output();
        let archive = succeeded("tar", archive).unwrap();
        let sums = format!("0000  etcd-darwin.zip\n{:x}  {folder}.tar.gz\n", Sha256::digest(&archive));
        files.insert(format!("/etcd/v{ETCD_VERSION}/SHA256SUMS"), sums.into());
        files.insert(format!("/etcd/v{ETCD_VERSION}/{folder}.tar.gz"), archive);
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let answer = async |request: Request<_>| {
            *lock(&self.requests) += 1;
            let file = lock(&self.files).get(request.uri().path()).cloned();
            let response = Response::builder().status(if file.is_some() { 200 } else { 404 });
            Ok::<_, Infallible>(response.body(Full::new(Bytes::from(file.unwrap_or_default()))).unwrap())
        };
        while let Ok((socket, _)) = listener.accept().await {
            let server = hyper::server::conn::http1::Builder::new();
            let _ = server.serve_connection(TokioIo::new(socket), service_fn(&answer)).await;
        }
    }
}

#[test]
fn racing_installers_download_each_file_once() {
    let releases = Releases::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let bin = releases.installer.install().unwrap();
                for name in Tool::ALL.map(Tool::name) {
                    assert_eq!(fs::read_to_string(bin.join(name)).unwrap(), name);
                    assert_ne!(fs::metadata(bin.join(name)).unwrap().permissions().mode() & 0o100, 0);
                }
            });
        }
    });
    assert_eq!(*lock(&releases.site.requests), lock(&releases.site.files).len());
}

#[test]
fn a_bad_download_is_refused_and_does_not_spoil_the_next() {
    let releases = Releases::new();
    for (file, replacement, message) in [
        ("/kubectl", Some("damaged"), "/kubectl has the checksum"),
        (".tar.gz", Some("damaged"), ".tar.gz has the checksum"),
        ("/kubectl.sha256", Some(""), "/kubectl has the checksum"),
        ("/SHA256SUMS", Some(""), "SHA256SUMS does not list etcd-"),
        ("/kube-scheduler", None, "404"),
    ] {
        let error = releases.fail_with(file, replacement);
        assert!(error.contains(message), "{file}: {error}");
    }
    assert_eq!(fs::read_to_string(releases.installer.install().unwrap().join("kubectl")).unwrap(), "kubectl");
}

#[test]
fn micromamba_goes_first_and_its_failure_is_shown() {
    let releases = Releases::new();
    releases.provide_micromamba(r#"echo "cannot solve $*" >&2; exit 1"#);
    let error = releases.installer.install().unwrap_err().to_string();
    assert!(error.contains("cannot solve create") && error.contains("kubernetes-server=1.2.3"), "{error}");

    releases.provide_micromamba("exit 0");
    assert_eq!(releases.installer.install().unwrap_err().to_string(), "the installation has no etcd");
    assert_eq!(*lock(&releases.site.requests), 0);
}
