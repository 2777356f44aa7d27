//! `/metrics`, and the pages that the binary hands in.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{StatusCode, Uri, header::ACCEPT, request::Parts};

use crate::response::{self, Response};

pub struct Page {
    content_type: &'static str,
    body: Bytes,
}

impl Page {
    pub fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { content_type, body: body.into() }
    }
}

/// What a request asks for, besides its path.
pub struct Query {
    parameters: String,
    accept: String,
}

impl Query {
    pub(crate) fn of(uri: &Uri) -> Self {
        Self { parameters: uri.query().unwrap_or_default().into(), accept: String::new() }
    }

    /// Whether the `Accept` header has this media type or parameter.
    pub fn accepts(&self, item: &str) -> bool {
        self.accept.split([',', ';']).any(|it| it.trim() == item)
    }

    /// Every value given for `name`.
    pub fn all(&self, name: &str) -> Vec<String> {
        let pairs = form_urlencoded::parse(self.parameters.as_bytes());
        pairs.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
    }
}

type Handler = Box<dyn Fn(Query) -> BoxFuture<'static, Result<Page>> + Send + Sync>;

/// Pages by exact path. The default has `/metrics`.
pub struct Routes(HashMap<&'static str, Handler>);

impl Default for Routes {
    fn default() -> Self {
        let mut routes = Self(HashMap::new());
        routes.add("/metrics", |_| async { Ok(Page::new(metrics::CONTENT_TYPE, metrics::encode())) });
        routes
    }
}

impl Routes {
    /// `handler` runs on the server's thread, for authorized requests only. Its error is shown with a 503.
    pub fn add<F>(&mut self, path: &'static str, handler: impl Fn(Query) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Page>> + Send + 'static,
    {
        self.0.insert(path, Box::new(move |query| handler(query).boxed()));
    }

    /// With those of the probes.
    pub fn paths(&self) -> Vec<&'static str> {
        self.0.keys().copied().chain(["/healthz", "/livez", "/readyz"]).collect()
    }

    pub(crate) async fn answer(&self, Parts { uri, headers, .. }: &Parts) -> Response {
        let Some(handler) = self.0.get(uri.path()) else { return response::not_found() };
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default().into();
        match handler(Query { accept, ..Query::of(uri) }).await {
            Ok(page) => response::typed(StatusCode::OK, page.content_type, page.body),
            Err(error) => response::text(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")),
        }
    }
}
