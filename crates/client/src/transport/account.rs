//! Tokens for one of kube-system's service accounts, obtained as kube-controller-manager obtains them.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::{Client, ErrorKind, Path, Result, uptime};

const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(super) struct Account {
    /// Has the credentials of the process.
    issuer: Client,
    name: &'static str,
}

#[derive(Default)]
pub(super) struct Token {
    pub(super) secret: String,
    /// On the clock of [`uptime`].
    pub(super) renew_at: Duration,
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
    pub(super) fn new(issuer: Client, name: &'static str) -> Self {
        Self { issuer, name }
    }

    /// Creates the account if it is missing. Boxed, since a request may be waiting for this one.
    pub(super) fn token(&self) -> BoxFuture<'_, Result<Token>> {
        async {
            match self.request_token().await {
                Err(error) if error.is_not_found() => {}
                outcome => return outcome,
            }
            match self.issuer.create(&accounts(), &json!({"metadata": {"name": self.name}})).discard().await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => self.request_token().await,
            }
        }
        .boxed()
    }

    async fn request_token(&self) -> Result<Token> {
        let (path, asked_at) = (accounts().name(self.name).subresource("token"), uptime());
        let request = json!({"spec": {"expirationSeconds": LIFETIME.as_secs()}});
        let TokenRequest { status } = self.issuer.create(&path, &request).json().await?;
        // The server may grant less than we ask for.
        let granted = Duration::try_from(status.expiration_timestamp.duration_since(Timestamp::now()));
        Ok(Token { secret: status.token, renew_at: asked_at + granted.unwrap_or_default().min(LIFETIME) / 2 })
    }
}

fn accounts() -> Path {
    Path::new("", "v1", "serviceaccounts").namespace("kube-system")
}
