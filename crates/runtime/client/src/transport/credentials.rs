//! The headers and the certificate of the moment. Requests keep them up to date, so no task is needed.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use anyhow::Result;
use http::{HeaderMap, HeaderValue, header};
use rustls::ClientConfig;
use tls::{Identity, Trust};
use tokio::time::Instant;

use super::{account::Account, authenticator::Authenticator, exec::ExecCredential};
use crate::{Config, lock};

const CHECK_FILES_EVERY: Duration = Duration::from_secs(5);
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!("sternpost/", env!("CARGO_PKG_VERSION"));

static EXPIRY: LazyLock<metrics::Gauges<1>> = LazyLock::new(|| {
    let help = "When the client certificate from this file expires, in Unix time";
    metrics::gauges("sternpost_client_certificate_expiration_timestamp_seconds", help, ["file"])
});

pub(super) struct Credentials {
    state: Mutex<State>,
    account: Option<Account>,
}

#[derive(Clone)]
struct State {
    config: Config,
    plugin: Option<Arc<Authenticator>>,
    /// The plugin's credential, and when this client began to use it.
    issued: Option<(Arc<ExecCredential>, Instant)>,
    /// Those of every request, whoever we are.
    fixed_headers: HeaderMap,
    headers: HeaderMap,
    tls: (Trust, Option<Identity>),
    /// Grows whenever `tls` changes.
    generation: u64,
    /// The label under which the certificate's expiry is reported.
    certificate_file: Option<String>,
    checked_at: Instant,
    renewed_at: Option<Instant>,
}

impl Credentials {
    /// An `account`'s tokens take the place of any in `config`.
    pub(super) async fn load(config: Config, account: Option<Account>) -> Result<Self> {
        let plugin = config.settings.login.plugin.as_ref().map(Authenticator::of);
        let issued = match &plugin {
            Some(plugin) => Some((plugin.first_credential().await?, Instant::now())),
            None => None,
        };
        let mut fixed_headers = HeaderMap::from_iter([(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))]);
        if let Some(proxy) = config.settings.forwarding_proxy() {
            fixed_headers.extend(proxy.basic_auth()?.map(|login| (header::PROXY_AUTHORIZATION, login)));
        }
        let mut state = State {
            tls: (config.settings.trust.clone(), None),
            config,
            plugin,
            issued,
            fixed_headers,
            headers: HeaderMap::new(),
            generation: 0,
            certificate_file: None,
            checked_at: Instant::now(),
            renewed_at: None,
        };
        state.update();
        Ok(Self { state: state.into(), account })
    }

    /// A copy that renews itself, so that a request with it waits for nothing that a request with this one holds.
    pub(super) fn independent(&self) -> Self {
        Self { state: lock(&self.state).clone().into(), account: self.account.as_ref().map(Account::independent) }
    }

    pub(super) fn generation(&self) -> u64 {
        lock(&self.state).generation
    }

    pub(super) fn verifies_servers(&self) -> bool {
        matches!(lock(&self.state).tls.0, Trust::Only(_))
    }

    pub(super) fn tls(&self) -> ClientConfig {
        let (trust, identity) = &lock(&self.state).tls;
        trust.client_config(identity.as_ref())
    }

    pub(super) async fn headers(&self) -> HeaderMap {
        let plugin = lock(&self.state).check_files().plugin.clone();
        if let Some(plugin) = plugin
            && let Some(credential) = Box::pin(plugin.credential()).await
        {
            lock(&self.state).adopt(credential);
        }
        let mut headers = lock(&self.state).headers.clone();
        if let Some(account) = &self.account {
            headers.insert(header::AUTHORIZATION, account.bearer().await);
        }
        headers
    }

    /// After a 401, reads the files again, and has the next request wait for the plugin or for a new token. Returns
    /// whether the request, which was begun at `begun_at`, is worth another try.
    pub(super) fn renew(&self, begun_at: Instant) -> bool {
        let mut state = lock(&self.state);
        if state.issued.as_ref().is_some_and(|(_, since)| *since > begun_at) {
            return true;
        }
        if let Some(at) = state.renewed_at.filter(|at| at.elapsed() < RENEW_AT_MOST_EVERY) {
            return at > begun_at;
        }
        state.reload();
        if let (Some(plugin), Some((refused, _))) = (&state.plugin, &state.issued) {
            plugin.replace(refused);
        }
        self.account.iter().for_each(Account::expire);
        state.renewed_at = Some(Instant::now());
        true
    }
}

impl State {
    fn check_files(&mut self) -> &Self {
        if self.checked_at.elapsed() >= CHECK_FILES_EVERY {
            self.checked_at = Instant::now();
            if self.config.files_changed() {
                self.reload();
            }
        }
        self
    }

    fn reload(&mut self) {
        self.config.reload();
        self.plugin = self.config.settings.login.plugin.as_ref().map(Authenticator::of);
        self.issued.take_if(|_| self.plugin.is_none());
        let generation = self.generation;
        self.update();
        if self.generation != generation {
            tracing::info!("reloaded the client's certificates, since their files changed");
        }
    }

    fn adopt(&mut self, credential: Arc<ExecCredential>) {
        let is_new = self.issued.as_ref().is_none_or(|(current, _)| !Arc::ptr_eq(current, &credential));
        if is_new && self.plugin.is_some() {
            self.issued = Some((credential, Instant::now()));
            self.update();
        }
    }

    /// Derives the rest from `config` and `issued`.
    fn update(&mut self) {
        let (settings, issued) = (&self.config.settings, self.issued.as_ref().map(|(issued, _)| issued));
        self.headers = settings.login.headers.clone();
        self.headers.extend(self.fixed_headers.clone());
        self.headers.extend(issued.and_then(|it| it.bearer.clone()).map(|bearer| (header::AUTHORIZATION, bearer)));

        let (identity, file) = settings.login.certificate.clone().unzip();
        if let Some((identity, file)) = &settings.login.certificate {
            EXPIRY.with([file]).set(identity.expiry());
        }
        // A certificate that is no longer used must not keep an alert firing.
        if let Some(unused) = self.certificate_file.as_ref().filter(|_| self.certificate_file != file) {
            EXPIRY.remove([unused]);
        }
        self.certificate_file = file;

        let tls = (settings.trust.clone(), identity.or_else(|| issued?.identity.clone()));
        if tls != self.tls {
            (self.tls, self.generation) = (tls, self.generation + 1);
        }
    }
}

#[cfg(test)]
mod tests;
