//! The binary, run in place of an installation's pod.

use std::fs;

use http::{Request, header::AUTHORIZATION};
use serde_json::Value;
use testbed::objects::{items, text};
use testbed::{ADMIN_TOKEN, Api, Method, Port, Process, Sandbox, until};

use crate::cluster::MONITOR;
use crate::installation::Installation;

pub(crate) struct Pod<'a> {
    installation: &'a Installation<'a>,
    process: Process,
    /// A client for the pod's endpoints, with [`MONITOR`]'s certificate.
    monitor: Api,
    _port: Port,
    _files: Sandbox,
}

impl<'a> Pod<'a> {
    /// Returns once the probes pass and the endpoints have authenticated a certificate and a token.
    pub(crate) async fn start(installation: &'a Installation<'a>) -> Self {
        let (spec, authority) = (&installation.pod_spec, installation.cluster.plane.authority());
        let container = &spec["containers"][0];
        assert_eq!(container["image"], concat!("localhost/sternpost:", env!("CARGO_PKG_VERSION")));
        assert_eq!(spec["securityContext"]["runAsNonRoot"], true);
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);

        let (files, port, serving) = (Sandbox::new().unwrap(), Port::reserve(), authority.server());
        let mut args = mounted_args(installation, &files);
        let declared = &container["ports"][0];
        assert!(args.contains(&format!("--secure-port={}", declared["containerPort"])), "{args:?}");
        if spec["serviceAccountName"].is_string() {
            // In a pod, these three default to the mounted token.
            let flags = ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"];
            args.extend(flags.map(|flag| format!("--{flag}={}", installation.kubeconfig.display())));
        }
        args.extend([
            "--bind-address=127.0.0.1".to_owned(),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", files.write("serving.crt", serving.certificate).display()),
            format!("--tls-private-key-file={}", files.write("serving.key", serving.key).display()),
        ]);
        let process = Process::run(env!("CARGO_BIN_EXE_sternpost"), args);

        let url = format!("https://127.0.0.1:{port}");
        let anonymous = Api::new(&url, authority.client_config(None));
        for probe in ["livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]) {
            assert_eq!((&probe["port"], text(&probe["scheme"])), (&declared["name"], "HTTPS"));
            until_served(&process, &anonymous, text(&probe["path"])).await;
        }
        let with_token = Request::get("/metrics").header(AUTHORIZATION, format!("Bearer {ADMIN_TOKEN}"));
        assert_eq!(anonymous.send(with_token.body(Default::default()).unwrap()).await.unwrap().status(), 200);
        let monitor = Api::new(&url, authority.client_config(Some(&authority.client(MONITOR, None))));
        let pod = Self { installation, process, monitor, _port: port, _files: files };
        pod.metrics().await;
        pod
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) async fn metrics(&self) -> String {
        text(&until_served(&self.process, &self.monitor, "/metrics").await).to_owned()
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

async fn until_served(process: &Process, api: &Api, path: &str) -> Value {
    until(&format!("the pod serves {path}"), async || {
        process.assert_running();
        match api.try_request(Method::GET, path, None).await {
            Ok(reply) if reply.is_success() => Ok(reply.body),
            other => Err(format!("{other:?}")),
        }
    })
    .await
}

/// Fills a directory for each mount, and returns the container's arguments with their paths moved there.
fn mounted_args(installation: &Installation, files: &Sandbox) -> Vec<String> {
    let (spec, container) = (&installation.pod_spec, &installation.pod_spec["containers"][0]);
    let mut args: Vec<_> = items(&container["args"]).iter().map(|arg| text(arg).to_owned()).collect();
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let dir = files.dir().join(text(&mount["name"]));
        fs::create_dir(&dir).unwrap();
        if let Some(name) = volume["configMap"]["name"].as_str() {
            for (file, contents) in installation.config_map(name)["data"].as_object().unwrap() {
                fs::write(dir.join(file), text(contents)).unwrap();
            }
        } else {
            // Where the manual has the operator put it.
            assert_eq!(volume["hostPath"]["path"], "/etc/kubernetes/sternpost");
            fs::copy(&installation.kubeconfig, dir.join("kubeconfig")).unwrap();
        }
        for arg in &mut args {
            *arg = arg.replace(text(&mount["mountPath"]), dir.to_str().unwrap());
        }
    }
    args
}
