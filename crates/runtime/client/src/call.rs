//! One request, from its options to its reply. Everything that reaches the server goes through [`Call::attempt`].

use std::{fmt, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use model::{Decoded, Encoded, Encoding, Format, Parts, Record};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Client, Error, ErrorKind, Flow, Items, Path, Result, Watch,
    gate::WRITE_TIMEOUT,
    latency,
    path::push_escaped,
    target::Target,
    transport::{Lane, Link},
    warnings,
    wire::{self, Reader, media},
};

/// Just over the server's own limit of a minute, so that its verdict arrives first.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(65);
const MAX_RETRIES: usize = 10;
/// Between retries for which the server advises no wait.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(1600))
    .without_max_times();
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// RFC 7386. Lists are replaced whole. A `metadata.resourceVersion` in the patch is a precondition.
    Merge,
    /// Lists merge by key. Custom resources refuse it with [`ErrorKind::UnsupportedMediaType`].
    Strategic,
    /// RFC 6902 operations.
    Json,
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
    grace_period_seconds: Option<u32>,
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

    pub fn grace_period(self, seconds: u32) -> Self {
        Self { grace_period_seconds: Some(seconds), ..self }
    }
}

/// One object as the server sent it, without any protobuf envelope.
#[derive(Clone, Debug)]
pub struct Reply {
    pub encoding: Encoding,
    pub object: Bytes,
}

impl Reply {
    pub fn record<R: Record>(&self, parts: Parts) -> Result<Decoded<R>> {
        R::decode_for(self.encoding, &self.object, parts)
            .map_err(|error| Error::new(ErrorKind::Undecodable, &"the reply", error))
    }
}

/// A request that has not been sent. It borrows nothing, so its future can be spawned or stored.
#[must_use = "a call is sent by a method that reads its reply, such as `discard`"]
pub struct Call {
    target: Target,
    query: String,
    content_type: Option<HeaderValue>,
    body: Result<Bytes>,
    timeout: Duration,
    server_timeout: Option<Duration>,
    retries: bool,
    flow: Option<Flow>,
}

impl Call {
    pub(crate) fn new(client: Client, method: Method, path: Path) -> Self {
        Self {
            target: Target { client, method, path, secret: None },
            query: String::new(),
            content_type: None,
            body: Ok(Bytes::new()),
            timeout: DEFAULT_TIMEOUT,
            server_timeout: None,
            retries: true,
            flow: None,
        }
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn query(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.query.extend([if self.query.is_empty() { "" } else { "&" }, name, "="]);
            push_escaped(&mut self.query, &value);
        }
        self
    }

    /// How long each attempt may take, reply included. Waiting for our own limits does not count.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Tells the server to abandon the request after this long. Behind a slow webhook, such a write never lands.
    pub fn server_timeout(self, timeout: Duration) -> Self {
        Self { server_timeout: Some(timeout), ..self }
    }

    /// Names the requests that are likely to be slow together with this one, for their fair share of the cap on
    /// requests in flight. By default they are those with the same method, resource and namespace.
    pub fn flow(self, flow: Flow) -> Self {
        Self { flow: Some(flow), ..self }
    }

    /// Reports a 429 or a 5xx at once, for a caller with its own backoff.
    pub fn without_retries(self) -> Self {
        Self { retries: false, ..self }
    }

    /// Keeps `secret` out of errors and logs. A server or a proxy may quote the request in its complaint.
    pub fn concealing(mut self, secret: &str) -> Self {
        self.target.secret = Some(secret.into());
        self
    }

    pub fn body(self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { content_type: Some(HeaderValue::from_static(content_type)), body: Ok(body.into()), ..self }
    }

    /// Sends `message` in Kubernetes' protobuf envelope, which costs both ends less than JSON.
    pub fn protobuf_body(self, api_version: &str, kind: &str, message: &impl prost::Message) -> Self {
        self.body(media::PROTOBUF, wire::envelop(api_version, kind, &message.encode_to_vec()))
    }

    pub fn encoded_body(self, object: &Encoded) -> Self {
        match object.encoding {
            Encoding::Json => self.body(media::JSON, object.bytes.clone()),
            Encoding::Protobuf => {
                self.body(media::PROTOBUF, wire::envelop(object.api_version, object.kind, &object.bytes))
            }
        }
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
        self.target.client.await_budget(&Method::GET).await;
        let started = Instant::now();
        let (reader, _) = self.send(Lane::Streams, media::list(format)).await?;
        Ok(Items::new(reader, self.target, started))
    }

