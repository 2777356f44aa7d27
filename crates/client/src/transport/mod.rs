//! Gets one HTTP request to the server and the head of its response back.

mod credentials;
mod dial;
mod pool;

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use bytes::Bytes;
use http::{
    HeaderMap, Method, Request, Response, Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::time::Instant;

use self::{
    credentials::{Credentials, Renewal},
    dial::{Connector, Dialer},
    pool::{Connection, Pool},
};
use crate::{Config, ErrorKind};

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

pub(crate) struct Transport {
    pub(crate) server: String,
    scheme: Scheme,
    authority: Authority,
    prefix: String,
    credentials: Credentials,
    dialer: Dialer,
    requests: Pool,
    streams: Pool,
    /// Set once the server, or a proxy in front of it, turns out not to speak HTTP/2.
    http1: OnceLock<legacy::Client<Connector, Full<Bytes>>>,
}

impl Transport {
    pub(crate) async fn new(config: &Config) -> anyhow::Result<Self> {
        let url = &config.0.cluster_url;
        Ok(Self {
            server: config.server(),
            scheme: url.scheme().context("the server address has no scheme")?.clone(),
            authority: url.authority().context("the server address has no host")?.clone(),
            prefix: url.path().trim_end_matches('/').to_owned(),
            dialer: Dialer::new(&config.0)?,
            credentials: Credentials::load(&config.0).await?,
            requests: Pool::default(),
            streams: Pool::default(),
            http1: OnceLock::new(),
        })
    }

    pub(crate) fn uri(&self, path: &str, query: &str) -> Result<Uri, http::Error> {
        let target = Bytes::from([&self.prefix, path, query].concat());
        Uri::builder()
            .scheme(self.scheme.clone())
            .authority(self.authority.clone())
            .path_and_query(PathAndQuery::from_maybe_shared(target)?)
            .build()
    }

    /// The headers that every request carries.
    pub(crate) async fn headers(&self) -> HeaderMap {
        self.credentials.headers().await
    }

    /// Loads the credentials afresh after a 401. Returns whether a request begun at `begun_at` is worth another try.
    pub(crate) async fn renew_credentials(&self, begun_at: Instant) -> bool {
        let renewal = self.credentials.renew(begun_at).await;
        if renewal == Renewal::Done {
            // A client certificate belongs to the connection.
            self.requests.retire_all();
            self.streams.retire_all();
        }
        renewal != Renewal::None
    }

    /// `None` means that a closing connection turned the request away unread, so it is safe to send again.
    pub(crate) async fn send(
        &self,
        lane: Lane,
        method: &Method,
        uri: &Uri,
        headers: HeaderMap,
        body: &Bytes,
    ) -> Result<Option<Response<Body>>, Failure> {
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method.clone(), uri.clone(), headers);
        let pool = if lane == Lane::Requests { &self.requests } else { &self.streams };
        if self.http1.get().is_none() && self.scheme == Scheme::HTTPS {
            // Boxed, like the rest of the rare paths, to keep every request's future small.
            let dial = || Box::pin(self.dialer.http2(self.credentials.tls()));
            if let Some(connection) = pool.connection(dial).await.map_err(Failure::unsent)? {
                return pool.send(connection, request, body).await.map_err(Failure::unanswered);
            }
        }
        Box::pin(self.send_http1(request.map(|()| Full::new(body.clone())))).await.map(Some)
    }

    async fn send_http1(&self, request: Request<Full<Bytes>>) -> Result<Response<Body>, Failure> {
        let client = self.http1.get_or_init(|| {
            legacy::Client::builder(TokioExecutor::new()).build(self.dialer.connector(self.credentials.tls()))
        });
        match client.request(request).await {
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
