//! One client's way to the cluster, with the delays and losses of a network.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use client::{InMemoryBody, InMemoryServer, lock};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{Method, Response, header::CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use crate::{
    Cluster, Refusal,
    object::{Entry, Object, with_version},
    request::Request,
};

/// Field ownership is not tracked, so an apply merges as a strategic patch does, and removes no field.
const STRATEGIC: [&str; 2] = ["application/strategic-merge-patch+json", "application/apply-patch+yaml"];

/// The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Each watch is behind by some time up to this.
    pub watch_lag: Duration,
    /// A request takes up to this long to arrive, and so does its reply.
    pub latency: Duration,
    /// The shares of writes that get a 500 and do nothing, and that are made but lose their reply.
    pub failed_writes: f64,
    pub lost_replies: f64,
}

/// What becomes of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interception {
    Pass,
    /// It is answered with this status code and reason, and does nothing.
    Refuse(u16, &'static str),
    /// It is never answered, and does nothing.
    Hang,
}

type Interceptor = Arc<dyn Fn(&mut http::Request<Bytes>) -> Interception + Send + Sync>;

pub(crate) struct Connection {
    cluster: Cluster,
    faults: Faults,
    intercept: Interceptor,
    random: Mutex<fastrand::Rng>,
}

impl Connection {
    pub(crate) fn new(cluster: Cluster, faults: Faults, seed: u64, intercept: Interceptor) -> Self {
        Self { cluster, faults, intercept, random: Mutex::new(fastrand::Rng::with_seed(seed)) }
    }
}

