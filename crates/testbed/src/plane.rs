use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::objects::{items, text};
use crate::server::write_kubeconfig;
use crate::{Api, ApiServer, Authority, Etcd, Identity, Process, Sandbox, Tool, paths, pki, until};

/// The user in `system:masters`.
pub const ADMIN: &str = "admin";
/// A bearer token for [`ADMIN`].
pub const ADMIN_TOKEN: &str = "testbed-admin";
/// The user that the built-in scheduler roles are bound to.
pub const SCHEDULER: &str = "system:kube-scheduler";
/// The common name that an authenticating proxy must have. See [`ControlPlane::front_proxies`].
pub const FRONT_PROXY: &str = "front-proxy";

/// Options for a [`ControlPlane`].
#[derive(Default)]
pub struct Builder {
    flags: Vec<String>,
    files: Vec<(&'static str, String)>,
}

impl Builder {
    /// Adds a kube-apiserver flag, after the testbed's own.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Adds a kube-apiserver flag that names a new file with these contents. [`ControlPlane::flag`] gives the path.
    pub fn file(mut self, flag: &'static str, contents: impl Into<String>) -> Self {
        self.files.push((flag, contents.into()));
        self
    }

    /// Sets feature gates, such as `StorageVersionMigrator=true`.
    pub fn feature_gates(self, gates: &str) -> Self {
        self.flag(format!("--feature-gates={gates}"))
    }

    /// Turns APIs on or off, such as `storagemigration.k8s.io/v1alpha1=true`.
    pub fn runtime_config(self, apis: &str) -> Self {
        self.flag(format!("--runtime-config={apis}"))
    }

    pub async fn start(self) -> ControlPlane {
        self.try_start().await.unwrap_or_else(|error| panic!("cannot start a control plane: {error:#}"))
    }

    pub async fn try_start(self) -> Result<ControlPlane> {
        let sandbox = Arc::new(Sandbox::new()?);
        let (authority, front_proxies) = (Authority::generate(), Authority::generate());
        let etcd = Etcd::start(&sandbox, &authority).await?;
        let files = base_files(&authority, &front_proxies).into_iter().chain(self.files);
        let files = files.map(|(flag, contents)| format!("--{flag}={}", sandbox.write(flag, contents).display()));
        let flags = Vec::from_iter(files.chain(base_flags(&etcd)).chain(self.flags));
        let server = ApiServer::start(&sandbox, &authority, &flags).await?;
        Ok(ControlPlane { server, etcd, flags, authority, front_proxies, sandbox })
    }
}

/// An etcd and a kube-apiserver with RBAC, and no controllers.
///
/// The admission plugins that depend on a controller are off: `ServiceAccount`, `TaintNodesByCondition` and
/// `StorageObjectInUseProtection`.
pub struct ControlPlane {
    pub(crate) server: ApiServer,
    pub(crate) etcd: Etcd,
    pub(crate) flags: Vec<String>,
    pub(crate) authority: Authority,
    pub(crate) front_proxies: Authority,
    pub(crate) sandbox: Arc<Sandbox>,
}

impl ControlPlane {
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A client with every permission.
    pub fn api(&self) -> &Api {
        self.server.api()
    }

    /// A client for any user. See [`ControlPlane::kubeconfig_for`].
    pub fn api_as(&self, user: &str) -> Api {
        Api::new(self.url(), self.authority.client_config(Some(&self.identity(user))))
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    pub fn server(&self) -> &ApiServer {
        &self.server
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    /// Whether the server accepts `sendInitialEvents`. Kubernetes 1.31 and 1.33 have that off by default.
    pub async fn serves_streaming_lists(&self) -> bool {
        self.etcd.reports_watch_progress() && !matches!(self.api().minor_version().await, 31 | 33)
    }

    /// Signs the serving certificate, and is trusted for client certificates.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// Signs the certificates of authenticating proxies, which send `X-Remote-User` and `X-Remote-Group`.
    pub fn front_proxies(&self) -> &Authority {
        &self.front_proxies
    }

    /// The value of one of the API server's flags, such as `audit-log-path`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().rev().find_map(|flag| flag.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
    }

    /// Where a test can put files that go away with the control plane.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// A kubeconfig for [`ADMIN`], with a token.
    pub fn kubeconfig(&self) -> &Path {
        self.server.kubeconfig()
    }

    /// `--kubeconfig=PATH`, for [`ADMIN`].
    pub fn kubeconfig_flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig().display())
    }

