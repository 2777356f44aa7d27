//! The configuration for one API server of a cluster, at its own address.

use anyhow::Result;
use rustls::pki_types::ServerName;

use super::{Config, Url, proxy};

/// Every API server's certificate has this name, and no public authority can issue it.
const SERVICE_NAME: &str = "kubernetes.default.svc";

impl Config {
    /// The first takes a certificate for the kubeconfig's server, and the second one for the `kubernetes` Service.
    /// One for the address itself is not enough, since the address may come from the cluster.
    pub(crate) fn at(&self, address: &str) -> Result<[Self; 2]> {
        let mut config = self.clone();
        config.settings.server = Url::parse(address, &["https"])?;
        config.settings.proxy = proxy::choose(&config.settings.server, &self.entries, &self.source.environment)?;
        let usual = match &self.settings.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(self.settings.server.host().to_owned())?,
        };
        Ok([usual, ServerName::try_from(SERVICE_NAME)?].map(|name| {
            let mut config = config.clone();
            config.settings.server_name = Some(name);
            config
        }))
    }
}
