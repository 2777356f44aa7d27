//! A cluster with callers of every sort, and a way to call.

use std::{path::Path, process::Command};

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use serde_json::json;
use testbed::{Api, Authority, ControlPlane, Identity, Port, Process, Sandbox, until};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::harness::Fixture;
use crate::support::BINARY;

/// A user who may read `/metrics`.
pub(crate) const READER: &str = "system:serviceaccount:default:reader";

pub(crate) struct Cluster {
    pub(crate) plane: ControlPlane,
    pub(crate) reader_token: String,
    pub(crate) nobody_token: String,
}

impl Fixture for Cluster {
    async fn set_up(plane: ControlPlane) -> Self {
        let token = async |name: &str| {
            let accounts = "/api/v1/namespaces/default/serviceaccounts";
            plane.api().create(accounts, json!({"metadata": {"name": name}})).await;
            let request = plane.api().create(&format!("{accounts}/{name}/token"), json!({"spec": {}})).await;
            request["status"]["token"].as_str().unwrap().to_owned()
        };
        let (reader_token, nobody_token) = (token("reader").await, token("nobody").await);
        plane.grant(READER, json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])).await;
        Self { plane, reader_token, nobody_token }
    }
}

pub(crate) const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

pub(crate) fn flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}

pub(crate) fn delegating_to(kubeconfig: &Path) -> Vec<String> {
    vec![flag("authentication-kubeconfig", kubeconfig), flag("authorization-kubeconfig", kubeconfig)]
}

/// Flags for a serving certificate that `authority` signed.
pub(crate) fn certified_by(authority: &Authority, files: &Sandbox) -> Vec<String> {
    let Identity { certificate, key } = authority.server();
    vec![
        flag("tls-cert-file", &files.write("serving.crt", certificate)),
        flag("tls-private-key-file", &files.write("serving.key", key)),
    ]
}

/// The binary on a loopback port. Later flags win, so `flags` may replace the others.
pub(crate) fn sternpost(port: &Port, kubeconfig: &Path, flags: &[String]) -> Process {
    let mut command = Command::new(BINARY);
    command.env_remove("KUBERNETES_SERVICE_HOST").arg(flag("kubeconfig", kubeconfig));
    command.args(["--leader-elect=false", "--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
    if !flags.iter().any(|flag| flag.starts_with("--controllers")) {
        command.arg("--controllers=ttl");
    }
    command.args(flags);
    Process::spawn(command)
}

/// A running server, whose certificate the plane's authority signed.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) port: Port,
    pub(crate) files: Sandbox,
}

impl Server {
    pub(crate) async fn start(plane: &ControlPlane, flags: &[String]) -> Self {
        Self::start_with(plane, |port, tls| sternpost(port, plane.kubeconfig(), &[tls, flags].concat())).await
    }

    pub(crate) async fn start_with(plane: &ControlPlane, run: impl FnOnce(&Port, &[String]) -> Process) -> Self {
        let (port, files) = (Port::reserve(), Sandbox::new().unwrap());
        let server = Self { process: run(&port, &certified_by(plane.authority(), &files)), port, files };
        let anonymous = server.caller(plane.authority(), None);
        until("the server is ready", async || {
            server.process.assert_running();
            anonymous.try_get("/readyz", &[]).await.is_some_and(|answer| answer.status == 200)
        })
        .await;
        server
    }

    pub(crate) fn caller(&self, trusting: &Authority, identity: Option<&Identity>) -> Caller {
        Caller::new(&self.port, trusting, identity)
    }

    /// The status of a request over HTTP/2, or `None` if TLS does not settle on that.
    pub(crate) async fn get_over_http2(&self, mut tls: ClientConfig, path: &str) -> Option<u16> {
        tls.alpn_protocols = vec![b"h2".into()];
        let tcp = TcpStream::connect(("127.0.0.1", self.port.number())).await.unwrap();
        let connector = TlsConnector::from(std::sync::Arc::new(tls));
        let stream = TokioIo::new(connector.connect("localhost".try_into().unwrap(), tcp).await.ok()?);
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let request = Request::get(format!("https://localhost{path}")).body(Full::<Bytes>::default()).unwrap();
        Some(sender.send_request(request).await.unwrap().status().as_u16())
    }
}

/// Keeps its connection between requests.
pub(crate) struct Caller(Api);

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Caller {
    pub(crate) fn new(port: &Port, trusting: &Authority, identity: Option<&Identity>) -> Self {
        Self(Api::new(&format!("https://127.0.0.1:{port}"), trusting.client_config(identity)))
    }

    pub(crate) async fn try_get(&self, path: &str, headers: &[(&str, &str)]) -> Option<Answer> {
        let request = headers.iter().fold(Request::get(path), |request, (name, value)| request.header(*name, *value));
        let (head, body) = self.0.send(request.body(Full::default()).unwrap()).await.ok()?.into_parts();
        let body = String::from_utf8(body.collect().await.ok()?.to_bytes().into()).unwrap();
        Some(Answer { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.try_get(path, &[]).await.expect("an answer")
    }

    pub(crate) async fn get_with(&self, path: &str, token: &str) -> Answer {
        self.try_get(path, &[("authorization", &format!("Bearer {token}"))]).await.expect("an answer")
    }
}
