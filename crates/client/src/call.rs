//! One request, from its options to its reply. Everything that reaches the server goes through [`Call::attempt`].

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use model::{Decoded, Encoding, Format, Record};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Client, Error, ErrorKind, Items, Path, Result, Watch,
    path::push_escaped,
    transport::Lane,
    wire::{self, Reader, Status, media},
};

/// Just over the server's own limit of a minute, so that its verdict arrives first.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(65);
const MOST_RETRIES: u32 = 10;
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch<'a> {
    /// RFC 7386. Lists are replaced whole. A `metadata.resourceVersion` in the patch is a precondition.
    Merge,
    /// Lists merge by key. Custom resources refuse it with [`ErrorKind::UnsupportedMediaType`].
    Strategic,
    /// RFC 6902 operations.
    Json,
    /// Server-side apply.
    Apply { manager: &'a str, force: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// How to delete, and on what conditions. One that fails gives [`ErrorKind::Conflict`].
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct DeleteOptions {
    preconditions: Preconditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    propagation_policy: Option<Propagation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grace_period_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Preconditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<String>,
}

impl DeleteOptions {
    pub fn uid(mut self, uid: impl fmt::Display) -> Self {
        self.preconditions.uid = Some(uid.to_string());
        self
    }

    pub fn resource_version(mut self, version: impl fmt::Display) -> Self {
        self.preconditions.resource_version = Some(version.to_string());
        self
    }

    pub fn propagation(self, policy: Propagation) -> Self {
        Self { propagation_policy: Some(policy), ..self }
    }

    pub fn grace_period_seconds(self, seconds: i64) -> Self {
        Self { grace_period_seconds: Some(seconds), ..self }
    }
}

/// One object as the server sent it, without any protobuf envelope.
#[derive(Clone, Debug)]
pub struct Reply {
    pub encoding: Encoding,
    pub object: Bytes,
}

/// A request that has not been sent. It borrows nothing, so its future can be spawned or stored.
#[must_use = "a call is sent by a method that reads its reply, such as `discard`"]
pub struct Call {
    target: Target,
    query: String,
    content_type: Option<HeaderValue>,
    body: Result<Bytes>,
    timeout: Duration,
    retry_throttled: bool,
}

/// Names a request in its errors.
pub(crate) struct Target {
    client: Client,
    method: Method,
    path: Path,
}

impl Target {
    pub(crate) fn error(&self, kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error::new(kind, self, cause)
    }

    pub(crate) fn refused(&self, status: Status) -> Error {
        Error::refused(self, &self.path, status)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.client.server(), self.path)
    }
}

impl Call {
    pub(crate) fn new(client: Client, method: Method, path: Path) -> Self {
        Self {
            target: Target { client, method, path },
            query: String::new(),
            content_type: None,
            body: Ok(Bytes::new()),
            timeout: DEFAULT_TIMEOUT,
            retry_throttled: true,
        }
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn query(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.query.extend([if self.query.is_empty() { "?" } else { "&" }, name, "="]);
            push_escaped(&mut self.query, &value);
        }
        self
    }

    /// How long each attempt may take, reply included. Waiting for our own limits does not count.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Reports a 429 at once, for a caller with its own backoff.
    pub fn without_retries(self) -> Self {
        Self { retry_throttled: false, ..self }
    }

    pub fn body(self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { content_type: Some(HeaderValue::from_static(content_type)), body: Ok(body.into()), ..self }
    }

    /// Sends `message` in Kubernetes' protobuf envelope, which costs both ends less than JSON.
    pub fn protobuf_body(self, api_version: &str, kind: &str, message: &impl prost::Message) -> Self {
        self.body(media::PROTOBUF, wire::envelop(api_version, kind, message))
    }

