//! The binary behind a proxy, with its metrics and its log.

use std::process::Command;

use serde_json::Value;
use testbed::objects::text;
use testbed::{Api, ControlPlane, Identity, Method, Port, Process, Proxy, until};

pub(crate) struct Replica {
    pub(crate) process: Process,
    pub(crate) proxy: Proxy,
    endpoints: Api,
    _port: Port,
}

impl Replica {
    /// Returns once it is ready.
    pub(crate) async fn start(plane: &ControlPlane, flags: &[&str]) -> Self {
        let (proxy, port) = (Proxy::start(plane).await, Port::reserve());
        let Identity { certificate, key } = plane.authority().server();
        let mut command = Command::new(env!("CARGO_BIN_EXE_sternpost"));
        command.env_remove("KUBERNETES_SERVICE_HOST").args(flags).arg(proxy.kubeconfig_flag());
        command.args(["--logging-format=json", "--authorization-always-allow-paths=*"]);
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
        command.arg("--tls-cert-file").arg(plane.sandbox().write("replica.crt", certificate));
        command.arg("--tls-private-key-file").arg(plane.sandbox().write("replica.key", key));
        let process = Process::spawn(command);
        let endpoints = Api::new(&format!("https://127.0.0.1:{port}"), plane.authority().client_config(None));
        until("it is ready", async || {
            process.assert_running();
            endpoints.try_request(Method::GET, "/readyz", None).await.is_ok_and(|reply| reply.is_success())
        })
        .await;
        Self { process, proxy, endpoints, _port: port }
    }

    pub(crate) async fn page(&self, path: &str) -> String {
        text(&self.endpoints.get(path).await).to_owned()
    }

    /// Waits until `/metrics` has each of these lines.
    pub(crate) async fn until_exposed(&self, samples: &[impl AsRef<str>]) {
        for sample in samples.iter().map(AsRef::as_ref) {
            let series = sample.split(['{', ' ']).next().unwrap();
            until(&format!("/metrics has {sample}"), async || {
                let page = self.page("/metrics").await;
                let family: Vec<_> = page.lines().filter(|line| line.starts_with(series)).collect();
                if family.contains(&sample) { Ok(()) } else { Err(family.join("\n")) }
            })
            .await;
        }
    }

    /// Waits for a log entry, and returns it. A null `object` matches an entry that has none.
    pub(crate) async fn until_said(&self, controller: &str, object: impl Into<Value>, message: &str) -> Value {
        let object = object.into();
        let is_it = |entry: &Value| {
            entry["controller"] == controller && entry["object"] == object && entry["message"] == message
        };
        let find = async || self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).find(is_it);
        until(&format!("{controller} says of {object}: {message}"), find).await
    }
}
