//! One connection, and the limits on what it may cost. No request's body is ever read.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use http::{Method, StatusCode, request::Parts};
use hyper::{Request, body::Incoming, server::conn, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Options, Routes,
    access::Access,
    health::Health,
    response::{self, Response},
    tls,
};

/// For the handshake and the whole head of the first request.
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// From one request's head to the next's. It outlasts common scrape intervals, and ends a reply that is not being read.
const NEXT_REQUEST_WITHIN: Duration = Duration::from_secs(90);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const LARGEST_HEAD: u32 = 64 * 1024;
const DEFAULT_STREAMS: u32 = 100;

/// What every connection shares.
pub(crate) struct Site {
    tls: TlsAcceptor,
    streams: u32,
    access: Access,
    health: Health,
    routes: Routes,
    _expiry: metrics::ScrapeHook,
}

impl Site {
    pub(crate) fn new(options: &Options, access: Access, routes: Routes) -> Result<Self> {
        let certificate = Arc::new(tls::ServingCertificate::load(&options.tls, options.listening.bind_address)?);
        let tls = tls::acceptor(options, certificate.clone(), access.wants_certificates())?;
        let streams = Some(options.listening.http2_max_streams_per_connection).filter(|streams| *streams > 0);
        Ok(Self {
            tls,
            streams: streams.unwrap_or(DEFAULT_STREAMS),
            access,
            health: Health::new(),
            routes,
            // A scraper keeps its connection, so no handshake may come to notice a renewal.
            _expiry: metrics::ScrapeHook::new(move || _ = certificate.current()),
        })
    }

    pub(crate) async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let requested = Arc::new(Notify::new());
        let silence = async {
            let mut limit = FIRST_REQUEST_WITHIN;
            while timeout(limit, requested.notified()).await.is_ok() {
                limit = NEXT_REQUEST_WITHIN;
            }
        };
        tokio::select! {
            () = silence => {}
            outcome = self.speak(stream, requested.clone()) => if let Err(error) = outcome {
                tracing::trace!("an HTTPS connection failed: {error}");
            },
        }
    }

    async fn speak(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        requested: Arc<Notify>,
    ) -> Result<()> {
        let stream = self.tls.accept(stream).await?;
        let session = stream.get_ref().1;
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        let chain: Arc<[_]> = session.peer_certificates().unwrap_or_default().into();
        let streams = self.streams;
        let service = service_fn(move |request: Request<Incoming>| {
            requested.notify_one();
            let (site, chain, (request, _)) = (self.clone(), chain.clone(), request.into_parts());
            async move { Ok::<_, Infallible>(site.answer(&request, &chain).await) }
        });
        if is_http2 {
            conn::http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(streams)
                .max_header_list_size(LARGEST_HEAD)
                .initial_connection_window_size(LARGEST_HEAD)
                .serve_connection(TokioIo::new(stream), service)
                .await?;
        } else {
            conn::http1::Builder::new()
                .max_buf_size(LARGEST_HEAD as usize)
                .serve_connection(TokioIo::new(stream), service)
                .await?;
        }
        Ok(())
    }

    async fn answer(&self, request: &Parts, chain: &[CertificateDer<'static>]) -> Response {
        let answer = async {
            if let Err(refusal) = self.access.admit(request, chain).await {
                return refusal.into();
            }
            if !matches!(request.method, Method::GET | Method::HEAD) {
                return response::only_get();
            }
            match self.health.answer(&request.uri) {
                Some(response) => response,
                None => self.routes.answer(request).await,
            }
        };
        let late = |_| response::text(StatusCode::GATEWAY_TIMEOUT, "the request took too long\n");
        let response = timeout(ANSWER_WITHIN, answer).await.unwrap_or_else(late);
        if request.method == Method::HEAD { response.map(|_| Default::default()) } else { response }
    }
}

#[cfg(test)]
mod tests {
    use testbed::Authority;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
        time::{Instant, sleep},
    };
    use tokio_rustls::{TlsConnector, client::TlsStream};

    use super::*;
    use crate::Page;

    /// A connection in memory, so that the paused clock is exact.
    fn dial(authority: &Authority) -> DuplexStream {
        let (dir, identity) = (tempfile::tempdir().unwrap(), authority.server());
        std::fs::write(dir.path().join("sternpost.crt"), identity.certificate).unwrap();
        std::fs::write(dir.path().join("sternpost.key"), identity.key).unwrap();
        let options = Options::parse(&["--cert-dir", dir.path().to_str().unwrap()]).unwrap();
        let mut routes = Routes::default();
        routes.add("/never", |_| std::future::pending());
        routes.add("/large", |_| async { Ok(Page::new("text/plain", vec![b'x'; 1 << 22])) });
        let (near, far) = tokio::io::duplex(1 << 18);
        tokio::spawn(Arc::new(Site::new(&options, Access::open_to_all(), routes).unwrap()).serve(far));
        near
    }

    async fn connect(protocol: &str) -> TlsStream<DuplexStream> {
        let authority = Authority::generate();
        let mut config = authority.client_config(None);
        config.alpn_protocols = vec![protocol.into()];
        TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), dial(&authority)).await.unwrap()
    }

    /// What comes until the server hangs up, and when it does.
    async fn rest(mut stream: impl AsyncRead + Unpin) -> (String, Duration) {
        let (start, mut bytes) = (Instant::now(), Vec::new());
        let _ = timeout(Duration::from_secs(600), stream.read_to_end(&mut bytes)).await;
        (String::from_utf8_lossy(&bytes).into_owned(), start.elapsed())
    }

    async fn exchange(request: &str) -> (String, Duration) {
        let mut stream = connect("http/1.1").await;
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        rest(stream).await
    }

    #[tokio::test(start_paused = true)]
    async fn slow_callers_are_cut_off() {
        assert_eq!(rest(dial(&Authority::generate())).await.1, FIRST_REQUEST_WITHIN);
        assert_eq!(rest(connect("h2").await).await.1, FIRST_REQUEST_WITHIN);
        assert_eq!(exchange("GET /livez HTTP/1.1\r\nHost:").await, (String::new(), FIRST_REQUEST_WITHIN));
        assert_eq!(exchange("GET /livez HTTP/1.1\r\n\r\nGET /li").await.1, NEXT_REQUEST_WITHIN);

        let mut unread = connect("http/1.1").await;
        unread.write_all(b"GET /large HTTP/1.1\r\n\r\n").await.unwrap();
        sleep(NEXT_REQUEST_WITHIN * 2).await;
        assert!((1..1 << 22).contains(&rest(unread).await.0.len()));
    }

    #[tokio::test(start_paused = true)]
    async fn large_requests_end_at_once() {
        let padded = |size| format!("GET /livez/ping HTTP/1.1\r\nConnection: close\r\nA: {}\r\n\r\n", "a".repeat(size));
        for (request, status) in [
            (padded(60_000), "200"),
            (padded(200_000), "431"),
            ("POST /livez HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n".into(), "405"),
        ] {
            let (reply, took) = exchange(&request).await;
            assert_eq!((&reply[9..12], took), (status, Duration::ZERO));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_page_that_never_comes_is_a_timeout() {
        let (reply, took) = exchange("GET /never HTTP/1.1\r\nConnection: close\r\n\r\n").await;
        assert_eq!((&reply[9..12], took), ("504", ANSWER_WITHIN));
    }
}