    pub(crate) fn json_body(self, content_type: &'static str, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(body) => self.body(content_type, body),
            Err(error) => Self { body: Err(self.target.error(ErrorKind::Invalid, error)), ..self },
        }
    }

    /// Sends the request and decodes nothing. The cheapest way to write.
    pub async fn discard(self) -> Result<()> {
        // What we create is small, but a patched node is not.
        let Target { method, path, .. } = &self.target;
        let format = if method != Method::POST && path.is_named() { Format::Metadata } else { Format::Protobuf };
        self.send(Lane::Requests, media::object(format)).await.map(drop)
    }

    /// The reply as JSON, in any type that serde can fill.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.json_as(media::JSON).await
    }

    /// Like [`Call::json`], but the server sends only `{"metadata": ...}`.
    pub async fn metadata_json<T: DeserializeOwned>(self) -> Result<T> {
        self.json_as(media::METADATA_JSON).await
    }

    /// The reply as a record, fetched in the record's own format: `record::<Meta>()` reads metadata only.
    pub async fn record<R: Record>(self) -> Result<Decoded<R>> {
        let reply = self.reply(media::object(R::FORMAT)).await?;
        R::decode(reply.encoding, &reply.object).map_err(|error| self.target.error(ErrorKind::Undecodable, error))
    }

    /// The reply undecoded. The server may answer in JSON whatever the `format`.
    pub async fn raw(self, format: Format) -> Result<Reply> {
        self.reply(media::object(format)).await
    }

    /// Reads one page of a collection, object by object. Page with the `limit` and `continue` parameters.
    pub async fn items(self, format: Format) -> Result<Items> {
        self.target.client.await_budget().await;
        let (reader, _) = self.send(Lane::Streams, media::list(format)).await?;
        Ok(Items::new(reader, self.target))
    }

    /// Watches a collection until the server ends the stream or the [timeout](Call::timeout) passes.
    pub async fn watch(self, format: Format) -> Result<Watch> {
        let call = self.query("watch", true);
        let (reader, _) = call.send(Lane::Streams, media::object(format)).await?;
        Ok(Watch::new(reader, call.target))
    }

    pub(crate) async fn json_as<T: DeserializeOwned>(self, accept: &'static str) -> Result<T> {
        let reply = self.reply(accept).await?;
        serde_json::from_slice(&reply.object).map_err(|error| self.target.error(ErrorKind::Undecodable, error))
    }

    async fn reply(&self, accept: &'static str) -> Result<Reply> {
        let (reader, body) = self.send(Lane::Requests, accept).await?;
        let object = wire::unwrap(reader.encoding, body).map_err(|fault| fault.blame(&self.target))?;
        Ok(Reply { encoding: reader.encoding, object })
    }

    /// Repeats the request only while it is certain that the server did not act on it.
    async fn send(&self, lane: Lane, accept: &'static str) -> Result<(Reader, Bytes)> {
        let Target { client, path, .. } = &self.target;
        if let Some(name) = path.invalid_segment() {
            return Err(self.target.error(ErrorKind::InvalidName, format_args!("{name:?} is not a valid name")));
        }
        let uri = client.transport().uri(path.as_str(), &self.query);
        let uri = uri.map_err(|error| self.target.error(ErrorKind::InvalidName, error))?;
        let (begun_at, mut retries, mut renewed) = (Instant::now(), 0, false);
        loop {
            let error = match self.attempt(lane, &uri, accept).await {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) if retries < MOST_RETRIES => {
                    retries += 1;
                    continue;
                }
                Ok(None) => self.target.error(ErrorKind::Unreachable, "the server keeps closing new connections"),
                Err(error) => error,
            };
            tracing::trace!("{error}");
            match error.kind() {
                ErrorKind::Throttled if self.retry_throttled && retries < MOST_RETRIES => {
                    let unadvised = Duration::from_millis(50 << retries.min(5));
                    sleep(error.retry_after().unwrap_or(unadvised).min(LONGEST_RETRY_WAIT)).await;
                    retries += 1;
                }
                ErrorKind::Unauthorized if !renewed && client.transport().renew_credentials(begun_at).await => {
                    renewed = true
                }
                _ => return Err(error),
            }
        }
    }

    /// Sends the request once. A stream's body is left in the reader; any other is read to its end.
    async fn attempt(&self, lane: Lane, uri: &Uri, accept: &'static str) -> Result<Option<(Reader, Bytes)>> {
        let Self { target, timeout, .. } = self;
        let (transport, in_flight) = (target.client.transport(), target.client.in_flight());
        let body = self.body.as_ref().map_err(Error::clone)?;
        let slot = match lane {
            Lane::Requests => {
                target.client.await_budget().await;
                Some(in_flight.enter().await)
            }
            Lane::Streams => None,
        };
        let mut headers = transport.headers().await;
        headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        if let Some(content_type) = &self.content_type {
            headers.insert(header::CONTENT_TYPE, content_type.clone());
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }

        let deadline = Instant::now() + *timeout;
        let response = timeout_at(deadline, transport.send(lane, &target.method, uri, headers, body))
            .await
            .map_err(|_| target.error(ErrorKind::NoAnswer, format_args!("no answer in {timeout:?}")))?
            .map_err(|failure| target.error(failure.kind, failure.cause))?;
        let Some((head, body)) = response.map(http::Response::into_parts) else { return Ok(None) };
        if slot.is_some() {
            if head.status == StatusCode::TOO_MANY_REQUESTS { in_flight.throttled() } else { in_flight.answered() }
        }

        let mut reader = Reader::new(body, media::encoding(&head.headers), deadline);
        if !head.status.is_success() {
            let body = reader.rest().await.unwrap_or_default();
            let status = Status::from_reply(head.status.as_u16(), reader.encoding, &body);
            return Err(target.refused(status.with_retry_after(&head.headers)));
        }
        let body = match lane {
            Lane::Requests => reader.rest().await.map_err(|fault| fault.blame(target))?,
            Lane::Streams => Bytes::new(),
        };
        Ok(Some((reader, body)))
    }
}
