//! Gets one HTTP request to the server and the head of its response back.

mod account;
mod authenticator;
mod credentials;
mod dial;
mod direct;
mod exec;
mod in_memory;
mod network;
mod pool;

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, Method, Request, Response, Uri};
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::time::Instant;

pub use self::in_memory::{InMemoryBody, InMemoryServer};
use self::{
    network::Network,
    pool::{Connection, Pool},
};
use crate::{Client, Config, ErrorKind, measure::Meters};

/// Streams and requests use different connections, so that a flood of watch events delays no write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Requests,
    Streams,
}

pub(crate) struct Failure {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: anyhow::Error,
}

impl Failure {
    fn unsent(cause: impl Into<anyhow::Error>) -> Self {
        Self { kind: ErrorKind::Unreachable, cause: cause.into() }
    }

    fn unanswered(cause: impl Into<anyhow::Error>) -> Self {
        Self { kind: ErrorKind::NoAnswer, cause: cause.into() }
    }
}

/// A way to send one request without further waiting. HTTP/1 may still have to connect.
pub(crate) enum Link<'a> {
    Http2(&'a Pool, Arc<Connection>),
    Http1(&'a Network),
    InMemory(&'a dyn InMemoryServer),
}

impl Link<'_> {
    /// `None` means that a closing connection turned the request away unread, so it is safe to send again.
    pub(crate) async fn send(
        self,
        method: &Method,
        uri: &Uri,
        headers: HeaderMap,
        body: &Bytes,
    ) -> Result<Option<Response<Body>>, Failure> {
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method.clone(), uri.clone(), headers);
        match self {
            Self::Http2(pool, connection) => pool.send(connection, request, body).await.map_err(Failure::unanswered),
            Self::Http1(network) => Box::pin(network.send_http1(request.map(|()| body.clone().into()))).await.map(Some),
            Self::InMemory(server) => {
                let response = server.serve(request.map(|()| body.clone())).await.map_err(Failure::unanswered)?;
                Ok(Some(response.map(Body::InMemory)))
            }
        }
    }
}

pub(crate) struct Transport {
    pub(crate) server: String,
    pub(crate) meters: Meters,
    route: Route,
}

enum Route {
    Network(Box<Network>),
    InMemory(Arc<dyn InMemoryServer>),
}

impl Transport {
    pub(crate) async fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self::over(Network::new(config).await?))
    }

    pub(crate) fn in_memory(server: Arc<dyn InMemoryServer>) -> Self {
        Self { server: String::new(), meters: Meters::new("in-memory".into()), route: Route::InMemory(server) }
    }

    fn over(network: Network) -> Self {
        Self { server: network.server(), meters: Meters::new(network.host()), route: Route::Network(Box::new(network)) }
    }

    /// The same credentials, on other connections. The two share no lock or task, so each may have its own runtime.
    pub(crate) fn sibling(&self) -> Self {
        match &self.route {
            Route::Network(network) => Self::over(network.sibling()),
            Route::InMemory(server) => Self::in_memory(server.clone()),
        }
    }

    pub(crate) async fn for_account(&self, issuer: Client, name: &'static str) -> anyhow::Result<Self> {
        match &self.route {
            Route::Network(network) => network.for_account(issuer, name).await.map(Self::over),
            Route::InMemory(_) => Ok(self.sibling()),
        }
    }

    /// Either part of the query may be empty.
    pub(crate) fn uri(&self, path: &str, [first, second]: [&str; 2]) -> Result<Uri, http::Error> {
        let start = if first.is_empty() && second.is_empty() { "" } else { "?" };
        let between = if first.is_empty() || second.is_empty() { "" } else { "&" };
        let target = [path, start, first, between, second];
        match &self.route {
            Route::Network(network) => network.uri(target),
            Route::InMemory(_) => Ok(target.concat().try_into()?),
        }
    }

    /// The headers that every request carries.
    pub(crate) async fn headers(&self) -> HeaderMap {
        match &self.route {
            Route::Network(network) => network.credentials.headers().await,
            Route::InMemory(_) => HeaderMap::new(),
        }
    }

    /// Loads the credentials afresh after a 401. Returns whether a request begun at `begun_at` is worth another try.
    pub(crate) fn renew_credentials(&self, begun_at: Instant) -> bool {
        matches!(&self.route, Route::Network(network) if network.credentials.renew(begun_at))
    }

    /// Starts no more requests on the present connections.
    pub(crate) fn reconnect(&self) {
        if let Route::Network(network) = &self.route {
            network.reconnect();
        }
    }

    pub(crate) async fn connect(&self, lane: Lane) -> anyhow::Result<Link<'_>> {
        match &self.route {
            Route::Network(network) => network.connect(lane).await,
            Route::InMemory(server) => Ok(Link::InMemory(&**server)),
        }
    }

    pub(crate) fn certificate_authority(&self) -> Option<&[u8]> {
        match &self.route {
            Route::Network(network) => network.certificate_authority(),
            Route::InMemory(_) => None,
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        match &self.route {
            Route::Network(_) => Timestamp::now(),
            Route::InMemory(server) => server.now(),
        }
    }
}

pub(crate) enum Body {
    Http2 { stream: h2::RecvStream, _counted_on: Arc<Connection> },
    Http1(hyper::body::Incoming),
    InMemory(InMemoryBody),
}

impl Body {
    pub(crate) async fn chunk(&mut self) -> anyhow::Result<Option<Bytes>> {
        match self {
            Self::Http2 { stream, .. } => {
                let Some(chunk) = stream.data().await.transpose()? else { return Ok(None) };
                stream.flow_control().release_capacity(chunk.len())?;
                Ok(Some(chunk))
            }
            Self::Http1(body) => Ok(body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default())),
            Self::InMemory(chunks) => Ok(chunks.next().await),
        }
    }
}
