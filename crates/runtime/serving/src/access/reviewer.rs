//! Questions to the API server. Reviews store nothing, so their client is free of the guards on writes: a standby and
//! a shadow ask them too.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use client::{Client, Config};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

/// Inside Prometheus' default scrape timeout even if both reviews are slow.
const PATIENCE: Duration = Duration::from_secs(4);
/// Callers need no credentials to cause a review, so this bounds the load that they can pass on.
const MAX_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(super) struct Reviewer {
    client: Client,
    turns: Arc<Semaphore>,
}

impl Reviewer {
    /// Without a file it uses the pod's service account, if there is one.
    pub(super) async fn connect(flag: &'static str, kubeconfig: Option<&Path>) -> Result<Option<Self>> {
        let client = async { Client::new(&Config::load(kubeconfig, None)?, None).await };
        let client = match kubeconfig {
            Some(_) => Some(client.await.context(flag)?),
            None if !Config::has_service_account() => None,
            None => client.await.inspect_err(|error| tracing::warn!("no default for {flag}: {error:#}")).ok(),
        };
        Ok(client.map(|client| Self { client, turns: Arc::new(Semaphore::new(MAX_AT_ONCE)) }))
    }

    /// Creates a review and returns its status.
    pub(super) async fn review<S: DeserializeOwned>(&self, group: &str, kind: &str, spec: &Value) -> Result<S> {
        #[derive(Deserialize)]
        struct Review<S> {
            status: S,
        }

        let (server, token) = (self.client.server(), spec["token"].as_str());
        ensure!(token.is_none() || server.starts_with("https://"), "it would go to {server} in clear");
        let path = client::Path::new(group, "v1", &format!("{}s", kind.to_ascii_lowercase()));
        let review = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
        let ask = async {
            let _turn = self.turns.acquire().await;
            let mut call = self.client.create(&path, &review);
            if let Some(token) = token {
                call = call.concealing(token);
            }
            call.json::<Review<S>>().await
        };
        Ok(self.patiently(ask).await?.status)
    }

    /// `None` if the object does not exist.
    pub(super) async fn find<T: DeserializeOwned>(&self, path: &client::Path) -> Result<Option<T>> {
        self.patiently(async {
            match self.client.get(path).json().await {
                Err(error) if error.is_not_found() => Ok(None),
                found => found.map(Some),
            }
        })
        .await
    }

    async fn patiently<T>(&self, call: impl Future<Output = client::Result<T>>) -> Result<T> {
        let answer = timeout(PATIENCE, call).await.ok();
        Ok(answer.with_context(|| format!("{} did not answer in {PATIENCE:?}", self.client.server()))??)
    }
}
