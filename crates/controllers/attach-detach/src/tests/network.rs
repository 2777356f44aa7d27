//! The way between one controller and the simulated cluster. It notes requests, and fails or delays those it is told to.

use bytes::Bytes;
use client::{InMemoryBody, InMemoryServer, lock};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{Method, Request, Response};
use jiff::Timestamp;
use serde_json::{Value, json};
use simulator::Cluster;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// The request takes this long to arrive, and so does its reply.
    Takes(Duration),
    Refused(u16, &'static str),
    /// The reply is lost at once. The request arrives after this long, if ever.
    Lost(Option<Duration>),
    /// The request is the last that this network carries, and gets no reply.
    Last,
}

pub(super) const PROMPT: Fate = Fate::Takes(Duration::ZERO);

#[derive(Clone, Copy, Default)]
struct WatchState {
    is_held: bool,
    delay: Duration,
    expiries: u32,
}

type Fates = Box<dyn FnMut(&str) -> Fate + Send>;

#[derive(Clone)]
pub(super) struct Network {
    cluster: Cluster,
    /// Is given the description of each request about an attachment or a node.
    fates: Arc<Mutex<Fates>>,
    watches: Arc<Mutex<HashMap<String, watch::Sender<WatchState>>>>,
    is_down: watch::Sender<bool>,
    keeps_order: bool,
}

impl Network {
    pub(super) fn new(cluster: &Cluster, fates: impl FnMut(&str) -> Fate + Send + 'static) -> Self {
        let (fates, watches) = (Arc::new(Mutex::new(Box::new(fates) as Fates)), Arc::default());
        Self { cluster: cluster.clone(), fates, watches, is_down: watch::Sender::new(false), keeps_order: false }
    }

    /// Has the watches of different resources show the changes of one instant in the order in which they were made.
    pub(super) fn keeping_order(self) -> Self {
        Self { keeps_order: true, ..self }
    }

    async fn in_order(self, event: Bytes) -> Bytes {
        let version = || {
            let event: Value = serde_json::from_slice(&event).ok()?;
            event["object"]["metadata"]["resourceVersion"].as_str()?.parse::<usize>().ok()
        };
        if let Some(version) = self.keeps_order.then(version).flatten() {
            let history = &self.cluster.history()[..version - 1];
            let at = history[version - 2].at;
            let turns = history.windows(2).filter(|it| it[0].at == at && it[0].resource != it[1].resource).count();
            sleep_until(at + Duration::from_millis(2) * turns as u32).await;
        }
        event
    }

    fn watch(&self, resource: &str) -> watch::Sender<WatchState> {
        lock(&self.watches).entry(resource.into()).or_default().clone()
    }

    /// Each event of the resource's watch takes `delay`. `None` holds them all back.
    pub(super) fn lag(&self, resource: &str, delay: Option<Duration>) {
        self.watch(resource).send_modify(|it| (it.is_held, it.delay) = (delay.is_none(), delay.unwrap_or_default()));
    }

    /// Makes the watch list again, so that the events that were held back are never seen.
    pub(super) fn expire(&self, resource: &str) {
        self.watch(resource).send_modify(|state| state.expiries += 1);
    }

    /// The lost requests that were to arrive do so now, as they would have before a successor began to lead.
    pub(super) fn go_down(&self) {
        self.is_down.send_replace(true);
    }

    pub(super) fn is_down(&self) -> bool {
        *self.is_down.borrow()
    }

    async fn carry(self, request: Request<Bytes>) -> anyhow::Result<Response<InMemoryBody>> {
        let resource = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let fate = self.describe(&request).map_or(PROMPT, |description| lock(&self.fates)(&description));
        let delay = if let Fate::Takes(delay) = fate { delay } else { Duration::ZERO };
        sleep(delay).await;
        if self.is_down() {
            return std::future::pending().await;
        }
        let arrival = self.cluster.server().serve(request);
        match fate {
            Fate::Takes(_) => {
                let response = arrival.await?;
                sleep(delay).await;
                let state = self.watch(&resource).subscribe();
                let in_order = move |event| self.clone().in_order(event);
                Ok(response.map(|body| if is_watch { lagging(body.then(in_order).boxed(), state) } else { body }))
            }
            Fate::Refused(code, reason) => {
                let status = json!({"kind": "Status", "reason": reason, "message": "no"}).to_string();
                let response = Response::builder().status(code).header("content-type", "application/json");
                Ok(response.body(stream::iter([status.into()]).boxed())?)
            }
            Fate::Lost(arrives) => {
                if let Some(delay) = arrives {
                    let mut is_down = self.is_down.subscribe();
                    tokio::spawn(async move {
                        _ = tokio::time::timeout(delay, is_down.wait_for(|is_down| *is_down).map(drop)).await;
                        _ = arrival.await;
                    });
                }
                anyhow::bail!("no")
            }
            Fate::Last => {
                _ = arrival.await;
                self.go_down();
                std::future::pending().await
            }
        }
    }

    fn describe(&self, request: &Request<Bytes>) -> Option<String> {
        let (path, method) = (request.uri().path(), request.method());
        let body = || serde_json::from_slice::<Value>(request.body()).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
        if let Some(node) = path.strip_prefix("/api/v1/nodes/") {
            let (node, body) = (node.trim_end_matches("/status"), body());
            let wants_metadata = request.headers()["accept"].to_str().ok()?.contains("PartialObjectMetadata");
            let condition = if body["metadata"]["resourceVersion"].is_string() { " if unchanged" } else { "" };
            return Some(match body["status"]["volumesAttached"].as_array() {
                Some(listed) => format!("list {} on {node}{condition}", listed.len()),
                None => format!("{} {node}", if wants_metadata { "who wrote" } else { "read" }),
            });
        }
        match (path.strip_prefix(super::ATTACHMENTS)?, method.clone()) {
            ("", Method::POST) => Some(format!("create on {}", text(&body()["spec"]["nodeName"]))),
            ("", _) => None,
            (_, Method::GET) => Some("get".into()),
            _ => Some(format!("delete on {}", text(&self.cluster.get(path).unwrap_or_default()["spec"]["nodeName"]))),
        }
    }
}

fn lagging(events: InMemoryBody, state: watch::Receiver<WatchState>) -> InMemoryBody {
    let expiries = state.borrow().expiries;
    let next = move |watch: Option<(InMemoryBody, watch::Receiver<WatchState>)>| async move {
        let (mut events, state) = watch?;
        let (mut flowing, mut expiring) = (state.clone(), state.clone());
        let event = async {
            let event = events.next().await?;
            let delay = flowing.wait_for(|state| !state.is_held).await.ok()?.delay;
            sleep(delay).await;
            Some(event)
        };
        let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
        tokio::select! {
            biased;
            () = expiring.wait_for(|state| state.expiries != expiries).map(drop) => Some((format!("{expired}\n").into(), None)),
            event = event => Some((event?, Some((events, state)))),
        }
    };
    stream::unfold(Some((events, state)), next).boxed()
}

impl InMemoryServer for Network {
    fn serve(&self, request: Request<Bytes>) -> BoxFuture<'static, anyhow::Result<Response<InMemoryBody>>> {
        self.clone().carry(request).boxed()
    }

    fn now(&self) -> Timestamp {
        self.cluster.now()
    }
}
