//! Reaches one API server of a cluster at its own address, past any load balancer.

use anyhow::ensure;
use http::uri::Scheme;

use super::{Address, Transport};
use crate::{Client, WriteGate};

impl Client {
    /// Read-only clients for the server at `address`, with this client's credentials. They verify its certificate
    /// against different names, and either will do.
    pub fn direct(&self, address: &str) -> anyhow::Result<[Self; 2]> {
        let Transport { address: own, credentials, .. } = self.transport();
        ensure!(
            own.scheme == Scheme::HTTPS && credentials.verifies_servers(),
            "the kubeconfig verifies no certificate, so its credentials go to no other address"
        );
        let [first, second] = own.config.at(address)?.map(|config| {
            let transport = Transport::to(Address::of(&config)?, credentials.independent());
            anyhow::Ok(Self::on(transport, None, WriteGate::shadow()))
        });
        Ok([first?, second?])
    }
}
