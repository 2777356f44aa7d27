//! The path of one request through the rules. An error here reaches the client as a broken stream.

use std::future::pending;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail};
use bytes::{Bytes, BytesMut};
use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING,
};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::wire::{self, Encoding};
use super::{Ending, Fault, Seen, Shared};
use crate::lock;

type Body = UnsyncBoxBody<Bytes, Error>;

pub(super) async fn handle(
    shared: Arc<Shared>,
    connection: usize,
    request: Request<Incoming>,
) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let request = Seen {
        body: body.collect().await?.to_bytes(),
        method: head.method,
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        version: head.version,
        connection,
        at: std::time::Instant::now(),
        status: None,
    };
    // In a task of its own, a request outlives its client, as it would on a network.
    let relayed = tokio::spawn(shared.stopped.clone().run_until_cancelled_owned(relay(shared, request)));
    relayed.await?.unwrap_or_else(|| Err(anyhow!("the proxy has stopped")))
}

async fn relay(shared: Arc<Shared>, request: Seen) -> Result<Response<Body>> {
    let position = {
        let mut log = lock(&shared.log);
        log.push(request.clone());
        log.len() - 1
    };
    let record = |status: u16| lock(&shared.log)[position].status = Some(status);
    let answer = |code: u16, body: Bytes| {
        record(code);
        json_response(code, body)
    };

    let mut instead_of_reply = None;
    for rule in shared.rules.matching(&request) {
        match rule.fault() {
            Fault::DelayReply(_) | Fault::HoldReply | Fault::Rewrite { .. } => {}
            _ if !rule.strikes() => {}
            Fault::Status(code) => return answer(*code, wire::status(*code).to_string().into()),
            Fault::Answer(code, body) => return answer(*code, body.to_string().into()),
            Fault::WatchError(code) => return answer(200, Encoding::Json.error_event(*code)),
            Fault::LoseRequest => bail!("the request was lost"),
            Fault::Hold => rule.pause(pending()).await,
            fault @ (Fault::LoseReply | Fault::ReplaceReply(_)) => {
                instead_of_reply = Some(fault.clone());
                break;
            }
        }
    }

    let (mut head, body) = shared.upstream.send(for_upstream(&request)?).await?.into_parts();
    record(head.status.as_u16());
    match instead_of_reply {
        Some(Fault::ReplaceReply(code)) => return json_response(code, wire::status(code).to_string().into()),
        Some(_) => bail!("the reply was lost"),
        None => {}
    }
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(TRANSFER_ENCODING);
    let body = if request.is_watch() && head.status.is_success() {
        let protobuf = head.headers.get(CONTENT_TYPE).and_then(|kind| wire::find(kind.as_bytes(), b"protobuf"));
        relay_watch(shared, request, body, if protobuf.is_some() { Encoding::Protobuf } else { Encoding::Json })
    } else {
        whole(tamper(&shared, &request, Instant::now(), body.collect().await?.to_bytes()).await)
    };
    Ok(Response::from_parts(head, body))
}

fn for_upstream(request: &Seen) -> Result<Request<Full<Bytes>>> {
    let builder = Request::builder().method(&request.method).uri(format!("{}?{}", request.path, request.query));
    let mut upstream = builder.body(Full::new(request.body.clone()))?;
    *upstream.headers_mut() = request.headers.clone();
    // Rules need a reply that is not compressed.
    for header in [ACCEPT_ENCODING, AUTHORIZATION, HOST, TRANSFER_ENCODING] {
        upstream.headers_mut().remove(header);
    }
    // The server's audit log then shows when the request left its client, however long a rule held it.
    let arrived = jiff::Timestamp::now() - request.at.elapsed();
    upstream.headers_mut().insert("audit-id", arrived.to_string().try_into()?);
    Ok(upstream)
}

/// Applies the rules for replies to one body or watch event.
async fn tamper(shared: &Shared, request: &Seen, arrived: Instant, mut bytes: Bytes) -> Bytes {
    for rule in shared.rules.matching(request) {
        match rule.fault() {
            Fault::DelayReply(delay) if rule.strikes() => rule.pause(sleep_until(arrived + *delay)).await,
            Fault::HoldReply if rule.strikes() => rule.pause(pending()).await,
            Fault::Rewrite { from, to } if wire::find(&bytes, from).is_some() && rule.strikes() => {
                bytes = wire::replace(&bytes, from, to);
            }
            _ => {}
        }
    }
    bytes
}

fn relay_watch(shared: Arc<Shared>, request: Seen, upstream: Incoming, encoding: Encoding) -> Body {
    let (end, ending) = oneshot::channel();
    lock(&shared.watches).push((request.clone(), end));
    let (client, mut frames) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        // Reading goes on while delivery is held, or the server would end the watch for falling behind.
        let (queue, mut queued) = mpsc::unbounded_channel();
        let deliver = async {
            while let Some((arrived, event)) = queued.recv().await {
                let _ = client.send(Ok(tamper(&shared, &request, arrived, event).await));
            }
        };
        let last = tokio::select! {
            biased;
            Ok(ending) = ending => match ending {
                Ending::Clean => None,
                Ending::Cut => Some(Err(anyhow!("the watch was cut"))),
                Ending::Error(code) => Some(Ok(encoding.error_event(code))),
            },
            () = client.closed() => None,
            () = shared.stopped.cancelled() => None,
            (read, ()) = futures::future::join(read_events(upstream, encoding, queue), deliver) => read.err().map(Err),
        };
        if let Some(last) = last {
            let _ = client.send(last);
        }
    });
    let frames = futures::stream::poll_fn(move |context| frames.poll_recv(context).map_ok(Frame::data));
    StreamBody::new(frames).boxed_unsync()
}

async fn read_events(
    mut body: Incoming,
    encoding: Encoding,
    queue: mpsc::UnboundedSender<(Instant, Bytes)>,
) -> Result<()> {
    let mut buffer = BytesMut::new();
    while let Some(frame) = body.frame().await {
        buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
        while let Some(event) = encoding.take_event(&mut buffer) {
            queue.send((Instant::now(), event))?;
        }
    }
    Ok(())
}

fn json_response(code: u16, body: Bytes) -> Result<Response<Body>> {
    let response = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    let response = if code == 429 { response.header(RETRY_AFTER, 1) } else { response };
    Ok(response.body(whole(body))?)
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(Error::from).boxed_unsync()
}
