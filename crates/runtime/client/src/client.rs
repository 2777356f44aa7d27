//! The handle that controllers hold, and its verbs.

use std::sync::{Arc, Mutex};

use anyhow::Context;
use http::Method;
use serde::Serialize;

use crate::{
    Call, Config, DeleteOptions, History, InMemoryServer, Patch, Path, Rate, TokenBucket, WriteGate,
    in_flight::InFlight, lock, transport::Transport,
};

/// A connection to an API server. Clones are cheap, and share connections and limits.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    rate: Option<Rate>,
    bucket: Option<Mutex<TokenBucket>>,
    gate: WriteGate,
    history: Option<History>,
}

struct Shared {
    transport: Transport,
    in_flight: InFlight,
}

impl Client {
    /// Loads the credentials. Connections open on first use. Without a `rate`, only requests in flight are limited.
    pub async fn new(config: &Config, rate: Option<Rate>) -> anyhow::Result<Self> {
        let transport =
            Transport::new(config).await.with_context(|| format!("cannot set up a client for {}", config.server()))?;
        Ok(Self::on(transport, rate, WriteGate::open()))
    }

    pub fn in_memory(server: Arc<dyn InMemoryServer>) -> Self {
        Self::on(Transport::in_memory(server), None, WriteGate::open())
    }

    /// The same credentials on connections of its own and without a rate, so that no other request can delay it.
    pub fn dedicated(&self) -> Self {
        Self::on(self.transport().sibling(), None, self.gate().clone())
    }

    /// A client with the identity of a service account in kube-system, which is created if it is missing. This client
    /// obtains and renews its tokens.
    pub async fn as_service_account(&self, name: &'static str) -> anyhow::Result<Self> {
        let transport = self.transport().for_account(self.clone(), name).await?;
        Ok(Self::on(transport, self.0.rate, self.gate().clone()))
    }

    /// A client on the same connections with a rate budget of its own, so that neither can use up the other's.
    pub fn with_own_budget(&self) -> Self {
        self.with_rate(self.0.rate)
    }

    /// Like [`Client::with_own_budget`], at another rate.
    pub fn with_rate(&self, rate: Option<Rate>) -> Self {
        Self::sharing(self.0.shared.clone(), rate, self.gate().clone(), self.0.history.clone())
    }

    /// Like [`Client::with_own_budget`], with writes that must pass `gate`. A shadow's gate is never replaced.
    pub fn with_gate(&self, gate: WriteGate) -> Self {
        let gate = if self.gate().is_shadow() { self.gate().clone() } else { gate };
        Self::sharing(self.0.shared.clone(), self.0.rate, gate, self.0.history.clone())
    }

    /// Like [`Client::with_own_budget`], with writes that wait while `history` is in doubt.
    pub fn with_history(&self, history: &History) -> Self {
        Self::sharing(self.0.shared.clone(), self.0.rate, self.gate().clone(), Some(history.clone()))
    }

    pub(crate) fn on(transport: Transport, rate: Option<Rate>, gate: WriteGate) -> Self {
        Self::sharing(Arc::new(Shared { transport, in_flight: InFlight::new() }), rate, gate, None)
    }

    fn sharing(shared: Arc<Shared>, rate: Option<Rate>, gate: WriteGate, history: Option<History>) -> Self {
        let bucket = rate.map(|rate| Mutex::new(rate.into()));
        Self(Arc::new(Inner { shared, rate, bucket, gate, history }))
    }

    pub fn gate(&self) -> &WriteGate {
        &self.0.gate
    }

    /// Leaves the present connections to their open streams, for a caller who suspects that they are dead.
    pub fn reconnect(&self) {
        self.transport().reconnect();
    }

    /// The time of day. A server in memory has its own.
    pub fn now(&self) -> jiff::Timestamp {
        self.transport().now()
    }

    /// The server's address.
    pub fn server(&self) -> &str {
        &self.transport().server
    }

    /// The PEM bundle that the kubeconfig, or the pod, gave for the server at the start.
    pub fn certificate_authority(&self) -> Option<&[u8]> {
        self.transport().certificate_authority()
    }

    /// Reads an object live, or a collection: see [`Call::items`] and [`Call::watch`].
    pub fn get(&self, path: &Path) -> Call {
        self.request(Method::GET, path)
    }

    /// Posts `object` to a collection or a subresource.
    pub fn create(&self, path: &Path, object: &impl Serialize) -> Call {
        self.request(Method::POST, path).json_body("application/json", object)
    }

    /// Replaces an object. Fields that `object`'s type does not know are erased, so prefer [`Client::patch`].
    pub fn update(&self, path: &Path, object: &impl Serialize) -> Call {
        self.request(Method::PUT, path).json_body("application/json", object)
    }

    pub fn patch(&self, path: &Path, how: Patch, patch: &impl Serialize) -> Call {
        let content_type = match how {
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Json => "application/json-patch+json",
        };
        self.request(Method::PATCH, path).json_body(content_type, patch)
    }

    /// Deletes an object. The reply may be the object or a `Status`, so end with [`Call::discard`].
    pub fn delete(&self, path: &Path, options: &DeleteOptions) -> Call {
        self.request(Method::DELETE, path).json_body("application/json", options)
    }

    /// Any request. Give it a body with [`Call::body`] or [`Call::protobuf_body`].
    pub fn request(&self, method: Method, path: &Path) -> Call {
        Call::new(self.clone(), method, path.clone())
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.0.shared.transport
    }

    pub(crate) fn history(&self) -> Option<&History> {
        self.0.history.as_ref()
    }

    pub(crate) fn in_flight(&self) -> &InFlight {
        &self.0.shared.in_flight
    }

    pub(crate) async fn await_budget(&self, method: &Method) {
        let Some(bucket) = &self.0.bucket else { return };
        let wait = lock(bucket).take(tokio::time::Instant::now());
        self.transport().meters.of(method).rate_limited(wait);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.server()).finish()
    }
}
