//! Tokens and certificates. They are turned into ready-made headers now and then, not on every request.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use anyhow::Context;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use kube::client::ConfigExt;
use rustls::ClientConfig;
use tokio::time::Instant;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxService};

use crate::{config::flatten, lock};

/// kube renews an exec plugin's token a minute before it expires, so headers this old are still good.
const REFRESH_EVERY: Duration = Duration::from_secs(30);
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!("sternpost/", env!("CARGO_PKG_VERSION"));

pub(super) struct Credentials {
    config: kube::Config,
    current: Mutex<Current>,
    source: tokio::sync::Mutex<Source>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renewal {
    Done,
    /// Done since the request began.
    ByAnother,
    None,
}

struct Current {
    headers: HeaderMap,
    made_at: Instant,
    tls: ClientConfig,
}

struct Source {
    /// kube's authentication layers, around a service that answers with the headers they added.
    layers: BoxService<Request<String>, Response<HeaderMap>, anyhow::Error>,
    token_file: Option<String>,
    renewed_at: Option<Instant>,
}

impl Credentials {
    pub(super) async fn load(config: &kube::Config) -> anyhow::Result<Self> {
        let (source, current) = load(config.clone()).await?;
        Ok(Self { config: config.clone(), current: Mutex::new(current), source: source.into() })
    }

    pub(super) fn tls(&self) -> ClientConfig {
        lock(&self.current).tls.clone()
    }

    pub(super) async fn headers(&self) -> HeaderMap {
        match self.fresh_headers() {
            Some(headers) => headers,
            None => Box::pin(self.refresh()).await,
        }
    }

    /// Reads the files and runs the plugin again, unless that was done a moment ago. The refused request was begun at
    /// `begun_at`.
    pub(super) async fn renew(&self, begun_at: Instant) -> Renewal {
        let mut source = self.source.lock().await;
        if let Some(at) = source.renewed_at.filter(|at| at.elapsed() < RENEW_AT_MOST_EVERY) {
            return if at > begun_at { Renewal::ByAnother } else { Renewal::None };
        }
        let loaded = Box::pin(load(self.config.clone())).await;
        let renewed = match loaded {
            Ok(loaded) => {
                (*source, *lock(&self.current)) = loaded;
                Renewal::Done
            }
            Err(error) => {
                tracing::warn!("cannot renew the credentials: {error:#}");
                Renewal::None
            }
        };
        source.renewed_at = Some(Instant::now());
        renewed
    }

    fn fresh_headers(&self) -> Option<HeaderMap> {
        let current = lock(&self.current);
        (current.made_at.elapsed() < REFRESH_EVERY).then(|| current.headers.clone())
    }

    async fn refresh(&self) -> HeaderMap {
        let mut source = self.source.lock().await;
        if let Some(headers) = self.fresh_headers() {
            return headers;
        }
        let made = source.headers().await;
        let mut current = lock(&self.current);
        match made {
            Ok(headers) => current.headers = headers,
            // The last token may well be valid still, and the server will say if it is not.
            Err(error) => tracing::warn!("cannot refresh the credentials: {error:#}"),
        }
        current.made_at = Instant::now();
        current.headers.clone()
    }
}

async fn load(mut config: kube::Config) -> anyhow::Result<(Source, Current)> {
    // kube would keep the newline that ends most token files.
    let token_file = config.auth_info.token_file.take();
    // Both of kube's calls may run an exec plugin, and block on it.
    let (layers, tls) = tokio::task::spawn_blocking(move || {
        let echo = tower::service_fn(|request: Request<String>| async {
            Ok::<_, Infallible>(Response::new(request.into_parts().0.headers))
        });
        let layers = ServiceBuilder::new()
            .layer(config.extra_headers_layer()?)
            .option_layer(config.auth_layer()?)
            .map_err(BoxError::from)
            .service(echo);
        if config.cluster_url.scheme_str() == Some("http") {
            // Plain HTTP must not need the system's certificates.
            config.root_cert.get_or_insert_default();
        }
        Ok::<_, kube::Error>((BoxService::new(layers.map_err(flatten)), config.rustls_client_config()?))
    })
    .await?
    .map_err(flatten)?;
    let mut source = Source { layers, token_file, renewed_at: None };
    let headers = source.headers().await?;
    Ok((source, Current { headers, made_at: Instant::now(), tls }))
}

impl Source {
    async fn headers(&mut self) -> anyhow::Result<HeaderMap> {
        let layers = self.layers.ready().await?;
        let mut headers = layers.call(Request::default()).await?.into_body();
        if let Some(path) = &self.token_file {
            let token = tokio::fs::read_to_string(path).await.with_context(|| format!("token file {path}"))?;
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .with_context(|| format!("token file {path} does not hold a token"))?;
            bearer.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, bearer);
        }
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        Ok(headers)
    }
}
