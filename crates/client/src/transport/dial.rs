//! TCP, an optional proxy, then TLS.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::FutureExt;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::{
    client::legacy::connect::{
        Connected, Connection as Describe, HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::BufReader;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use super::pool::Connection;
use crate::config::flatten;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a dead peer on HTTP/1 connections, which have no pings.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// rustls alone would make a system call for every 4 KiB.
const READ_BUFFER: usize = 64 << 10;

pub(super) trait Socket: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Socket for T {}

impl Describe for Box<dyn Socket> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

type Route = BoxCloneSyncService<Uri, Box<dyn Socket>, BoxError>;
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
    pub(super) fn new(config: &kube::Config) -> anyhow::Result<Self> {
        let server_name: Arc<dyn ResolveServerName + Send + Sync> = match &config.tls_server_name {
            Some(name) => Arc::new(FixedServerNameResolver::new(
                ServerName::try_from(name.clone()).with_context(|| format!("tls-server-name {name:?}"))?,
            )),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        let via = config.proxy_url.as_ref().and_then(Uri::host).map(|host| format!(" through the proxy {host}"));
        Ok(Self {
            server: config.cluster_url.clone(),
            route: route(config)?,
            server_name,
            via: via.unwrap_or_default(),
        })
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

fn route(config: &kube::Config) -> anyhow::Result<Route> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(proxy) = &config.proxy_url else { return Ok(boxed(tcp)) };
    let proxy = &if proxy.scheme().is_some() { proxy.clone() } else { format!("http://{proxy}").parse()? };
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
    });
    let to_proxy = match proxy.scheme_str().unwrap_or_default() {
        "socks5" | "socks5h" => {
            let socks = SocksV5::new(proxy.clone(), tcp);
            return Ok(match login {
                Some([user, password]) => boxed(socks.with_auth(user, password)),
                None => boxed(socks),
            });
        }
        "http" => boxed(tcp),
        "https" => {
            // As in client-go, the cluster's certificate authority vouches for the proxy too.
            let mut trust = config.clone();
            (trust.auth_info, trust.tls_server_name) = Default::default();
            boxed(trust.rustls_https_connector_with_connector(tcp).map_err(flatten)?)
        }
        scheme => bail!("the proxy's scheme is {scheme:?}; expected http, https or socks5"),
    };
    let tunnel = Tunnel::new(proxy.clone(), to_proxy);
    Ok(match login {
        Some(login) => {
            let basic = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))))?;
            boxed(tunnel.with_auth(basic))
        }
        None => boxed(tunnel),
    })
}

fn boxed<C>(connector: C) -> Route
where
    C: Service<Uri, Response: Socket + 'static, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
{
    let buffered =
        |socket| Box::new(TokioIo::new(BufReader::with_capacity(READ_BUFFER, TokioIo::new(socket)))) as Box<dyn Socket>;
    Route::new(connector.map_response(buffered).map_err(Into::into))
}
