//! Tokens and certificates. They are turned into ready-made headers now and then, not on every request.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use http::{HeaderMap, HeaderValue, Request, Response, header};
use kube::client::{AuthError, ConfigExt};
use rustls::ClientConfig;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxService};

use super::{
    account::{Account, Token},
    certificate::{Files, forget_expiry, report_expiry},
};
use crate::{Config, config::flatten, lock, uptime};

/// kube renews an exec plugin's token a minute before it expires, so headers this old are still good.
const REFRESH_EVERY: Duration = Duration::from_secs(30);
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(5);
const LONGEST_RENEWAL: Duration = Duration::from_secs(60);
const CHECK_FILES_EVERY: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!("sternpost/", env!("CARGO_PKG_VERSION"));

pub(super) struct Credentials {
    current: Mutex<Current>,
    /// Grows whenever the client certificate may have changed.
    generation: AtomicU64,
    source: tokio::sync::Mutex<Source>,
}

struct Current {
    headers: HeaderMap,
    made_at: Instant,
    tls: ClientConfig,
}

struct Source {
    config: Config,
    account: Option<(Account, Token)>,
    /// kube's authentication layers, around a service that answers with the headers they added.
    layers: BoxService<Request<String>, Response<HeaderMap>, anyhow::Error>,
    token_file: Option<String>,
    /// The label under which the certificate's expiry is reported.
    certificate_file: Option<String>,
    renewed_at: Option<Instant>,
}

impl Credentials {
    /// An `account`'s tokens take the place of any in `config`.
    pub(super) async fn load(config: Config, account: Option<Account>) -> anyhow::Result<Arc<Self>> {
        let files = Files::of(&config);
        let (source, current) = load(config, account).await?;
        let credentials = Arc::new(Self { current: current.into(), generation: 0.into(), source: source.into() });
        if !files.is_empty() {
            tokio::spawn(follow_files(Arc::downgrade(&credentials), files));
        }
        Ok(credentials)
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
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

    /// Loads everything afresh, unless that was tried a moment ago. Returns whether a request that was begun at
    /// `begun_at`, and refused, is worth another try.
    pub(super) async fn renew(&self, begun_at: Instant) -> bool {
        let mut source = self.source.lock().await;
        if let Some(at) = source.renewed_at.filter(|at| at.elapsed() < RENEW_AT_MOST_EVERY) {
            return at > begun_at;
        }
        let renewed = Box::pin(self.reload(&mut source)).await;
        source.renewed_at = Some(Instant::now());
        renewed
    }

    /// Reads the files, runs the plugin and asks for a token again. If that fails, the old credentials stay.
    async fn reload(&self, source: &mut Source) -> bool {
        let account = source.account.as_ref().map(|(account, _)| account.clone());
        let config = source.config.clone();
        match in_time(async { load(config.reloaded().await?, account).await }).await {
            Ok(loaded) => {
                if let Some(file) =
                    source.certificate_file.as_ref().filter(|_| source.certificate_file != loaded.0.certificate_file)
                {
                    forget_expiry(file);
                }
                (*source, *lock(&self.current)) = loaded;
                self.generation.fetch_add(1, Relaxed);
                true
            }
            Err(error) => {
                tracing::warn!("cannot renew the credentials: {error:#}");
                false
            }
        }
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
        let made = in_time(source.headers()).await;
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

async fn follow_files(credentials: Weak<Credentials>, mut files: Files) {
    loop {
        sleep(CHECK_FILES_EVERY).await;
        let Some(credentials) = credentials.upgrade() else { return };
        if files.changed() {
            let mut source = credentials.source.lock().await;
            if credentials.reload(&mut source).await {
                tracing::info!("reloaded the credentials, since their files changed");
                files.follow(&source.config);
            }
        }
    }
}

async fn load(whole: Config, account: Option<Account>) -> anyhow::Result<(Source, Current)> {
    let mut config = whole.kube.clone();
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
        Ok::<_, kube::Error>((BoxService::new(layers.map_err(without_secrets)), config.rustls_client_config()?))
    })
    .await?
    .map_err(|error| without_secrets(error.into()))?;
    let account = account.map(|account| (account, Token::default()));
    let mut source = Source { config: whole, account, layers, token_file, certificate_file: None, renewed_at: None };
    let headers = source.headers().await?;
    source.certificate_file = report_expiry(&source.config);
    Ok((source, Current { headers, made_at: Instant::now(), tls }))
}

impl Source {
    async fn headers(&mut self) -> anyhow::Result<HeaderMap> {
        let layers = self.layers.ready().await?;
        let mut headers = layers.call(Request::default()).await?.into_body();
        if let Some(path) = &self.token_file {
            let token = tokio::fs::read_to_string(path).await.with_context(|| format!("token file {path}"))?;
            let bearer = bearer(&token).with_context(|| format!("token file {path} does not hold a token"))?;
            headers.insert(header::AUTHORIZATION, bearer);
        }
        if let Some((account, token)) = &mut self.account {
            if uptime() >= token.renew_at {
                *token = account.token().await?;
            }
            headers.insert(header::AUTHORIZATION, bearer(&token.secret)?);
        }
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        Ok(headers)
    }
}

/// kube's errors about an exec plugin quote its arguments, its environment and its output.
fn without_secrets(error: BoxError) -> anyhow::Error {
    let cause = match error.downcast_ref() {
        Some(kube::Error::Auth(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    match cause {
        Some(AuthError::AuthExecRun { out, .. }) => {
            anyhow!(
                "the exec plugin failed with {} and said {:?}",
                out.status,
                String::from_utf8_lossy(&out.stderr).trim()
            )
        }
        Some(AuthError::AuthExecParse(_)) => anyhow!("the exec plugin did not print an ExecCredential"),
        _ => flatten(error),
    }
}

/// Requests wait while the credentials are renewed, so that must end.
async fn in_time<T>(renewal: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(LONGEST_RENEWAL, renewal)
        .await
        .map_err(|_| anyhow!("their source gave no answer in {LONGEST_RENEWAL:?}"))?
}

fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let token = token.trim_start_matches('\u{feff}').trim();
    // The server would take us for anonymous, and its 403 would not make us read the file again.
    ensure!(!token.is_empty(), "it is empty");
    let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
    bearer.set_sensitive(true);
    Ok(bearer)
}

#[cfg(test)]
mod tests;