    /// A kubeconfig with a client certificate for any user. Apart from built-in ones such as [`SCHEDULER`], a user may
    /// do nothing until [`ControlPlane::grant`].
    pub fn kubeconfig_for(&self, user: &str) -> PathBuf {
        let Identity { certificate, key } = self.identity(user);
        let credentials = json!({
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key-data": BASE64_STANDARD.encode(key),
        });
        write_kubeconfig(&self.sandbox, self.url(), &self.authority, &format!("{user}-certificate"), credentials)
    }

    /// Gives `user` a list of RBAC rules across the cluster, and waits until they are in force.
    pub async fn grant(&self, user: &str, rules: Value) {
        let (api, metadata) = (self.api(), json!({"generateName": "testbed-"}));
        let role = api.create(paths::CLUSTER_ROLES, json!({"metadata": metadata, "rules": rules})).await;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": text(&role["metadata"]["name"])},
            "subjects": [{"kind": "User", "name": user}],
        });
        api.create(paths::CLUSTER_ROLE_BINDINGS, binding).await;

        let as_user = self.api_as(user);
        until(&format!("the rules of {user} are in force"), async || {
            let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
            let status = &as_user.create(path, json!({"spec": {"namespace": "default"}})).await["status"];
            let in_force = [items(&status["resourceRules"]), items(&status["nonResourceRules"])].concat();
            items(&role["rules"]).iter().all(|rule| in_force.contains(rule))
        })
        .await;
    }

    /// Starts another API server on the same etcd, with this one's flags and then `flags`.
    ///
    /// An API server's identity Lease is named after the host, so the two share one.
    pub async fn add_server(&self, flags: &[&str]) -> ApiServer {
        let flags: Vec<_> = self.flags.iter().cloned().chain(flags.iter().map(|&flag| flag.to_owned())).collect();
        let server = ApiServer::start(&self.sandbox, &self.authority, &flags).await;
        server.unwrap_or_else(|error| panic!("cannot start another API server: {error:#}"))
    }

    /// Runs the real kube-controller-manager with `--controllers=CONTROLLERS`, as [`ADMIN`] and without an election.
    pub fn run_controller_manager(&self, controllers: &str, flags: &[&str]) -> Process {
        // Its default is a directory under /usr, which it would create.
        let plugins = format!("--flex-volume-plugin-dir={}", self.sandbox.dir().join("flex").display());
        self.run_upstream(
            Tool::ControllerManager,
            &[&[&*format!("--controllers={controllers}"), &plugins], flags].concat(),
        )
    }

    /// Runs the real kube-scheduler, as [`ADMIN`] and without an election.
    pub fn run_scheduler(&self, flags: &[&str]) -> Process {
        self.run_upstream(Tool::Scheduler, flags)
    }

    fn run_upstream(&self, tool: Tool, flags: &[&str]) -> Process {
        let common = [&*self.kubeconfig_flag(), "--leader-elect=false", "--secure-port=0"].map(str::to_owned);
        Process::run(tool.path(), common.iter().map(String::as_str).chain(flags.iter().copied()))
    }

    fn identity(&self, user: &str) -> Identity {
        self.authority.client(user, (user == ADMIN).then_some("system:masters"))
    }
}

/// Flags that name a file, each with its contents.
fn base_files(authority: &Authority, front_proxies: &Authority) -> Vec<(&'static str, String)> {
    let (serving, signing) = (authority.server(), pki::new_key());
    vec![
        ("client-ca-file", authority.pem()),
        ("requestheader-client-ca-file", front_proxies.pem()),
        ("tls-cert-file", serving.certificate),
        ("tls-private-key-file", serving.key),
        ("service-account-key-file", signing.public_key_pem()),
        ("service-account-signing-key-file", signing.serialize_pem()),
        ("token-auth-file", format!("{ADMIN_TOKEN},{ADMIN},{ADMIN},system:masters\n")),
    ]
}

fn base_flags(etcd: &Etcd) -> Vec<String> {
    [
        &format!("--etcd-servers={}", etcd.url()),
        &format!("--requestheader-allowed-names={FRONT_PROXY}"),
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        // Each of these leaves work for a controller that does not run here.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
    ]
    .map(str::to_owned)
    .into()
}
