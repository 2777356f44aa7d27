//! From flags to a client.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use backon::{BackoffBuilder, ExponentialBuilder};
use client::{Client, Config, ConnectionFlags, Rate};
use metrics::LogLimiter;
use tokio::time::sleep;

const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
const REMIND_EVERY: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The server and credentials [default: the pod's service account; a shadow also looks where kubectl does]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,

    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    master: Option<String>,

    /// Requests a second for each controller [default: as many as the server takes]
    #[arg(long, value_name = "QPS", allow_negative_numbers = true, value_parser = parse_qps)]
    kube_api_qps: Option<f64>,

    /// Requests that may go at once under --kube-api-qps [default: two seconds' worth]
    #[arg(long, value_name = "N")]
    kube_api_burst: Option<u32>,

    /// Have each controller but the scheduler act as its own service account in kube-system
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_service_account_credentials: Option<bool>,
}

fn parse_qps(text: &str) -> anyhow::Result<f64> {
    let qps: f64 = text.parse()?;
    ensure!(qps.is_finite(), "expected a number");
    Ok(qps)
}

impl Options {
    pub(crate) fn kubeconfig(&self) -> Option<PathBuf> {
        self.kubeconfig.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    pub(crate) fn uses_service_accounts(&self) -> bool {
        self.use_service_account_credentials == Some(true)
    }

    pub(crate) fn rate(&self) -> Option<Rate> {
        self.rate_with(None, None)
    }

    /// The rate, with `qps` and `burst` taking precedence over the flags.
    pub(crate) fn rate_with(&self, qps: Option<f64>, burst: Option<u32>) -> Option<Rate> {
        let qps = qps.or(self.kube_api_qps)?;
        let burst = burst.or(self.kube_api_burst).filter(|burst| *burst > 0);
        Rate::new(qps, burst.unwrap_or((2.0 * qps).ceil() as u32))
    }

    pub(crate) fn warn_of_idle_flags(&self) {
        if self.kube_api_burst.is_some() && self.kube_api_qps.is_none() {
            tracing::warn!("--kube-api-burst has no effect without a limit such as --kube-api-qps");
        }
    }

    fn master(&self) -> Option<&str> {
        self.master.as_deref().filter(|master| !master.is_empty())
    }

    /// Whether the flags or the pod say which cluster is meant.
    pub(crate) fn name_a_cluster(&self) -> bool {
        self.kubeconfig().is_some() || self.master().is_some() || Config::has_service_account()
    }

    /// Only a shadow, which writes nothing, falls back to kubectl's current context.
    pub(crate) fn load(&self, shadow: bool) -> anyhow::Result<Config> {
        if shadow && self.kubeconfig().is_none() && self.master().is_none() {
            return Config::for_command(&ConnectionFlags::default());
        }
        Config::load(self.kubeconfig().as_deref(), self.master())
    }

    pub(crate) fn load_file(&self, kubeconfig: &Path) -> anyhow::Result<Config> {
        Config::load(Some(kubeconfig), self.master())
    }
}

/// Returns once `client` has obtained a token for the account.
pub(crate) async fn connect_as(client: &Client, account: &'static str) -> Client {
    keep_trying(&format!("a token for kube-system/{account}"), || client.as_service_account(account)).await
}

pub(crate) async fn keep_trying<T, F: Future<Output = anyhow::Result<T>>>(awaited: &str, attempt: impl Fn() -> F) -> T {
    let (mut pauses, log) = (PAUSES.build(), LogLimiter::every(REMIND_EVERY));
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if log.allows(error.downcast_ref().map(client::Error::kind)) => {
                tracing::error!("waiting for {awaited}: {error:#}");
            }
            Err(_) => {}
        }
        sleep(pauses.next().unwrap_or_default()).await;
    }
}
