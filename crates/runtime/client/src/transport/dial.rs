//! TCP, an optional proxy, then TLS.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use anyhow::{Context, anyhow};
use futures::FutureExt;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::{
    client::legacy::connect::{
        Connected, Connection as Describe, HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use rustls::ClientConfig;
use tokio::io::BufReader;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use super::pool::Connection;
use crate::config::{Settings, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a dead peer on HTTP/1 connections, which have no pings.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// rustls alone would make a system call for every 4 KiB.
const READ_BUFFER: usize = 64 << 10;

trait Io: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Io for T {}

pub(super) struct Socket {
    io: Box<dyn Io>,
    /// It leads to a proxy, to which each request must give its whole URL.
    forwards: bool,
}

type Route = BoxCloneSyncService<Uri, Socket, BoxError>;
pub(super) type Connector = HttpsConnector<Route>;

#[derive(Clone)]
pub(super) struct Dialer {
    server: Uri,
    route: Route,
    server_name: Arc<dyn ResolveServerName + Send + Sync>,
    /// Ends the message of a failed dial.
    via: String,
}

impl Dialer {
    pub(super) fn new(settings: &Settings) -> anyhow::Result<Self> {
        let server_name: Arc<dyn ResolveServerName + Send + Sync> = match &settings.server_name {
            Some(name) => Arc::new(FixedServerNameResolver::new(name.clone())),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        let via = settings.proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.host()));
        let server = settings.server.uri.clone();
        Ok(Self { server, route: route(settings)?, server_name, via: via.unwrap_or_default() })
    }

    pub(super) fn connector(&self, tls: ClientConfig) -> Connector {
        HttpsConnector::new(self.route.clone(), tls, false, self.server_name.clone())
    }

    /// `None` if the server prefers HTTP/1.
    pub(super) async fn http2(&self, mut tls: ClientConfig) -> anyhow::Result<Option<Connection>> {
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let open = async {
            let socket =
                self.connector(tls).oneshot(self.server.clone()).boxed().await.map_err(anyhow::Error::from_boxed)?;
            if !socket.connected().is_negotiated_h2() {
                return Ok(None);
            }
            Ok(Some(Connection::open(TokioIo::new(socket)).await?))
        };
        let outcome = tokio::time::timeout(CONNECT_TIMEOUT, open).await;
        outcome
            .unwrap_or_else(|_| Err(anyhow!("no answer in {CONNECT_TIMEOUT:?}")))
            .with_context(|| format!("cannot connect{}", self.via))
    }
}

fn route(settings: &Settings) -> anyhow::Result<Route> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let server = &settings.server;
    let Some(proxy) = &settings.proxy else { return Ok(route_to(server, tcp, false)) };
    if proxy.scheme().starts_with("socks") {
        let socks = SocksV5::new(proxy.origin.clone(), tcp);
        return Ok(match proxy.login.clone() {
            Some([user, password]) => route_to(server, socks.with_auth(user, password), false),
            None => route_to(server, socks, false),
        });
    }
    // As in client-go, the cluster's certificate authority vouches for an HTTPS proxy too.
    let to_proxy = HttpsConnector::from((tcp, settings.trust.client_config(None)));
    if settings.forwarding_proxy().is_some() {
        return Ok(route_to(proxy, to_proxy, true));
    }
    let tunnel = Tunnel::new(proxy.origin.clone(), to_proxy);
    Ok(match proxy.basic_auth()? {
        Some(login) => route_to(server, tunnel.with_auth(login), false),
        None => route_to(server, tunnel, false),
    })
}

/// Gives `connector` an address with a port, since those of the proxies take a missing one for 443.
fn route_to<C>(peer: &Url, connector: C, forwards: bool) -> Route
where
    C: Service<Uri, Response: Io + 'static, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
{
    let peer = peer.origin.clone();
    let buffered = move |io| {
        let io = Box::new(TokioIo::new(BufReader::with_capacity(READ_BUFFER, TokioIo::new(io))));
        Socket { io, forwards }
    };
    Route::new(connector.map_request(move |_: Uri| peer.clone()).map_response(buffered).map_err(Into::into))
}

impl Describe for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.forwards)
    }
}

impl Read for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut task::Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut task::Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