impl InMemoryServer for Connection {
    fn serve(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<Response<InMemoryBody>>> {
        serve(self.cluster.clone(), self.faults, self.intercept.clone(), lock(&self.random).fork(), request).boxed()
    }

    fn now(&self) -> Timestamp {
        self.cluster.now()
    }
}

async fn serve(
    cluster: Cluster,
    faults: Faults,
    intercept: Interceptor,
    mut random: fastrand::Rng,
    mut request: http::Request<Bytes>,
) -> Result<Response<InMemoryBody>> {
    let interception = intercept(&mut request);
    let (head, body) = request.into_parts();
    let is_write = head.method != Method::GET;
    let is_strategic = head.headers.get(CONTENT_TYPE).is_some_and(|it| STRATEGIC.iter().any(|known| it == known));
    sleep(faults.latency.mul_f64(random.f64())).await;
    let request = Request::parse(head.method.clone(), head.uri.path_and_query().map_or("", |target| target.as_str()));
    match (interception, head.uri.path()) {
        (Interception::Hang, _) => std::future::pending().await,
        (Interception::Refuse(code, reason), _) => {
            let name = request.ok().and_then(|request| request.name);
            return refuse(&Refusal::new(code, reason, "a simulated refusal"), name.as_deref());
        }
        (Interception::Pass, root @ ("/api" | "/apis")) => {
            return respond(200, stream::iter([line(&lock(&cluster.0).discovery.document(root == "/api"))]).boxed());
        }
        (Interception::Pass, _) => {}
    }
    let request = match request {
        Ok(request) => request,
        Err(refusal) => return refuse(&refusal, None),
    };
    let reply = if request.parameter("sendInitialEvents").is_some() {
        Err(Refusal::new(422, "Invalid", "the simulator has no streaming lists"))
    } else if has_expired(&cluster, &request) {
        Err(Refusal::new(410, "Expired", "too old resource version"))
    } else if request.parameter("watch").is_some() {
        let mut original = http::Request::from_parts(head, body);
        let passes = move || intercept(&mut original) == Interception::Pass;
        return respond(200, watch(cluster, request, faults.watch_lag.mul_f64(random.f64()), passes));
    } else if !is_write && request.name.is_none() {
        let list = list(&cluster, &request);
        sleep(faults.latency.mul_f64(random.f64())).await;
        return respond(200, stream::iter([list]).boxed());
    } else if is_write && random.f64() < faults.failed_writes {
        Err(Refusal::new(500, "InternalError", "a simulated failure"))
    } else {
        match serde_json::from_slice(if body.is_empty() { b"null" } else { &body }) {
            Ok(body) => lock(&cluster.0).serve(&request, body, is_strategic),
            Err(error) => Err(Refusal::new(400, "BadRequest", error.to_string())),
        }
    };
    sleep(faults.latency.mul_f64(random.f64())).await;
    ensure!(!is_write || random.f64() >= faults.lost_replies, "the reply was lost");
    match reply {
        Ok(object) => respond(200, stream::iter([line(&object)]).boxed()),
        Err(refusal) => refuse(&refusal, request.name.as_deref()),
    }
}

fn has_expired(cluster: &Cluster, request: &Request) -> bool {
    let is_exact = request.parameter("watch").is_some() || request.parameter("resourceVersionMatch") == Some("Exact");
    let version = request.parameter("resourceVersion").and_then(|version| version.parse().ok());
    is_exact && version.is_some_and(|version| lock(&cluster.0).history.has_expired(version, &request.resource))
}

fn list(cluster: &Cluster, request: &Request) -> Bytes {
    let storage = lock(&cluster.0);
    let (version, objects, token) = storage.page(request).unwrap_or_else(|| {
        let (version, objects) = storage.select(request);
        (version, objects.into_values().collect(), String::new())
    });
    let items = Vec::from_iter(objects.iter().map(Object::text)).join(&b","[..]);
    let end = format!(r#"],"metadata":{}}}"#, json!({"resourceVersion": version.to_string(), "continue": token}));
    [&br#"{"items":["#[..], &items, end.as_bytes(), b"\n"].concat().into()
}

fn watch(
    cluster: Cluster,
    request: Request,
    lag: Duration,
    mut passes: impl FnMut() -> bool + Send + 'static,
) -> InMemoryBody {
    let version = request.parameter("resourceVersion").and_then(|version| version.parse().ok());
    let lasts = request.parameter("timeoutSeconds").and_then(|seconds| seconds.parse().ok()).unwrap_or(3600);
    let (changed, version) = {
        let storage = lock(&cluster.0);
        (storage.changed.subscribe(), version.unwrap_or(storage.version()))
    };
    let start = (cluster, request.resource.clone(), changed, version);
    let changes = stream::unfold(start, move |(cluster, resource, mut changed, mut version)| async move {
        loop {
            if lock(&cluster.0).history.has_expired(version, &resource) {
                return None;
            }
            let next = lock(&cluster.0).after(version, &resource);
            match next {
                Ok((change, version)) => {
                    sleep_until(change.at + lag).await;
                    return Some(((change, version), (cluster, resource, changed, version)));
                }
                Err(latest) => version = latest,
            }
            changed.changed().await.ok()?;
        }
    });
    let changes = changes.take_while(move |_| std::future::ready(passes()));
    let events = changes.filter_map(move |(change, version)| std::future::ready(event(&request, &change, version)));
    events.take_until(sleep(Duration::from_secs(lasts))).boxed()
}

fn event(request: &Request, change: &Entry, version: usize) -> Option<Bytes> {
    let [old, new] = [&change.old, &change.new].map(|it| it.as_ref().filter(|it| it.is_selected(&change.key, request)));
    let (kind, text) = match (old, new) {
        (None, new) => ("ADDED", new?.text()),
        (Some(_), Some(new)) => ("MODIFIED", new.text()),
        (Some(old), None) => ("DELETED", with_version(&old.text(), version).unwrap_or_else(|| old.text())),
    };
    Some([&br#"{"type":""#[..], kind.as_bytes(), br#"","object":"#, &text, b"}\n"].concat().into())
}

fn refuse(Refusal { code, reason, message }: &Refusal, name: Option<&str>) -> Result<Response<InMemoryBody>> {
    let status =
        json!({"kind": "Status", "reason": reason, "message": message, "details": {"name": name.unwrap_or("")}});
    respond(*code, stream::iter([line(&status)]).boxed())
}

fn respond(code: u16, body: InMemoryBody) -> Result<Response<InMemoryBody>> {
    Ok(Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body)?)
}

fn line(value: &Value) -> Bytes {
    format!("{value}\n").into()
}
