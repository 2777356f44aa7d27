//! The connections to a real server, and the credentials for them.

use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{
    Request, Response, Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use http_body_util::Full;
use hyper_util::{client::legacy, rt::TokioExecutor};

use super::{
    Body, Failure, Lane, Link,
    account::Account,
    credentials::Credentials,
    dial::{Connector, Dialer},
    pool::Pool,
};
use crate::{Client, Config, lock};

type Http1 = legacy::Client<Connector, Full<Bytes>>;

pub(crate) struct Network {
    address: Address,
    pub(super) credentials: Credentials,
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

impl Network {
    pub(super) async fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self::to(Address::of(config)?, Credentials::load(config.clone(), None).await?))
    }

    /// The same credentials at another address, under each of the names that its certificate may have.
    pub(super) fn at(&self, address: &str) -> anyhow::Result<[Self; 2]> {
        ensure!(
            self.address.scheme == Scheme::HTTPS && self.credentials.verifies_servers(),
            "the kubeconfig verifies no certificate, so its credentials go to no other address"
        );
        let to = |config| anyhow::Ok(Self::to(Address::of(&config)?, self.credentials.independent()));
        let [first, second] = self.address.config.at(address)?.map(to);
        Ok([first?, second?])
    }

    pub(super) fn sibling(&self) -> Self {
        Self::to(self.address.clone(), self.credentials.independent())
    }

    pub(super) async fn for_account(&self, issuer: Client, name: &'static str) -> anyhow::Result<Self> {
        ensure!(self.address.scheme == Scheme::HTTPS, "a service account's token is not sent over plain HTTP");
        let account = Account::new(issuer, name).await?;
        let credentials = Credentials::load(self.address.config.clone(), Some(account)).await?;
        Ok(Self::to(self.address.clone(), credentials))
    }

    fn to(address: Address, credentials: Credentials) -> Self {
        Self {
            generation: credentials.generation().into(),
            address,
            credentials,
            requests: Pool::default(),
            streams: Pool::default(),
            http1: OnceLock::new(),
        }
    }

    pub(super) fn server(&self) -> String {
        self.address.config.server()
    }

    pub(super) fn certificate_authority(&self) -> Option<&[u8]> {
        self.address.config.settings.authority.as_deref()
    }

    pub(super) fn host(&self) -> String {
        self.address.authority.to_string()
    }

    pub(super) fn uri(&self, [path, start, first, between, second]: [&str; 5]) -> Result<Uri, http::Error> {
        let Address { scheme, authority, prefix, .. } = &self.address;
        let target = Bytes::from([prefix, path, start, first, between, second].concat());
        Uri::builder()
            .scheme(scheme.clone())
            .authority(authority.clone())
            .path_and_query(PathAndQuery::from_maybe_shared(target)?)
            .build()
    }

    pub(super) fn reconnect(&self) {
        self.requests.retire_all();
        self.streams.retire_all();
        if let Some(client) = self.http1.get() {
            *lock(client) = self.new_http1();
        }
    }

    pub(super) async fn connect(&self, lane: Lane) -> anyhow::Result<Link<'_>> {
        // A client certificate belongs to the connection.
        let generation = self.credentials.generation();
        if self.generation.load(Relaxed) != generation {
            self.generation.store(generation, Relaxed);
            self.reconnect();
        }
        if self.http1.get().is_some() || self.address.scheme != Scheme::HTTPS {
            return Ok(Link::Http1(self));
        }
        let pool = if lane == Lane::Requests { &self.requests } else { &self.streams };
        // Boxed, like the rest of the rare paths, to keep every request's future small.
        let dial = || Box::pin(self.address.dialer.http2(self.credentials.tls()));
        Ok(pool.connection(dial).await?.map_or(Link::Http1(self), |connection| Link::Http2(pool, connection)))
    }

    fn new_http1(&self) -> Http1 {
        legacy::Client::builder(TokioExecutor::new()).build(self.address.dialer.connector(self.credentials.tls()))
    }

    pub(super) async fn send_http1(&self, request: Request<Full<Bytes>>) -> Result<Response<Body>, Failure> {
        let response = lock(self.http1.get_or_init(|| self.new_http1().into())).request(request);
        match response.await {
            Ok(response) => Ok(response.map(Body::Http1)),
            Err(error) if error.is_connect() => Err(Failure::unsent(error)),
            Err(error) => Err(Failure::unanswered(error)),
        }
    }
}
