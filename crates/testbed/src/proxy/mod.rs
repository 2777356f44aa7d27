//! A proxy in front of the API server that injects faults and records requests.
//!
//! ```no_run
//! # use testbed::{ControlPlane, Fault, Proxy, When};
//! # async fn example(plane: &ControlPlane) {
//! let proxy = Proxy::start(plane).await; // Run the program under test with `proxy.kubeconfig_flag()`.
//! proxy.inject(When::post("*/binding").times(1), Fault::LoseReply);
//!
//! let lag = proxy.inject(When::watch("*/pods"), Fault::HoldReply);
//! // ... delete a pod, which the program does not hear of ...
//! proxy.end_watches(&When::watch("*/pods"), testbed::Ending::Error(410));
//! lag.release();
//! # }
//! ```

mod matcher;
mod relay;
mod rules;
mod wire;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use matcher::{Seen, When};
use rules::Rules;
pub use rules::{Fault, Rule};

use crate::server::write_kubeconfig;
use crate::{ADMIN, ADMIN_TOKEN, Api, ControlPlane, lock, until};

/// How [`Proxy::end_watches`] ends a watch.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// Properly, as the server does to a watch that falls behind.
    Clean,
    /// With a broken stream.
    Cut,
    /// With an `ERROR` event of this code. 410 makes a client list again.
    Error(u16),
}

/// A TLS endpoint for HTTP/2 and HTTP/1.1 that relays to the API server as one user. It runs on the test's runtime, so
/// a test must not block that while it expects answers.
///
/// [`When`] selects requests by method, path pattern, query and body, and its `skip` and `times` limit a rule.
///
/// | To | Use |
/// |---|---|
/// | Answer 429, 500 or anything else without asking the server | [`Fault::Status`], [`Fault::Answer`] |
/// | Stop a request on its way; it arrives later even if its client gave up | [`Fault::Hold`] |
/// | Lose a request, or the reply to a write that went through | [`Fault::LoseRequest`], [`Fault::LoseReply`], [`Fault::ReplaceReply`] |
/// | Make replies or an open watch lag | [`Fault::HoldReply`], [`Fault::DelayReply`] |
/// | Deliver an object that cannot be decoded | [`Fault::rewrite`]; keep the length for protobuf |
/// | End, cut or expire a watch | [`Proxy::end_watches`], [`Fault::WatchError`] |
/// | Break connections | [`Proxy::cut_connections`] |
pub struct Proxy {
    url: String,
    kubeconfig: PathBuf,
    api: Api,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: Api,
    rules: Rules,
    log: Mutex<Vec<Seen>>,
    watches: Mutex<Vec<(Seen, oneshot::Sender<Ending>)>>,
    /// Cancelling one cuts that connection.
    connections: Mutex<Vec<CancellationToken>>,
    stopped: CancellationToken,
}

impl Proxy {
    /// A proxy whose clients have every permission.
    pub async fn start(plane: &ControlPlane) -> Self {
        Self::start_as(plane, ADMIN).await
    }

    /// A proxy whose clients are all `user`, whatever credentials they send.
    pub async fn start_as(plane: &ControlPlane, user: &str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("cannot listen on loopback");
        let url = format!("https://{}", listener.local_addr().expect("a listener has an address"));
        let shared = Arc::new(Shared {
            upstream: plane.api_as(user),
            rules: Rules::default(),
            log: Mutex::default(),
            watches: Mutex::default(),
            connections: Mutex::default(),
            stopped: CancellationToken::new(),
        });
        let authority = plane.authority();
        let accepting = accept(listener, authority.server_config().into(), shared.clone());
        tokio::spawn(shared.stopped.clone().run_until_cancelled_owned(accepting));
        let kubeconfig = write_kubeconfig(plane.sandbox(), &url, authority, user, json!({"token": ADMIN_TOKEN}));
        Self { api: Api::new(&url, authority.client_config(None)), url, kubeconfig, shared }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// `--kubeconfig=PATH`.
    pub fn kubeconfig_flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.display())
    }

    /// A client that goes through the proxy.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Adds a rule. It lasts until it is used up or released, even if the handle is dropped. Rules apply in the order
    /// they were added.
    pub fn inject(&self, when: When, fault: Fault) -> Rule {
        self.shared.rules.add(when, fault)
    }

    /// Releases every rule.
    pub fn heal(&self) {
        self.shared.rules.release_all();
    }

    /// The matching requests so far, in order of arrival.
    pub fn seen(&self, when: &When) -> Vec<Seen> {
        lock(&self.shared.log).iter().filter(|request| when.matches(request)).cloned().collect()
    }

    pub fn count(&self, when: &When) -> usize {
        lock(&self.shared.log).iter().filter(|request| when.matches(request)).count()
    }

    /// Waits until `count` matching requests have arrived since the start, and returns all that have.
    pub async fn until_seen(&self, when: &When, count: usize) -> Vec<Seen> {
        until(&format!("the proxy has seen {count} of {when}"), async || match self.count(when) {
            so_far if so_far < count => Err(so_far),
            _ => Ok(self.seen(when)),
        })
        .await
    }

    /// The matching watches that are open now.
    pub fn watches(&self, when: &When) -> Vec<Seen> {
        let watches = lock(&self.shared.watches);
        let open = watches.iter().filter(|(request, ending)| !ending.is_closed() && when.matches(request));
        open.map(|(request, _)| request.clone()).collect()
    }

    /// Waits until a matching watch is open.
    pub async fn until_watching(&self, when: &When) {
        until(&format!("{when} is open"), async || !self.watches(when).is_empty()).await;
    }

    /// Ends the matching watches and discards the events held back from them. Returns how many there were.
    pub fn end_watches(&self, when: &When, ending: Ending) -> usize {
        let mut watches = lock(&self.shared.watches);
        let matching = watches.extract_if(.., |(request, _)| when.matches(request));
        matching.filter_map(|(_, end)| end.send(ending).ok()).count()
    }

    /// Closes every connection without a goodbye. New ones are accepted.
    pub fn cut_connections(&self) {
        lock(&self.shared.connections).iter().for_each(CancellationToken::cancel);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    loop {
        let (socket, _) = listener.accept().await.expect("the proxy cannot accept a connection");
        let cut = shared.stopped.child_token();
        let mut connections = lock(&shared.connections);
        let serving = serve(socket, tls.clone(), shared.clone(), connections.len());
        connections.push(cut.clone());
        tokio::spawn(cut.run_until_cancelled_owned(serving));
    }
}

async fn serve(socket: TcpStream, tls: TlsAcceptor, shared: Arc<Shared>, connection: usize) {
    let _ = socket.set_nodelay(true);
    let Ok(stream) = tls.accept(socket).await else { return };
    let service = service_fn(move |request| relay::handle(shared.clone(), connection, request));
    let mut server = auto::Builder::new(TokioExecutor::new());
    // As many as kube-apiserver allows, so that a client that needs a pool needs one here too.
    server.http2().max_concurrent_streams(100).max_local_error_reset_streams(None);
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}
