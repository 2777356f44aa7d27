//! Tokens for one of kube-system's service accounts, obtained as kube-controller-manager obtains them.

use std::{sync::Mutex, time::Duration};

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};
use http::HeaderValue;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::{Client, ErrorKind, Path, config::bearer, lock, uptime};

const LIFETIME: Duration = Duration::from_secs(3600);
const ASK_AT_MOST_EVERY: Duration = Duration::from_secs(30);
/// Requests may wait for a renewal, so it must end.
const MAX_RENEWAL: Duration = Duration::from_secs(60);

pub(super) struct Account {
    /// Has the credentials of the process.
    issuer: Client,
    name: &'static str,
    token: Mutex<Token>,
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Token {
    bearer: HeaderValue,
    /// On the clock of [`uptime`]. `None` once the server has refused the token.
    renew_at: Option<Duration>,
}

#[derive(Deserialize)]
struct TokenRequest {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: String,
    expiration_timestamp: Timestamp,
}

impl Account {
    pub(super) async fn new(issuer: Client, name: &'static str) -> Result<Self> {
        let token = obtain(&issuer, name).await?;
        Ok(Self { issuer, name, token: token.into(), renewing: Default::default() })
    }

    /// A copy that renews its token by itself, on connections of its own.
    pub(super) fn independent(&self) -> Self {
        let token = lock(&self.token).clone().into();
        Self { issuer: self.issuer.dedicated(), name: self.name, token, renewing: Default::default() }
    }

    pub(super) async fn bearer(&self) -> HeaderValue {
        if self.is_due() {
            self.renew().await;
        }
        lock(&self.token).bearer.clone()
    }

    pub(super) fn expire(&self) {
        lock(&self.token).renew_at = None;
    }

    fn is_due(&self) -> bool {
        lock(&self.token).renew_at.is_none_or(|at| uptime() >= at)
    }

    /// Boxed, since it sends a request from inside another.
    fn renew(&self) -> BoxFuture<'_, ()> {
        async {
            // Halfway through its life a token is still good, so then only one request waits.
            let is_refused = lock(&self.token).renew_at.is_none();
            let turn = if is_refused { Some(self.renewing.lock().await) } else { self.renewing.try_lock().ok() };
            if turn.is_none() || !self.is_due() {
                return;
            }
            let obtained = tokio::time::timeout(MAX_RENEWAL, obtain(&self.issuer, self.name)).await;
            match obtained.with_context(|| format!("no answer in {MAX_RENEWAL:?}")).flatten() {
                Ok(token) => *lock(&self.token) = token,
                Err(error) => {
                    tracing::warn!("cannot renew the token of kube-system/{}: {error:#}", self.name);
                    lock(&self.token).renew_at = Some(uptime() + ASK_AT_MOST_EVERY);
                }
            }
        }
        .boxed()
    }
}

/// Creates the account if it is missing.
async fn obtain(issuer: &Client, name: &str) -> Result<Token> {
    let (path, asked_at) = (accounts().name(name).subresource("token"), uptime());
    let request = json!({"spec": {"expirationSeconds": LIFETIME.as_secs()}});
    let TokenRequest { status } = match issuer.create(&path, &request).json().await {
        Err(error) if error.is_not_found() => {
            match issuer.create(&accounts(), &json!({"metadata": {"name": name}})).discard().await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => issuer.create(&path, &request).json().await,
            }
        }
        outcome => outcome,
    }?;
    // The server may grant less than we ask for.
    let granted = Duration::try_from(status.expiration_timestamp.duration_since(Timestamp::now()));
    let half_life = (granted.unwrap_or_default().min(LIFETIME) / 2).max(ASK_AT_MOST_EVERY);
    Ok(Token { bearer: bearer(&status.token).context("the server's token")?, renew_at: Some(asked_at + half_life) })
}

fn accounts() -> Path {
    Path::new("", "v1", "serviceaccounts").namespace("kube-system")
}
