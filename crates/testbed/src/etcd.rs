use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use prost::Message;
use serde_json::{Value, json};

use crate::objects::{items, text};
use crate::server::until_serving;
use crate::sharing::NOT_OURS;
use crate::{Api, Authority, Port, Process, Sandbox, Signal, Tool, Watch};

/// The control plane's etcd, reached through its JSON gateway.
pub struct Etcd {
    url: String,
    api: Api,
    version: String,
    /// Absent if another process started it.
    own: Option<Own>,
}

struct Own {
    process: Process,
    data: PathBuf,
    _ports: [Port; 2],
}

impl Etcd {
    pub(crate) async fn start(sandbox: &Arc<Sandbox>, authority: &Authority) -> Result<Self> {
        let ports = [Port::reserve(), Port::reserve()];
        let [url, peer] = ports.each_ref().map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = Command::new(Tool::Etcd.locate()?);
        command.current_dir(sandbox.dir()).args([
            "--data-dir=etcd",
            &format!("--listen-client-urls={url}"),
            &format!("--advertise-client-urls={url}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
            "--unsafe-no-fsync",
            // The default of 2 GiB is tight for 150,000 pods.
            "--quota-backend-bytes=8589934592",
            // A lone member still waits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]);
        let process = Process::background(sandbox, command)?;
        let api = Api::new(&url, authority.client_config(None));
        until_serving(&process, &api, "/health").await?;
        let version = text(&api.get("/version").await["etcdserver"]).to_owned();
        Ok(Self { url, api, version, own: Some(Own { process, data: sandbox.dir().join("etcd"), _ports: ports }) })
    }

    pub(crate) fn at(url: String, version: String, authority: &Authority) -> Self {
        Self { api: Api::new(&url, authority.client_config(None)), url, version, own: None }
    }

    fn own(&self) -> &Own {
        self.own.as_ref().expect(NOT_OURS)
    }

    pub fn process(&self) -> &Process {
        &self.own().process
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Such as `3.5.16`.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub(crate) fn reports_watch_progress(&self) -> bool {
        reports_watch_progress(&self.version)
    }

    /// The stored bytes of every key that starts with `prefix`, such as `/registry/secrets/`.
    pub async fn values(&self, prefix: &str) -> BTreeMap<String, Vec<u8>> {
        // Keys are UTF-8, in which no byte is 0xff.
        let end = [prefix.as_bytes(), &[0xff]].concat();
        let range = json!({"key": BASE64_STANDARD.encode(prefix), "range_end": BASE64_STANDARD.encode(end)});
        let reply = self.api.create("/v3/kv/range", range).await;
        let entry = |pair: &Value| (String::from_utf8_lossy(&bytes(&pair["key"])).into_owned(), bytes(&pair["value"]));
        items(&reply["kvs"]).iter().map(entry).collect()
    }

    /// Stores bytes behind the API server's back, past its validation.
    pub async fn put(&self, key: &str, value: impl AsRef<[u8]>) {
        let pair = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)});
        self.api.create("/v3/kv/put", pair).await;
    }

    /// [`Etcd::put`] for many keys. It speaks gRPC, since the gateway's JSON costs many times what storing does.
    pub async fn put_all(&self, pairs: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) -> Result<()> {
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
        let commit = async |pairs: Vec<(Vec<u8>, Vec<u8>)>| {
            let success = pairs.into_iter().map(|(key, value)| Operation { put: Some(Put { key, value }) }).collect();
            let message = Transaction { success }.encode_to_vec();
            let frame = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
            let request = Request::post(format!("{}/etcdserverpb.KV/Txn", self.url));
            let request = request.header(CONTENT_TYPE, "application/grpc").body(Full::new(Bytes::from(frame)))?;
            let (head, body) = client.request(request).await?.into_parts();
            let body = body.collect().await?;
            let outcome = body.trailers().unwrap_or(&head.headers);
            ensure!(outcome.get("grpc-status").is_some_and(|status| status == "0"), "etcd refused: {outcome:?}");
            Ok(())
        };
        // Few enough that objects of 40 KiB stay within the 1.5 MiB of a request.
        stream::iter(pairs).chunks(32).map(Ok).try_for_each_concurrent(8, commit).await
    }

    /// Deletes keys behind the API server's back, past their finalizers.
    pub(crate) async fn delete(&self, keys: &[&String]) {
        // etcd's limit for one transaction.
        for batch in keys.chunks(128) {
            let deletes = batch.iter().map(|key| json!({"request_delete_range": {"key": BASE64_STANDARD.encode(key)}}));
            self.api.create("/v3/kv/txn", json!({"success": Value::from_iter(deletes)})).await;
        }
    }

    /// The revision of the latest write.
    pub async fn revision(&self) -> u64 {
        let reply = self.api.create("/v3/kv/range", json!({"key": BASE64_STANDARD.encode("/")})).await;
        number(&reply["header"]["revision"])
    }

    /// Discards the history before `revision`.
    pub async fn compact(&self, revision: u64) {
        self.api.create("/v3/kv/compaction", json!({"revision": revision})).await;
    }

    /// Copies the data as it is now, over any earlier backup.
    pub fn back_up(&self) {
        let Own { process, data, .. } = self.own();
        process.signal(Signal::SIGSTOP);
        copy(data, &data.with_extension("backup"));
        process.signal(Signal::SIGCONT);
    }

    /// Takes back every write since [`Etcd::back_up`], so that revisions are used again. Stop the API servers first.
    pub async fn restore(&self) {
        let Own { process, data, .. } = self.own();
        process.kill();
        copy(&data.with_extension("backup"), data);
        process.restart();
        until_serving(process, &self.api, "/health").await.unwrap_or_else(|error| panic!("{error:#}"));
    }

    /// Follows every write from now on, in order and whether or not an API server runs.
    pub async fn journal(&self) -> Result<Journal> {
        let everything = BASE64_STANDARD.encode([0]);
        let request = json!({"create_request": {"key": everything, "range_end": everything}});
        let mut journal = Journal(self.api.stream(Method::POST, "/v3/watch", Some(&request)).await?);
        // The first answer only confirms the watch.
        journal.next().await?;
        Ok(journal)
    }
}

#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
}

