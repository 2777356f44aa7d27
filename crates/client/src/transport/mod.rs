//! Gets one HTTP request to the server and the head of its response back.

mod account;
mod authenticator;
mod credentials;
mod dial;
mod direct;
mod exec;
mod pool;

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{
    HeaderMap, Method, Request, Response, Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::time::Instant;

use self::{
    account::Account,
    credentials::Credentials,
    dial::{Connector, Dialer},
    pool::{Connection, Pool},
};
use crate::{Client, Config, ErrorKind, lock, measure::Meters};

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

type Http1 = legacy::Client<Connector, Full<Bytes>>;

/// A way to send one request without further waiting. HTTP/1 may still have to connect.
pub(crate) enum Link<'a> {
    Http2(&'a Pool, Arc<Connection>),
    Http1,
}

pub(crate) struct Transport {
    pub(crate) server: String,
    pub(crate) meters: Meters,
    address: Address,
    credentials: Credentials,
    /// Of the credentials that the present connections were opened with.
    generation: AtomicU64,
    requests: Pool,
    streams: Pool,
    /// Set once the server, or a proxy in front of it, turns out not to speak HTTP/2.
    http1: OnceLock<Mutex<Http1>>,
}

#[derive(Clone)]
struct Address {
    config: Config,
    scheme: Scheme,
    authority: Authority,
    prefix: String,
    dialer: Dialer,
}

impl Address {
    fn of(config: &Config) -> anyhow::Result<Self> {
        let url = &config.settings.server.uri;
        Ok(Self {
            config: config.anonymous(),
            scheme: url.scheme().context("the server address has no scheme")?.clone(),
            authority: url.authority().context("the server address has no host")?.clone(),
            prefix: url.path().trim_end_matches('/').to_owned(),
            dialer: Dialer::new(&config.settings)?,
        })
    }
}

impl Transport {
    pub(crate) async fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self::to(Address::of(config)?, Credentials::load(config.clone(), None).await?))
    }

    /// The same credentials, on other connections. The two share no lock or task, so each may have its own runtime.
    pub(crate) fn sibling(&self) -> Self {
        Self::to(self.address.clone(), self.credentials.independent())
    }

    pub(crate) async fn for_account(&self, issuer: Client, name: &'static str) -> anyhow::Result<Self> {
        ensure!(self.address.scheme == Scheme::HTTPS, "a service account's token is not sent over plain HTTP");
        let account = Account::new(issuer, name).await?;
        let credentials = Credentials::load(self.address.config.clone(), Some(account)).await?;
        Ok(Self::to(self.address.clone(), credentials))
    }

    fn to(address: Address, credentials: Credentials) -> Self {
        Self {
            server: address.config.server(),
            meters: Meters::new(address.authority.to_string()),
            generation: credentials.generation().into(),
            address,
            credentials,
            requests: Pool::default(),
            streams: Pool::default(),
            http1: OnceLock::new(),
        }
    }

    /// Either part of the query may be empty.
    pub(crate) fn uri(&self, path: &str, [first, second]: [&str; 2]) -> Result<Uri, http::Error> {
        let Address { scheme, authority, prefix, .. } = &self.address;
        let start = if first.is_empty() && second.is_empty() { "" } else { "?" };
        let between = if first.is_empty() || second.is_empty() { "" } else { "&" };
        let target = Bytes::from([prefix, path, start, first, between, second].concat());
        Uri::builder()
            .scheme(scheme.clone())
            .authority(authority.clone())
            .path_and_query(PathAndQuery::from_maybe_shared(target)?)
            .build()
    }

    /// The headers that every request carries.
    pub(crate) async fn headers(&self) -> HeaderMap {
        self.credentials.headers().await
    }

    /// Renews the credentials after a 401. Returns whether a request begun at `begun_at` is worth another try.
    pub(crate) fn renew_credentials(&self, begun_at: Instant) -> bool {
        self.credentials.renew(begun_at)
    }

    /// Starts no more requests on the present connections.
    pub(crate) fn reconnect(&self) {
        self.requests.retire_all();
        self.streams.retire_all();
        if let Some(client) = self.http1.get() {
            *lock(client) = self.new_http1();
        }
    }

    pub(crate) async fn connect(&self, lane: Lane) -> anyhow::Result<Link<'_>> {
        // A client certificate belongs to the connection.
        let generation = self.credentials.generation();
        if self.generation.load(Relaxed) != generation {
            self.generation.store(generation, Relaxed);
            self.reconnect();
        }
        if self.http1.get().is_some() || self.address.scheme != Scheme::HTTPS {
            return Ok(Link::Http1);
        }
        let pool = if lane == Lane::Requests { &self.requests } else { &self.streams };
        // Boxed, like the rest of the rare paths, to keep every request's future small.
        let dial = || Box::pin(self.address.dialer.http2(self.credentials.tls()));
        Ok(pool.connection(dial).await?.map_or(Link::Http1, |connection| Link::Http2(pool, connection)))
    }

    /// `None` means that a closing connection turned the request away unread, so it is safe to send again.
    pub(crate) async fn send(
        &self,
        link: Link<'_>,
        method: &Method,
        uri: &Uri,
        headers: HeaderMap,
        body: &Bytes,
    ) -> Result<Option<Response<Body>>, Failure> {
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method.clone(), uri.clone(), headers);
        match link {
            Link::Http2(pool, connection) => pool.send(connection, request, body).await.map_err(Failure::unanswered),
            Link::Http1 => Box::pin(self.send_http1(request.map(|()| Full::new(body.clone())))).await.map(Some),
        }
    }

    fn new_http1(&self) -> Http1 {
        legacy::Client::builder(TokioExecutor::new()).build(self.address.dialer.connector(self.credentials.tls()))
    }

    async fn send_http1(&self, request: Request<Full<Bytes>>) -> Result<Response<Body>, Failure> {
        let response = lock(self.http1.get_or_init(|| self.new_http1().into())).request(request);
        match response.await {
            Ok(response) => Ok(response.map(Body::Http1)),
            Err(error) if error.is_connect() => Err(Failure::unsent(error)),
            Err(error) => Err(Failure::unanswered(error)),
        }
    }
}

pub(crate) enum Body {
    Http2 {
        stream: h2::RecvStream,
        _counted_on: Arc<Connection>,
    },
    Http1(hyper::body::Incoming),
    #[cfg(test)]
    Chunks(std::vec::IntoIter<Bytes>),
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
            #[cfg(test)]
            Self::Chunks(chunks) => Ok(chunks.next()),
        }
    }
}
