//! HTTP/2 connections, opened as streams need them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::anyhow;
use bytes::Bytes;
use h2::{Ping, PingPong, Reason, client::SendRequest};
use http::{Request, Response};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::Body;
use crate::lock;

/// kube-apiserver allows 100, and a stream that we have dropped may still count there.
const STREAMS_PER_CONNECTION: usize = 90;
/// The most that one unread stream can make us hold.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 8 << 20;
const PING_EVERY: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Each open stream holds an `Arc` of its connection, so the reference count is the load.
pub(crate) struct Connection {
    sender: SendRequest<Bytes>,
    driver: JoinHandle<()>,
    pub(crate) opened_at: Instant,
}

impl Connection {
    pub(super) async fn open(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> anyhow::Result<Self> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(STREAMS_PER_CONNECTION)
            .enable_push(false)
            .handshake(io)
            .await?;
        let mut pings = connection.ping_pong().expect("a new connection has its pings");
        // The server hangs up unless our settings follow the preface at once, so they must not wait for a new task.
        // And whatever goes wrong before the first round trip is then known not to have cost a request.
        tokio::select! {
            pong = pings.ping(Ping::opaque()) => pong?,
            end = &mut connection => return Err(end.err().map_or_else(|| anyhow!("the server hung up"), Into::into)),
        };
        let driver = tokio::spawn(async move {
            // Dropping the connection fails its streams, and they report it.
            tokio::select! {
                biased;
                _ = connection => {}
                () = until_silent(pings) => tracing::warn!("the API server stopped answering pings; reconnecting"),
            }
        });
        Ok(Self { sender, driver, opened_at: Instant::now() })
    }

    fn has_room(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= STREAMS_PER_CONNECTION.min(self.sender.current_max_send_streams().max(1))
    }
}

async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(PING_EVERY).await;
        if !matches!(timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    open: Mutex<Vec<Arc<Connection>>>,
    /// Held while dialling. Those who waited share the outcome, rather than each timing out in turn.
    failed_dial: tokio::sync::Mutex<Option<(Instant, Option<String>)>>,
}

impl Pool {
    /// A connection with room for a stream, or `None` if the server does not speak HTTP/2.
    pub(super) async fn connection<F>(&self, dial: impl FnOnce() -> F) -> anyhow::Result<Option<Arc<Connection>>>
    where
        F: Future<Output = anyhow::Result<Option<Connection>>>,
    {
        if let Some(connection) = self.with_room() {
            return Ok(Some(connection));
        }
        let asked_at = Instant::now();
        let mut failed_dial = self.failed_dial.lock().await;
        if let Some(connection) = self.with_room() {
            return Ok(Some(connection));
        }
        let cause = match &*failed_dial {
            Some((at, cause)) if *at > asked_at => cause,
            _ => match dial().await {
                Ok(Some(connection)) => {
                    let connection = Arc::new(connection);
                    lock(&self.open).push(connection.clone());
                    return Ok(Some(connection));
                }
                outcome => &failed_dial.insert((Instant::now(), outcome.err().map(|error| format!("{error:#}")))).1,
            },
        };
        cause.as_ref().map_or(Ok(None), |cause| Err(anyhow!("{cause}")))
    }

    /// `None` if the request was certainly not processed.
    pub(super) async fn send(
        &self,
        connection: Arc<Connection>,
        request: Request<()>,
        body: &Bytes,
    ) -> Result<Option<Response<Body>>, h2::Error> {
        let Ok((response, mut upload)) = connection.sender.clone().send_request(request, body.is_empty()) else {
            self.retire(&connection);
            return Ok(None);
        };
        if !body.is_empty() {
            // If this fails, the response says why.
            let _ = upload.send_data(body.clone(), true);
        }
        match response.await {
            Ok(response) => Ok(Some(response.map(|stream| Body::Http2 { stream, _counted_on: connection }))),
            Err(error) if error.is_remote() && error.reason() == Some(Reason::REFUSED_STREAM) => Ok(None),
            Err(error) if error.is_remote() && error.is_go_away() && error.reason() == Some(Reason::NO_ERROR) => {
                self.retire(&connection);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Starts no more streams on the present connections. Each closes after its last stream.
    pub(super) fn retire_all(&self) {
        lock(&self.open).clear();
    }

    fn retire(&self, connection: &Arc<Connection>) {
        lock(&self.open).retain(|other| !Arc::ptr_eq(other, connection));
    }

    fn with_room(&self) -> Option<Arc<Connection>> {
        let mut open = lock(&self.open);
        open.retain(|connection| !connection.driver.is_finished());
        open.iter().find(|connection| connection.has_room()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn dial(io: tokio::io::DuplexStream) -> anyhow::Result<Option<Connection>> {
        Ok(Some(Connection::open(io).await?))
    }

    fn request() -> Request<()> {
        Request::get("https://localhost/").body(()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_falls_silent_fails_its_requests_and_leaves_the_pool() {
        let (pool, (ours, theirs), start) = (Pool::default(), tokio::io::duplex(4096), Instant::now());
        let greeting = async {
            let mut server = h2::server::handshake(theirs).await.unwrap();
            assert!(timeout(Duration::from_secs(1), server.accept()).await.is_err());
            server
        };
        let (connection, _silent) = tokio::join!(pool.connection(|| dial(ours)), greeting);
        let connection = connection.unwrap().unwrap();
        assert!(pool.send(connection, request(), &Bytes::new()).await.is_err());
        assert_eq!(start.elapsed(), PING_EVERY + PING_TIMEOUT);
        assert!(pool.with_room().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_closing_connection_finishes_its_streams_and_turns_new_ones_away() {
        let (pool, (ours, theirs), empty) = (Pool::default(), tokio::io::duplex(4096), Bytes::new());
        tokio::spawn(async move {
            let mut server = h2::server::handshake(theirs).await.unwrap();
            let (_, mut reply) = server.accept().await.unwrap().unwrap();
            server.graceful_shutdown();
            let _open = reply.send_response(Response::new(()), false).unwrap();
            server.accept().await;
        });
        let connection = pool.connection(|| dial(ours)).await.unwrap().unwrap();
        let mut watch = pool.send(connection.clone(), request(), &empty).await.unwrap().unwrap();
        sleep(Duration::from_secs(1)).await;
        assert!(pool.send(connection, request(), &empty).await.unwrap().is_none());
        assert!(pool.with_room().is_none());
        assert!(timeout(10 * PING_EVERY, watch.body_mut().chunk()).await.is_err(), "the watch ended");
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_wait_for_a_dial_share_its_failure() {
        let (pool, start) = (Pool::default(), Instant::now());
        let failing = || async {
            sleep(Duration::from_secs(10)).await;
            Err(anyhow!("no route"))
        };
        for outcome in futures::future::join_all((0..100).map(|_| pool.connection(failing))).await {
            assert_eq!(outcome.err().unwrap().to_string(), "no route");
        }
        assert_eq!(start.elapsed().as_secs(), 10);
    }
}