#[derive(Message)]
struct Put {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

/// An open watch of all of etcd.
pub struct Journal(Watch);

/// One write to etcd.
pub struct Entry {
    pub revision: u64,
    pub key: String,
    /// `None` if the key was deleted.
    pub value: Option<Vec<u8>>,
}

impl Journal {
    /// The next writes. It fails rather than skip any.
    pub async fn next(&mut self) -> Result<Vec<Entry>> {
        let reply = self.0.next().await?.context("etcd ended its watch")?;
        let result = &reply["result"];
        ensure!(result.is_object() && result["canceled"] != true, "etcd's watch failed: {reply}");
        let entry = |event: &Value| Entry {
            revision: number(&event["kv"]["mod_revision"]),
            key: String::from_utf8_lossy(&bytes(&event["kv"]["key"])).into_owned(),
            value: (event["type"] != "DELETE").then(|| bytes(&event["kv"]["value"])),
        };
        Ok(items(&result["events"]).iter().map(entry).collect())
    }
}

fn copy(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-R").args([from, to]).status().is_ok_and(|status| status.success()));
}

fn bytes(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text(field)).expect("etcd sends base64")
}

fn number(field: &Value) -> u64 {
    text(field).parse().expect("etcd sends a 64-bit number as a string")
}

fn reports_watch_progress(version: &str) -> bool {
    let parts: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    match parts[..] {
        [3, 4, patch, ..] => patch >= 31,
        _ => parts[..] >= [3, 5, 13][..],
    }
}
