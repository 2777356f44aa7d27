//! What the process's surroundings say about the cluster: variables, the home directory and a pod's service account.

use std::{env, fs, path::PathBuf};

use super::entries::{Entries, Pem};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// An empty variable is not set.
#[derive(Clone, Default)]
pub(super) struct Environment {
    /// The files in `$KUBECONFIG`.
    pub(super) kubeconfigs: Option<Vec<PathBuf>>,
    pub(super) home: Option<PathBuf>,
    pub(super) service_host: String,
    pub(super) service_port: String,
    pub(super) service_account: PathBuf,
    pub(super) pod_namespace: String,
    pub(super) https_proxy: String,
    pub(super) http_proxy: String,
    pub(super) no_proxy: String,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let variable = |name: &str| env::var(name).unwrap_or_default();
        let either_case = |name: &str| {
            Some(variable(name)).filter(|it| !it.is_empty()).unwrap_or_else(|| variable(&name.to_lowercase()))
        };
        let list = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        Self {
            kubeconfigs: list.map(|list| env::split_paths(&list).collect()),
            home: env::home_dir(),
            service_host: variable("KUBERNETES_SERVICE_HOST"),
            service_port: variable("KUBERNETES_SERVICE_PORT"),
            service_account: SERVICE_ACCOUNT.into(),
            pod_namespace: variable("POD_NAMESPACE"),
            https_proxy: either_case("HTTPS_PROXY"),
            http_proxy: either_case("HTTP_PROXY"),
            no_proxy: either_case("NO_PROXY"),
        }
    }

    /// Where kubectl looks when no flag names a file.
    pub(super) fn default_kubeconfigs(&self) -> Vec<PathBuf> {
        self.kubeconfigs.clone().unwrap_or_else(|| self.home.iter().map(|home| home.join(".kube/config")).collect())
    }

    /// A static pod has the variables and no token.
    pub(super) fn has_service_account(&self) -> bool {
        !self.service_host.is_empty() && !self.service_port.is_empty() && self.service_account.join("token").is_file()
    }

    /// The kubeconfig that the pod's service account amounts to.
    pub(super) fn in_cluster(&self) -> Entries {
        let Self { service_host: host, service_port: port, service_account: volume, .. } = self;
        let mut entries = Entries { in_cluster: true, namespace: self.pod_namespace.clone(), ..Entries::default() };
        entries.cluster.server =
            if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
        entries.cluster.certificate_authority = Some(Pem::File(volume.join("ca.crt")));
        entries.user.token_file = Some(volume.join("token"));
        if entries.namespace.is_empty() {
            entries.namespace = fs::read_to_string(volume.join("namespace")).unwrap_or_default().trim().into();
        }
        entries
    }
}
