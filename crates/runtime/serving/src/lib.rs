//! The HTTPS endpoints. It serves health and metrics itself, and any other page that it is handed.
//!
//! ```text
//! listener ──▶ tls ──▶ connection (limits) ──▶ access (who? may they?) ──▶ routes
//! ```
//!
//! All of it runs on one thread of its own, with its own connections to the API server. So a handshake or a scrape
//! never delays a controller, and `/livez` still answers when the controllers' thread is stuck. Nothing runs between
//! requests: files and the cluster's settings are read again when a request finds them stale.

mod access;
mod connection;
mod health;
mod listener;
mod options;
mod response;
mod routes;
mod tls;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use options::Options;
pub use routes::{Page, Query, Routes};
use tokio::{net::TcpListener, sync::oneshot};

use crate::{access::Access, connection::Site};

/// Any caller can provoke a warning, and must not be able to fill the log.
const WARN_EVERY: std::time::Duration = std::time::Duration::from_secs(10);

/// Serves for as long as it is held.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    _running: Option<oneshot::Sender<()>>,
}

impl Options {
    /// Refuses the TLS flags that [`start`] would, and opens no file or port.
    pub fn check(&self) -> Result<()> {
        if self.listening.secure_port == 0 { Ok(()) } else { tls::protocols(self).map(drop) }
    }
}

/// Returns once the port is open. With `--secure-port=0` it starts nothing.
pub async fn start(options: &Options, routes: Routes) -> Result<Server> {
    if options.listening.secure_port == 0 {
        return Ok(Server { _running: None });
    }
    let options = options.clone();
    let (report, started) = oneshot::channel();
    let (running, dropped) = oneshot::channel();
    let serve = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let opened = runtime
            .map_err(anyhow::Error::from)
            .and_then(|runtime| Ok((runtime.block_on(open(&options, routes))?, runtime)));
        match opened {
            Ok(((listener, site), runtime)) => runtime.block_on(async {
                let _ = report.send(Ok(()));
                tokio::spawn(listener::accept(listener, site));
                let _ = dropped.await;
            }),
            Err(error) => _ = report.send(Err(error)),
        }
    };
    std::thread::Builder::new().name("serving".into()).spawn(serve).context("cannot start the server's thread")?;
    started.await?.context("cannot serve HTTPS")?;
    Ok(Server { _running: Some(running) })
}

async fn open(options: &Options, routes: Routes) -> Result<(TcpListener, Arc<Site>)> {
    let site = Site::new(options, Access::new(options).await?, routes)?;
    let listener = listener::bind(&options.listening)?;
    tracing::info!(address = %listener.local_addr()?, "serving HTTPS");
    Ok((listener, Arc::new(site)))
}
