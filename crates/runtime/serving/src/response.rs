//! Replies. Each names its type and forbids guessing, so that text from a request stays text.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::Full;
use serde_json::json;

use crate::access::Refusal;

pub(crate) type Response = http::Response<Full<Bytes>>;

pub(crate) fn typed(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private")),
    ]);
    response
}

pub(crate) fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    typed(status, "text/plain; charset=utf-8", body)
}

pub(crate) fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "404 page not found\n")
}

pub(crate) fn only_get() -> Response {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n");
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let (code, message) = match refusal {
            Refusal::Unauthenticated => (StatusCode::UNAUTHORIZED, "Unauthorized".into()),
            Refusal::Forbidden(message) => (StatusCode::FORBIDDEN, message),
        };
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message, "reason": code.canonical_reason(), "code": code.as_u16(),
        });
        typed(code, "application/json", format!("{status}\n"))
    }
}
