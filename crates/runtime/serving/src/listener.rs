//! The socket, and the cap on connections.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use metrics::LogLimiter;
use socket2::{Domain, Socket, Type};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{connection::Site, options::Listening};

/// One more closes the oldest. To refuse the newest would let idle callers shut out the kubelet's probes.
const MAX_CONNECTIONS: usize = 256;
const BACKLOG: i32 = 1024;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) fn bind(options: &Listening) -> Result<TcpListener> {
    if options.permit_address_sharing == Some(true) {
        tracing::warn!("--permit-address-sharing has no effect: SO_REUSEADDR is always set");
    }
    let address = SocketAddr::new(options.bind_address, options.secure_port);
    listen(address, options.permit_port_sharing == Some(true)).with_context(|| {
        format!("cannot listen on {address} (see --bind-address and --secure-port; port 0 serves nothing)")
    })
}

fn listen(address: SocketAddr, share_port: bool) -> io::Result<TcpListener> {
    // As in Go, "every address" means both families, where the host has both.
    let both = address.ip().is_unspecified().then(|| Socket::new(Domain::IPV6, Type::STREAM, None));
    let (socket, address) = match both {
        Some(Ok(socket)) => {
            socket.set_only_v6(false)?;
            (socket, (Ipv6Addr::UNSPECIFIED, address.port()).into())
        }
        _ => (Socket::new(Domain::for_address(address), Type::STREAM, None)?, address),
    };
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(share_port)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub(crate) async fn accept(listener: TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    let failures = LogLimiter::every(crate::WARN_EVERY);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() >= MAX_CONNECTIONS
                    && let Some(oldest) = connections.pop_front()
                {
                    oldest.abort();
                }
                let _ = stream.set_nodelay(true);
                connections.push_back(tokio::spawn(site.clone().serve(stream)));
            }
            Err(error) => {
                if failures.allows(()) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
