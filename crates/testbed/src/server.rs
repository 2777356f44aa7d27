use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::sharing::NOT_OURS;
use crate::{ADMIN, ADMIN_TOKEN, Api, Authority, PATIENCE, Port, Process, Sandbox, Tool};

/// One kube-apiserver. It keeps its port when it stops.
pub struct ApiServer {
    url: String,
    api: Api,
    kubeconfig: PathBuf,
    /// Absent if another process started the server.
    own: Option<(Process, Port)>,
}

impl ApiServer {
    pub(crate) async fn start(sandbox: &Arc<Sandbox>, authority: &Authority, flags: &[String]) -> Result<Self> {
        let port = Port::reserve();
        let url = format!("https://127.0.0.1:{port}");
        let mut command = Command::new(Tool::ApiServer.locate()?);
        // Trading memory for fewer collections makes starting cheaper. The soft limit ends that on a large cluster.
        command.envs([("GOGC", "400"), ("GOMEMLIMIT", "6GiB")]);
        command.current_dir(sandbox.dir()).arg(format!("--secure-port={port}")).args(flags);
        let own = Some((Process::background(sandbox, command)?, port));
        let server = Self { own, ..Self::at(url, sandbox, authority) };
        server.until_ready().await?;
        Ok(server)
    }

    pub(crate) fn at(url: String, sandbox: &Sandbox, authority: &Authority) -> Self {
        Self {
            api: Api::new(&url, authority.client_config(Some(&authority.client(ADMIN, Some("system:masters"))))),
            kubeconfig: write_kubeconfig(sandbox, &url, authority, ADMIN, json!({"token": ADMIN_TOKEN})),
            url,
            own: None,
        }
    }

    /// Such as `https://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client with every permission.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// A kubeconfig with every permission.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn process(&self) -> &Process {
        &self.own.as_ref().expect(NOT_OURS).0
    }

    /// Kills the server. Its address refuses connections until [`ApiServer::restart`].
    pub fn stop(&self) {
        self.process().kill();
    }

    /// Kills the server if it runs, starts it again at the same address, and waits until it is ready.
    pub async fn restart(&self) {
        self.process().restart();
        self.until_ready().await.unwrap_or_else(|error| panic!("{error:#}"));
    }

    async fn until_ready(&self) -> Result<()> {
        // The built-in namespaces are created in the background, and readiness does not wait for them.
        for path in ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"] {
            until_serving(self.process(), &self.api, path).await?;
        }
        Ok(())
    }
}

/// Waits for a starting server to answer `path`, and gives up at once if it dies.
pub(crate) async fn until_serving(process: &Process, api: &Api, path: &str) -> Result<()> {
    let deadline = Instant::now() + 3 * PATIENCE;
    loop {
        let reply = api.try_request(Method::GET, path, None).await;
        if reply.as_ref().is_ok_and(|reply| reply.is_success()) {
            return Ok(());
        }
        process.check_running()?;
        ensure!(Instant::now() < deadline, "{path} never succeeded: {reply:?}\n{}", process.tail());
        sleep(Duration::from_millis(50)).await;
    }
}

/// Writes a self-contained kubeconfig. `credentials` is its `user` entry.
pub(crate) fn write_kubeconfig(
    sandbox: &Sandbox,
    url: &str,
    authority: &Authority,
    user: &str,
    credentials: Value,
) -> PathBuf {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(authority.pem())});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
    });
    let port = url.rsplit(':').next().unwrap_or_default();
    sandbox.write(&format!("{}-{port}.kubeconfig", user.replace([':', '/'], "_")), format!("{config:#}"))
}
