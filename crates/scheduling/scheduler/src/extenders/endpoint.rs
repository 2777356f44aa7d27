//! HTTP to one extender, within limits of time, size and concurrency.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::Serialize;
use tls::{Identity, Trust};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::messages::shorten;
use crate::config::{ExtenderConfig, Tls};

/// A filter sends back the nodes it was sent, so the limit is on what a reply adds to its request.
const MAX_REPLY_GROWTH: usize = 16 << 20;
const MAX_REQUESTS: usize = 16;

pub(super) struct Endpoint {
    config: ExtenderConfig,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    turns: Semaphore,
}

/// The right to make one request. Taking it before building the request keeps those that wait small.
pub(super) struct Turn<'a> {
    endpoint: &'a Endpoint,
    limit: Duration,
    _permit: Option<SemaphorePermit<'a>>,
}

pub(super) struct Failure {
    pub(super) message: String,
    /// The extender may have got the request, and may still be at work on it.
    pub(super) unanswered: bool,
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.message
    }
}

impl Endpoint {
    pub(super) fn new(config: &ExtenderConfig) -> Result<Self> {
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector(config)?);
        Ok(Self { config: config.clone(), client, turns: Semaphore::new(MAX_REQUESTS) })
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn { endpoint: self, limit: self.config.http_timeout, _permit: self.turns.acquire().await.ok() }
    }

    /// Bindings can be slow and are limited by their caller, so they keep no filter waiting.
    pub(super) fn turn_for_binding(&self, limit: Duration) -> Turn<'_> {
        Turn { endpoint: self, limit, _permit: None }
    }

    pub(super) fn failure(&self, verb: &str, cause: impl Display) -> String {
        let prefix = self.config.url_prefix.trim_end_matches('/');
        shorten(format!("failed {verb} with extender at URL {prefix}/{verb}, {cause:#}"))
    }

    fn request(&self, verb: &str, args: &impl Serialize) -> Result<(Request<Full<Bytes>>, usize)> {
        let body = Bytes::from(serde_json::to_vec(args)?);
        let request = Request::post(self.config.url(verb)?).header(header::CONTENT_TYPE, "application/json");
        Ok((request.body(Full::new(body.clone()))?, body.len()))
    }
}

impl Turn<'_> {
    pub(super) async fn post(self, verb: &str, args: &impl Serialize) -> Result<Vec<u8>, Failure> {
        let Self { endpoint, .. } = &self;
        let failure = |unanswered, cause: anyhow::Error| Failure { message: endpoint.failure(verb, cause), unanswered };
        let (request, size) = endpoint.request(verb, args).map_err(|error| failure(false, error))?;
        let exchange = async {
            let response = endpoint.client.request(request).await;
            let response = response.map_err(|error| failure(!error.is_connect(), error.into()))?;
            if response.status() != StatusCode::OK {
                let gateway_gave_up =
                    matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT);
                return Err(failure(gateway_gave_up, anyhow!("code {}", response.status().as_u16())));
            }
            match Limited::new(response.into_body(), size + MAX_REPLY_GROWTH).collect().await {
                Ok(body) => Ok(body.to_bytes().into()),
                Err(error) if error.is::<LengthLimitError>() => Err(failure(
                    false,
                    anyhow!("the reply is over {} MiB longer than the request", MAX_REPLY_GROWTH >> 20),
                )),
                Err(error) => Err(failure(false, anyhow!(error))),
            }
        };
        let limit = self.limit;
        timeout(limit, exchange).await.unwrap_or_else(|_| Err(failure(true, anyhow!("no answer in {limit:?}"))))
    }
}

/// An extender's TLS settings are a subset of a kubeconfig's, and mean the same.
fn connector(config: &ExtenderConfig) -> Result<HttpsConnector<HttpConnector>> {
    let Tls { skip_verification, server_name, authorities, identity } = &config.tls;
    let trust = match config.url("")?.scheme_str() {
        Some("https") => Trust::new(authorities.as_deref(), *skip_verification)?,
        _ => Trust::nobody(),
    };
    let identity = identity.as_ref().map(|(certificate, key)| Identity::parse(certificate, key)).transpose()?;
    let mut builder =
        HttpsConnectorBuilder::new().with_tls_config(trust.client_config(identity.as_ref())).https_or_http();
    if let Some(name) = server_name {
        let name = name.clone().try_into().with_context(|| format!("serverName {name:?}"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(builder.enable_http1().wrap_connector(tcp))
}