    /// Reads a small collection whole. One object that cannot be decoded fails it.
    pub async fn records<R: Record>(self) -> Result<Vec<Arc<R>>> {
        let (mut items, mut records) = (self.items(R::FORMAT).await?, Vec::new());
        while let Some(object) = items.next().await? {
            let decoded = R::decode(items.encoding(), &object);
            records.push(Arc::new(decoded.map_err(|error| items.target.error(ErrorKind::Undecodable, error))?.record));
        }
        Ok(records)
    }

    /// Reads one object out of a collection, which takes the right to `list` and not to `get`.
    pub async fn find<R: Record>(self, name: &str) -> Result<Option<Decoded<R>>> {
        let mut items = self.select_name(name).items(R::FORMAT).await?;
        while let Some(object) = items.next().await? {
            let decoded = R::decode(items.encoding(), &object);
            let decoded = decoded.map_err(|error| items.target.error(ErrorKind::Undecodable, error))?;
            // An aggregated API may ignore the selector.
            if *decoded.record.meta().name == *name {
                return Ok(Some(decoded));
            }
        }
        Ok(None)
    }

    /// Watches a collection until the server ends the stream or the [timeout](Call::timeout) passes.
    pub async fn watch(self, format: Format) -> Result<Watch> {
        let call = self.query("watch", true);
        let (reader, _) = call.send(Lane::Streams, media::object(format)).await?;
        Ok(Watch::new(reader, call.target))
    }

