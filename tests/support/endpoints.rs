//! A port and a certificate for the binary's HTTPS endpoints, and a client of them.

use testbed::objects::text;
use testbed::{Api, ControlPlane, Identity, Method, Port, Process, until};

pub(crate) struct Endpoints {
    /// Has the binary serve here.
    pub(crate) flags: Vec<String>,
    pub(crate) url: String,
    api: Api,
    _port: Port,
}

impl Endpoints {
    /// Endpoints that anyone may read.
    pub(crate) fn open(plane: &ControlPlane) -> Self {
        let mut endpoints = Self::read_as(plane, None);
        endpoints.flags.push("--authorization-always-allow-paths=*".into());
        endpoints
    }

    pub(crate) fn read_as(plane: &ControlPlane, reader: Option<&Identity>) -> Self {
        let (port, Identity { certificate, key }) = (Port::reserve(), plane.authority().server());
        let write = |extension, pem| plane.sandbox().write(&format!("serving-{port}.{extension}"), pem);
        let flags = vec![
            "--bind-address=127.0.0.1".into(),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", write("crt", certificate).display()),
            format!("--tls-private-key-file={}", write("key", key).display()),
        ];
        let url = format!("https://127.0.0.1:{port}");
        Self { api: Api::new(&url, plane.authority().client_config(reader)), flags, url, _port: port }
    }

    /// Waits until `process` serves `path` with success, and returns the page.
    pub(crate) async fn page(&self, process: &Process, path: &str) -> String {
        until(&format!("{path} is served"), async || {
            process.assert_running();
            match self.api.try_request(Method::GET, path, None).await {
                Ok(reply) if reply.is_success() => Ok(text(&reply.body).to_owned()),
                other => Err(format!("{other:?}")),
            }
        })
        .await
    }

    /// Waits until the page has this line. A failure shows the lines that start with the same name.
    pub(crate) async fn until_shown(&self, process: &Process, path: &str, line: &str) {
        let name = line.split(['{', ' ']).next().unwrap();
        until(&format!("{path} shows {line}"), async || {
            let page = self.page(process, path).await;
            let similar: Vec<_> = page.lines().filter(|shown| shown.starts_with(name)).collect();
            if similar.contains(&line) { Ok(()) } else { Err(similar.join("\n")) }
        })
        .await;
    }
}
