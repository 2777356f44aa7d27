//! A small JSON client. It is independent of the product's, so that one cannot hide the other's mistakes.

use std::borrow::Borrow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::Body;
use rustls::ClientConfig;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::{PATIENCE, until};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC_MERGE_PATCH: &str = "application/strategic-merge-patch+json";
const BULK_CONCURRENCY: usize = 16;

/// A client of one server, as one user. Paths may carry a query; bodies are `Value` or `&Value`.
///
/// Every call retries 429, which a resource answers while its watch cache starts.
#[derive(Clone)]
pub struct Api {
    url: String,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

/// An answer of any status. A body that is not JSON becomes a JSON string.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// An open watch.
pub struct Watch(BoxStream<'static, Result<Value>>);

impl Watch {
    /// The next event, `{"type": ..., "object": ...}`, or `None` once the server has ended the watch.
    pub async fn next(&mut self) -> Result<Option<Value>> {
        self.0.try_next().await
    }
}

impl Api {
    /// A client of `url`, such as `https://127.0.0.1:6443`. It speaks HTTP/1.1, so watches never queue for a stream.
    pub fn new(url: &str, tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        // The server drops a connection that idles for 90 s; leaving first avoids a race with that.
        let client = Client::builder(TokioExecutor::new())
            .pool_idle_timeout(Duration::from_secs(30))
            .build(connector.wrap_connector(tcp));
        Self { url: url.to_owned(), client }
    }

    /// The object, which must exist.
    pub async fn get(&self, path: &str) -> Value {
        self.expect(Method::GET, path, JSON, None).await
    }

    /// A document in the form that `accept` names, which must be some JSON.
    pub async fn get_as(&self, path: &str, accept: &str) -> Value {
        let read = async {
            let response = self.send(Request::get(path).header(ACCEPT, accept).body(Full::default())?).await?;
            ensure!(response.status().is_success(), "{}", response.status());
            Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
        };
        read.await.unwrap_or_else(|error| panic!("GET {path}: {error:#}"))
    }

    /// The object, or `None` on 404.
    pub async fn find(&self, path: &str) -> Option<Value> {
        let reply = self.request(Method::GET, path, None).await;
        (reply.status != 404).then(|| success(&Method::GET, path, reply))
    }

    pub async fn exists(&self, path: &str) -> bool {
        self.find(path).await.is_some()
    }

    /// The items of a collection.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap_or_else(|_| panic!("{path} is not a list"))
    }

    pub async fn create(&self, collection: &str, object: impl Borrow<Value>) -> Value {
        self.expect(Method::POST, collection, JSON, Some(object.borrow())).await
    }

    /// Creates many objects concurrently, and returns them in the order given.
    pub async fn create_all(&self, collection: &str, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let creations: Vec<_> = objects.into_iter().map(|object| self.create(collection, object)).collect();
        futures::stream::iter(creations).buffered(BULK_CONCURRENCY).collect().await
    }

    pub async fn replace(&self, path: &str, object: impl Borrow<Value>) -> Value {
        self.expect(Method::PUT, path, JSON, Some(object.borrow())).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: impl Borrow<Value>) -> Value {
        self.patch_as(path, MERGE_PATCH, patch).await
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, path: &str, status: impl Borrow<Value>) -> Value {
        self.patch(&format!("{path}/status"), json!({"status": status.borrow()})).await
    }

    /// Sends another type of patch, such as `application/apply-patch+yaml`.
    pub async fn patch_as(&self, path: &str, content_type: &str, patch: impl Borrow<Value>) -> Value {
        self.expect(Method::PATCH, path, content_type, Some(patch.borrow())).await
    }

    /// Deletes an object, which must exist, or a collection.
    pub async fn delete(&self, path: &str) -> Value {
        self.expect(Method::DELETE, path, JSON, None).await
    }

    /// Deletes with `DeleteOptions`, such as `{"propagationPolicy": "Foreground"}`.
    pub async fn delete_with(&self, path: &str, options: impl Borrow<Value>) -> Value {
        self.expect(Method::DELETE, path, JSON, Some(options.borrow())).await
    }

    /// Waits until the object exists and passes `check`, and returns it. A failure shows the object.
    pub async fn until(&self, path: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{path} {what}"), async || match self.find(path).await {
            Some(object) if check(&object) => Ok(object),
            Some(object) => Err(summary(object)),
            None => Err("not found".to_owned()),
        })
        .await
    }

    pub async fn until_exists(&self, path: &str) -> Value {
        self.until(path, "exists", |_| true).await
    }

    pub async fn until_gone(&self, path: &str) {
        until(&format!("{path} is gone"), async || self.find(path).await.map(summary).map_or(Ok(()), Err)).await;
    }

    /// Opens a watch on a collection. From version `0` it first adds what exists. An empty version asks for the latest
    /// state, which on etcd 3.4 times out unless that kind is written within three seconds.
    pub async fn watch(&self, collection: &str, version: &str) -> Result<Watch> {
        let separator = if collection.contains('?') { '&' } else { '?' };
        let path = format!("{collection}{separator}watch=true&resourceVersion={version}");
        self.stream(Method::GET, &path, None).await
    }

    /// Sends a request whose answer is a JSON value on each line.
    pub(crate) async fn stream(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Watch> {
        let response = self.open(&method, path, JSON, body).await?;
        ensure!(response.status().is_success(), "{method} {path}: {}", response.status());
        let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other));
        Ok(Watch(FramedRead::new(bytes, LinesCodec::new()).map(|line| Ok(serde_json::from_str(&line?)?)).boxed()))
    }

    /// Sends a request and returns the answer, whatever its status. A `PATCH` is a merge patch.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Reply {
        self.try_request(method, path, body).await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// [`Api::request`] for when there may be no answer at all.
    pub async fn try_request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let content_type = if method == Method::PATCH { MERGE_PATCH } else { JSON };
        self.exchange(&method, path, content_type, body).await
    }

    /// Sends a request once, as it is. Its URI is a path and query.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        *request.uri_mut() = format!("{}{}", self.url, request.uri()).parse()?;
        Ok(self.client.request(request).await?)
    }

    /// A client for kube-runtime's `watcher` and `wait`, which only read.
    pub(crate) fn kube(&self) -> kube::Client {
        let api = self.clone();
        let read = move |request: Request<Body>| {
            let api = api.clone();
            async move { api.send(request.map(|_| Full::default())).await }
        };
        kube::Client::new(tower::service_fn(read), "default")
    }

    async fn expect(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Value {
        let reply = self.exchange(&method, path, content_type, body).await;
        success(&method, path, reply.unwrap_or_else(|error| panic!("{error:#}")))
    }

    /// [`Api::try_request`] with any type of body.
    pub async fn exchange(
        &self,
        method: &Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let exchange = async {
            let response = self.open(method, path, content_type, body).await?;
            let status = response.status().as_u16();
            let bytes = response.into_body().collect().await?.to_bytes();
            let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            anyhow::Ok(Reply { status, body })
        };
        let reply = timeout(2 * PATIENCE, exchange).await.context("no answer").flatten();
        reply.with_context(|| format!("{method} {}{path}", self.url))
    }

    async fn open(
        &self,
        method: &Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        let body = Bytes::from(body.map(Value::to_string).unwrap_or_default());
        let deadline = Instant::now() + PATIENCE;
        loop {
            let request = Request::builder().method(method).uri(path);
            let request = request.header(CONTENT_TYPE, content_type).header(ACCEPT, "application/json, */*");
            let response = self.send(request.body(Full::new(body.clone()))?).await?;
            if response.status() != 429 || Instant::now() > deadline {
                return Ok(response);
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

fn success(method: &Method, path: &str, reply: Reply) -> Value {
    assert!(reply.is_success(), "{method} {path}: {} {}", reply.status, reply.body);
    reply.body
}

fn summary(mut object: Value) -> String {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object.to_string()
}