    pub(crate) fn select_name(self, name: &str) -> Self {
        let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.query("fieldSelector", format!("metadata.name={escaped}"))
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

    fn is_write(&self) -> bool {
        !self.target.method.is_safe()
    }

    fn uri(&self) -> Result<Uri> {
        let Target { client, path, .. } = &self.target;
        if let Some(name) = path.invalid_segment() {
            return Err(self.target.error(ErrorKind::InvalidName, format_args!("{name:?} is not a valid name")));
        }
        // A server may be set to allow more, and successors count on this bound.
        let bound = self.is_write().then_some(WRITE_TIMEOUT);
        let timeout = self.server_timeout.into_iter().chain(bound).min();
        let timeout = timeout.map(|timeout| format!("timeout={}ms", timeout.as_millis().max(1))).unwrap_or_default();
        let uri = client.transport().uri(path.as_str(), [&timeout, &self.query]);
        uri.map_err(|error| self.target.error(ErrorKind::InvalidName, error))
    }

    /// Boxed, or every crate that makes a request would compile its own copy of the HTTP stack.
    #[inline(never)]
    fn send(&self, lane: Lane, accept: &'static str) -> futures::future::BoxFuture<'_, Result<(Reader, Bytes)>> {
        Box::pin(self.send_until_answered(lane, accept))
    }

    /// Repeats the request only while it is certain that the server did not act on it.
    async fn send_until_answered(&self, lane: Lane, accept: &'static str) -> Result<(Reader, Bytes)> {
        let client = &self.target.client;
        if self.is_write() && client.gate().is_shadow() {
            return Err(self.barred(ErrorKind::Shadow));
        }
        let uri = self.uri()?;
        let (begun_at, mut retries, mut renewed) = (Instant::now(), 0, false);
        loop {
            let error = match self.attempt(lane, &uri, accept).await {
                Ok(Attempt::Answered(reader, body)) => return Ok((reader, body)),
                Ok(Attempt::Delayed) => continue,
                Ok(Attempt::GateClosed) => std::future::pending().await,
                Ok(Attempt::TurnedAway) if retries < MAX_RETRIES => {
                    retries += 1;
                    continue;
                }
                Ok(Attempt::TurnedAway) => {
                    self.target.error(ErrorKind::Unreachable, "the server keeps closing new connections")
                }
                Err(error) => error,
            };
            tracing::trace!("{error}");
            let status = match error.kind() {
                _ if self.retries && retries < MAX_RETRIES && self.should_repeat(&error) => {
                    let unadvised = PAUSES.build().nth(retries).unwrap_or_default();
                    sleep(error.retry_after().unwrap_or(unadvised).min(LONGEST_RETRY_WAIT)).await;
                    retries += 1;
                    error.code().and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or_default()
                }
                ErrorKind::Unauthorized if !renewed && client.transport().renew_credentials(begun_at) => {
                    renewed = true;
                    StatusCode::UNAUTHORIZED
                }
                _ => return Err(error),
            };
            self.target.meter().retried(status);
        }
    }

    /// Of the 5xx, only a 503 that asks for a repeat says that a write was not begun.
    fn should_repeat(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::Throttled => true,
            ErrorKind::Server => error.retry_after().is_some() && (!self.is_write() || error.code() == Some(503)),
            _ => false,
        }
    }

    /// Sends the request once. A stream's body is left in the reader; any other is read to its end.
    async fn attempt(&self, lane: Lane, uri: &Uri, accept: &'static str) -> Result<Attempt> {
        let target @ Target { client, method, path, .. } = &self.target;
        let transport = client.transport();
        let meter = target.meter();
        let body = self.body.as_ref().map_err(Error::clone)?;
        let slot = match lane {
            Lane::Requests => {
                client.await_budget(method).await;
                let flow = self.flow.unwrap_or_else(|| Flow::of((method, path.without_name())));
                Some(client.in_flight().enter(flow).await)
            }
            Lane::Streams => None,
        };
        let mut headers = transport.headers().await;
        headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        if let Some(content_type) = &self.content_type {
            headers.insert(header::CONTENT_TYPE, content_type.clone());
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }

        let (started, timeout) = (Instant::now(), self.timeout);
        let deadline = started + timeout;
        if !matches!(lane, Lane::Streams) {
            latency::began(started);
        }
        let failed = |kind, cause: &dyn fmt::Display| {
            meter.count(None);
            meter.finished(started.elapsed(), body.len(), 0);
            target.error(kind, cause)
        };
        let too_slow = |kind| failed(kind, &format_args!("no answer in {timeout:?}"));
        let link = (timeout_at(deadline, transport.connect(lane)).await)
            .map_err(|_| too_slow(ErrorKind::Unreachable))?
            .map_err(|cause| failed(ErrorKind::Unreachable, &cause))?;

        if let Some(history) = client.history() {
            if let Link::Http2(_, connection) = &link {
                history.using_connection(connection.opened_at);
            }
            if self.is_write() && !history.is_proven() {
                let cause = "not sent: the server has yet to show that its history was not rewound";
                let proven = Box::pin(timeout_at(deadline, history.proven())).await;
                return proven.map(|()| Attempt::Delayed).map_err(|_| target.error(ErrorKind::Unreachable, cause));
            }
        }

        // Nothing waits between this check and the send.
        let mut permit = match self.is_write().then(|| client.gate().try_admit()) {
            Some(Some(verdict)) => Some(verdict.map_err(|kind| self.barred(kind))?),
            Some(None) => return Ok(Attempt::GateClosed),
            None => None,
        };
        let response = timeout_at(deadline, link.send(method, uri, headers, body)).await;
        let response = response.map_err(|_| too_slow(ErrorKind::NoAnswer))?;
        // A 5xx may mean that a proxy, or the server, has only stopped waiting for the write.
        let is_over = match &response {
            Ok(reply) => reply.as_ref().is_none_or(|reply| !reply.status().is_server_error()),
            Err(failure) => failure.kind == ErrorKind::Unreachable,
        };
        if let Some(permit) = permit.as_mut().filter(|_| is_over) {
            permit.settle();
        }
        let response = response.map_err(|failure| failed(failure.kind, &failure.cause))?;
        let Some((head, reply)) = response.map(http::Response::into_parts) else { return Ok(Attempt::TurnedAway) };
        meter.count(Some(head.status));
        if !self.target.writes_a_secret() {
            warnings::show(&head.headers);
        }
        if let Some(slot) = slot.as_ref().filter(|_| head.status != StatusCode::TOO_MANY_REQUESTS) {
            slot.answered();
        }

        let mut reader = Reader::new(reply, media::encoding(&head.headers), deadline);
        if lane == Lane::Streams && head.status.is_success() {
            return Ok(Attempt::Answered(reader, Bytes::new()));
        }
        let reply = reader.rest().await;
        latency::ended(started.elapsed());
        meter.finished(started.elapsed(), body.len(), reply.as_ref().map_or(0, Bytes::len));
        if !head.status.is_success() {
            let status = wire::refusal(head.status.as_u16(), reader.encoding, reply.unwrap_or_default());
            let error = target.refused(status.with_retry_after(&head.headers));
            if let Some(permit) = permit.as_mut().filter(|_| !error.may_have_happened()) {
                permit.settle();
            }
            // A webhook's own rate limit says nothing of our share of the server.
            if let Some(slot) = slot.filter(|_| error.kind() == ErrorKind::Throttled && !error.is_from_admission()) {
                slot.throttled();
            }
            return Err(error);
        }
        Ok(Attempt::Answered(reader, reply.map_err(|fault| fault.blame(target))?))
    }

    fn barred(&self, kind: ErrorKind) -> Error {
        let cause = if kind == ErrorKind::Shadow { "--shadow writes nothing" } else { "this replica does not lead" };
        self.target.error(kind, format_args!("not sent: {cause}"))
    }
}

enum Attempt {
    Answered(Reader, Bytes),
    /// A closing connection did not read the request.
    TurnedAway,
    /// It waited unsent, and should start afresh.
    Delayed,
    /// The process is about to end.
    GateClosed,
}
