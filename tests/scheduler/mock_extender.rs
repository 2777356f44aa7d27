//! An extender on loopback that answers as a test tells it to, and remembers what it was asked.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::Value;
use testbed::Authority;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

pub(crate) enum Answer {
    Json(Value),
    Raw(u16, String),
    Silence,
}

pub(crate) struct MockExtender {
    pub(crate) url: String,
    state: Arc<State>,
    serving: JoinHandle<()>,
}

type Script = dyn Fn(&str, &Value) -> Answer + Send + Sync;

struct State {
    script: Box<Script>,
    asked: Mutex<Vec<(String, Value)>>,
    /// Cloned by each request that is met with silence.
    silence: Arc<()>,
}

impl MockExtender {
    /// `script` is given the verb and the request.
    pub(crate) async fn start(
        tls: Option<Arc<ServerConfig>>,
        script: impl Fn(&str, &Value) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let state = Arc::new(State { script: Box::new(script), asked: Mutex::default(), silence: Arc::default() });
        Self { url, serving: tokio::spawn(serve(listener, tls.map(TlsAcceptor::from), state.clone())), state }
    }

    /// How many callers are still waiting for an answer that will never come.
    pub(crate) fn waiting(&self) -> usize {
        Arc::strong_count(&self.state.silence) - 1
    }

    pub(crate) fn asked(&self, verb: &str) -> Vec<Value> {
        let asked = self.state.asked.lock().unwrap();
        asked.iter().filter(|(asked, _)| asked == verb).map(|(_, request)| request.clone()).collect()
    }
}

impl Drop for MockExtender {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

/// TLS that admits only clients with a certificate from `authority`.
pub(crate) fn demanding_certificates(authority: &Authority) -> Arc<ServerConfig> {
    let (identity, mut roots) = (authority.server(), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let ring = authority.server_config().crypto_provider().clone();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), ring.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(ring).with_safe_default_protocol_versions().unwrap();
    Arc::new(config.with_client_cert_verifier(clients).with_single_cert(vec![certificate], key).unwrap())
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let (tls, state) = (tls.clone(), state.clone());
        let service = hyper::service::service_fn(move |request| answer(state.clone(), request));
        connections.spawn(async move {
            let server = auto::Builder::new(TokioExecutor::new());
            match tls {
                Some(tls) => server.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await,
                None => server.serve_connection(TokioIo::new(socket), service).await,
            }
        });
    }
}

async fn answer(state: Arc<State>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let verb = request.uri().path().trim_start_matches('/').to_owned();
    let request: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
    let answer = (state.script)(&verb, &request);
    state.asked.lock().unwrap().push((verb, request));
    let (status, body) = match answer {
        Answer::Json(body) => (200, body.to_string()),
        Answer::Raw(status, body) => (status, body),
        Answer::Silence => {
            let _waiting = state.silence.clone();
            std::future::pending().await
        }
    };
    Ok(Response::builder().status(status).body(body.into()).unwrap())
}
