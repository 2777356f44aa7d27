//! An API server in memory, on tokio's clock. It knows nothing of any controller.
//!
//! It stands behind an ordinary [`Client`], so the informer, the driver and every rule run on it unchanged. With the
//! clock paused, hours pass in a moment. It speaks JSON, and has any resource that a path names.
//!
//! It keeps versions, preconditions, generations, finalizers, graceful deletion of pods and the status subresource. It
//! has no defaults, validation or admission, unless its user supplies them. An end-to-end test holds it against the real server.

mod connection;
mod discovery;
mod history;
mod json_patch;
mod object;
mod patch;
mod request;
mod scale;
mod storage;

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use client::{Client, lock};
pub use connection::{Faults, Interception};
use http::Method;
use jiff::Timestamp;
pub use object::{Change, Written};
use serde_json::Value;
pub use storage::{Operation, Refusal};

use crate::{connection::Connection, request::Request, storage::Storage};

/// Clones share one cluster.
#[derive(Clone)]
pub struct Cluster(Arc<Mutex<Storage>>);

impl Cluster {
    /// An empty cluster whose time of day starts at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(Storage::new(now, None))))
    }

    /// A cluster on which `admit` may refuse any write but an [insert](Self::insert). It is given the resource, such as
    /// `replicasets.apps`, and must not use the cluster. Objects are held as text, so that many fit in memory.
    pub fn with_admission(
        now: Timestamp,
        admit: impl FnMut(&str, Operation<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Self {
        Self(Arc::new(Mutex::new(Storage::new(now, Some(Box::new(admit))))))
    }

    pub fn client(&self) -> Client {
        self.faulty_client(Faults::default(), 0)
    }

    /// The seed decides which requests the faults strike.
    pub fn faulty_client(&self, faults: Faults, seed: u64) -> Client {
        self.intercepted_client(faults, seed, |_| Interception::Pass)
    }

    /// `intercept` sees each request first, and may alter it. It sees a watch again at each later write to the cluster,
    /// and the watch ends unless it passes.
    pub fn intercepted_client(
        &self,
        faults: Faults,
        seed: u64,
        intercept: impl Fn(&mut http::Request<Bytes>) -> Interception + Send + Sync + 'static,
    ) -> Client {
        Client::in_memory(Arc::new(Connection::new(self.clone(), faults, seed, Arc::new(intercept))))
    }

    pub fn now(&self) -> Timestamp {
        lock(&self.0).now()
    }

    /// Serves a request at once, as for another client. A `PATCH` is a strategic merge patch.
    pub fn request(&self, method: Method, path: &str, body: Value) -> Result<Value, Refusal> {
        lock(&self.0).serve(&Request::parse(method, path)?, body, true)
    }

    pub fn get(&self, path: &str) -> Result<Value, Refusal> {
        self.request(Method::GET, path, Value::Null)
    }

    pub fn list(&self, collection: &str) -> Vec<Value> {
        serde_json::from_value(self.get(collection).unwrap_or_default()["items"].take()).unwrap_or_default()
    }

    pub fn create(&self, collection: &str, object: Value) -> Result<Value, Refusal> {
        self.request(Method::POST, collection, object)
    }

    /// Stores an object just as it is, as an aggregated API that makes up its own UIDs would.
    pub fn insert(&self, path: &str, object: Value) -> Result<Value, Refusal> {
        Ok(lock(&self.0).store(key(path)?, Some(object)))
    }

    /// An [insert](Self::insert) of JSON on one line, which only watches are told of. False if it has no metadata.
    pub fn load(&self, path: &str, json: &[u8]) -> bool {
        key(path).is_ok_and(|key| lock(&self.0).load(key, json).is_some())
    }

    /// Removes an object at once, and gives its JSON. Only watches are told.
    pub fn unload(&self, path: &str) -> Option<Bytes> {
        lock(&self.0).unload(key(path).ok()?)
    }

    pub fn patch(&self, path: &str, patch: Value) -> Result<Value, Refusal> {
        self.request(Method::PATCH, path, patch)
    }

    pub fn delete(&self, path: &str, options: Value) -> Result<Value, Refusal> {
        self.request(Method::DELETE, path, options)
    }

    /// A connection without faults, for a test that puts a network of its own in front.
    pub fn server(&self) -> impl client::InMemoryServer + use<> {
        Connection::new(self.clone(), Faults::default(), 0, Arc::new(|_| Interception::Pass))
    }

    /// The writes that followed the first `count`, in order.
    pub fn history_after(&self, count: usize) -> Vec<Change> {
        lock(&self.0).history.after(count + 1).map(|(entry, _)| entry.change()).collect()
    }

    /// Every write so far, in order.
    pub fn history(&self) -> Vec<Change> {
        self.history_after(0)
    }

    /// The writes to a cluster [with admission](Self::with_admission) since the last call. The history up to that call is
    /// compacted, so a watch that has yet to read it must list again.
    pub fn take_written(&self) -> Vec<Written> {
        let mut storage = lock(&self.0);
        let version = storage.version();
        let (written, last_taken) = std::mem::replace(&mut storage.untaken, (Vec::new(), version));
        storage.history.compact(last_taken);
        written
    }

    /// Waits until there is a write to take.
    pub async fn until_written(&self) {
        let mut changed = lock(&self.0).changed.subscribe();
        while lock(&self.0).untaken.0.is_empty() && changed.changed().await.is_ok() {}
    }
}

fn key(path: &str) -> Result<storage::Key, Refusal> {
    let Request { resource, namespace, name, .. } = Request::parse(Method::PUT, path)?;
    Ok((resource, namespace, name.unwrap_or_default()))
}
