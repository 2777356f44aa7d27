//! The binary, run in place of an installation's pod.

use std::fs;
use std::path::Path;

use http::{Request, header::AUTHORIZATION};
use testbed::objects::{items, text};
use testbed::{ADMIN_TOKEN, Api, Method, Process, Sandbox, until};

use super::cluster::MONITOR;
use super::installation::Installation;
use crate::support::{BINARY, Endpoints};

pub(crate) const IMAGE: &str = concat!("localhost/sternpost:", env!("CARGO_PKG_VERSION"));

pub(crate) struct Pod<'a> {
    installation: &'a Installation<'a>,
    process: Process,
    /// Read with [`MONITOR`]'s certificate.
    pub(crate) endpoints: Endpoints,
    _files: Sandbox,
}

impl<'a> Pod<'a> {
    /// Returns once the probes pass and the endpoints have authenticated a certificate and a token.
    pub(crate) async fn start(installation: &'a Installation<'a>) -> Self {
        let (spec, plane) = (&installation.pod["spec"], &installation.cluster.plane);
        let container = &spec["containers"][0];
        assert_eq!(container["image"], IMAGE);
        assert_eq!(spec["securityContext"]["runAsNonRoot"], true);
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);

        let (files, monitor) = (Sandbox::new().unwrap(), plane.authority().client(MONITOR, None));
        let endpoints = Endpoints::read_as(plane, Some(&monitor));
        let mut args = mounted_args(installation, &files);
        let declared = &container["ports"][0];
        assert!(args.contains(&format!("--secure-port={}", declared["containerPort"])), "{args:?}");
        // In a pod, these default to the mounted token.
        args.extend(kubeconfig_flags(&installation.kubeconfig));
        let process = Process::run(BINARY, args.iter().chain(&endpoints.flags));

        let anonymous = Api::new(&endpoints.url, plane.authority().client_config(None));
        for probe in ["livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]) {
            assert_eq!((&probe["port"], text(&probe["scheme"])), (&declared["name"], "HTTPS"));
            let path = text(&probe["path"]);
            endpoints.page(&process, path).await;
            assert!(anonymous.request(Method::GET, path, None).await.is_success(), "the kubelet cannot read {path}");
        }
        let with_token = Request::get("/metrics").header(AUTHORIZATION, format!("Bearer {ADMIN_TOKEN}"));
        assert_eq!(anonymous.send(with_token.body(Default::default()).unwrap()).await.unwrap().status(), 200);
        let pod = Self { installation, process, endpoints, _files: files };
        pod.metrics().await;
        pod
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    async fn metrics(&self) -> String {
        self.endpoints.page(&self.process, "/metrics").await
    }

    /// Has a second replica stand by, which takes permissions that a leader does not use, then stops both.
    pub(crate) async fn stop_beside_standby(self) {
        let Installation { cluster, user, .. } = self.installation;
        let standby = Self::start(self.installation).await;
        until(&format!("a standby of {user} watches its Lease"), async || {
            cluster.requests_by(user).iter().any(|request| {
                let object = &request["objectRef"];
                request["verb"] == "watch" && object["resource"] == "leases" && object["name"].is_string()
            })
        })
        .await;
        let leads = |page: String| {
            let series = page.lines().filter(|line| line.starts_with("sternpost_controller_leading{"));
            Vec::from_iter(series.map(|line| line.ends_with(" 1")))
        };
        assert_eq!([leads(self.metrics().await), leads(standby.metrics().await)], [[true], [false]]);
        standby.stop().await;
        self.stop().await;
    }

    /// Stops the process, and checks that the API server never forbade it anything.
    pub(crate) async fn stop(self) {
        self.stop_forbidden_only(None).await;
    }

    /// Stops the process, and checks that the API server forbade it nothing but `resource`.
    pub(crate) async fn stop_forbidden_only(self, resource: Option<&str>) {
        assert!(self.process.terminate().await.success());
        for request in self.installation.cluster.requests_by(&self.installation.user) {
            let is_expected = resource.is_some_and(|resource| request["objectRef"]["resource"] == resource);
            assert!(request["responseStatus"]["code"] != 403 || is_expected, "{request}");
        }
    }
}

pub(crate) fn kubeconfig_flags(file: &Path) -> [String; 3] {
    ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"]
        .map(|it| format!("--{it}={}", file.display()))
}

/// Fills a directory for each mount, and returns the container's arguments with their paths moved there.
fn mounted_args(installation: &Installation, files: &Sandbox) -> Vec<String> {
    let (spec, container) = (&installation.pod["spec"], &installation.pod["spec"]["containers"][0]);
    let mut args: Vec<_> = items(&container["args"]).iter().map(|arg| text(arg).to_owned()).collect();
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let dir = files.dir().join(text(&mount["name"]));
        fs::create_dir(&dir).unwrap();
        for (file, contents) in installation.config_map(text(&volume["configMap"]["name"]))["data"].as_object().unwrap()
        {
            fs::write(dir.join(file), text(contents)).unwrap();
        }
        for arg in &mut args {
            *arg = arg.replace(text(&mount["mountPath"]), dir.to_str().unwrap());
        }
    }
    args
}
