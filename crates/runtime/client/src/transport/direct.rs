//! Reaches one API server of a cluster at its own address, past any load balancer.

use super::{Route, Transport};
use crate::{Client, WriteGate};

impl Client {
    /// Read-only clients for the server at `address`, with this client's credentials. They verify its certificate
    /// against different names, and either will do.
    pub fn direct(&self, address: &str) -> anyhow::Result<[Self; 2]> {
        let Route::Network(network) = &self.transport().route else { anyhow::bail!("the server has no address") };
        Ok(network.at(address)?.map(|network| Self::on(Transport::over(network), None, WriteGate::shadow())))
    }
}
