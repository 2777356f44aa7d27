use std::fmt;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Method, Version};
use serde_json::Value;

use super::wire;

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    /// As sent, without the `?`.
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub version: Version,
    /// Which connection it came on, counting from 0.
    pub connection: usize,
    pub at: Instant,
    /// What the API server or a rule answered, once one has.
    pub status: Option<u16>,
}

impl Seen {
    /// A query parameter, as sent.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, or `null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn is_watch(&self) -> bool {
        self.method == Method::GET && matches!(self.parameter("watch"), Some("true" | "1"))
    }
}

#[derive(Clone, Debug)]
enum Verb {
    Any,
    Watch,
    Write,
    Only(Method),
}

/// Selects requests. A path excludes the query and must match whole; `*` in it stands for any text, slashes included.
#[derive(Clone, Debug)]
pub struct When {
    verb: Verb,
    path: String,
    query: Vec<String>,
    body: Vec<String>,
    pub(super) times: Option<usize>,
    pub(super) skip: usize,
}

impl When {
    pub fn any(path: &str) -> Self {
        Self::new(Verb::Any, path)
    }

    /// Reads of an object or a list, but not watches.
    pub fn get(path: &str) -> Self {
        Self::new(Verb::Only(Method::GET), path)
    }

    pub fn watch(path: &str) -> Self {
        Self::new(Verb::Watch, path)
    }

    /// Every method but `GET`.
    pub fn write(path: &str) -> Self {
        Self::new(Verb::Write, path)
    }

    pub fn post(path: &str) -> Self {
        Self::new(Verb::Only(Method::POST), path)
    }

    pub fn put(path: &str) -> Self {
        Self::new(Verb::Only(Method::PUT), path)
    }

    pub fn patch(path: &str) -> Self {
        Self::new(Verb::Only(Method::PATCH), path)
    }

    pub fn delete(path: &str) -> Self {
        Self::new(Verb::Only(Method::DELETE), path)
    }

    /// Only if the query, as sent, contains `text`.
    pub fn query(mut self, text: &str) -> Self {
        self.query.push(text.to_owned());
        self
    }

    /// Only if the request's body contains `text`.
    pub fn body(mut self, text: &str) -> Self {
        self.body.push(text.to_owned());
        self
    }

    /// Makes a rule strike this many times and no more.
    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Makes a rule let this many matches pass before it strikes.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    fn new(verb: Verb, path: &str) -> Self {
        Self { verb, path: path.to_owned(), query: Vec::new(), body: Vec::new(), times: None, skip: 0 }
    }

    pub(super) fn matches(&self, request: &Seen) -> bool {
        let verb = match &self.verb {
            Verb::Any => true,
            Verb::Watch => request.is_watch(),
            Verb::Write => request.method != Method::GET,
            Verb::Only(method) => request.method == method && !request.is_watch(),
        };
        verb && glob(&self.path, &request.path)
            && self.query.iter().all(|text| request.query.contains(text))
            && self.body.iter().all(|text| wire::find(&request.body, text.as_bytes()).is_some())
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match &self.verb {
            Verb::Any => "a request to",
            Verb::Watch => "a watch of",
            Verb::Write => "a write to",
            Verb::Only(method) => method.as_str(),
        };
        write!(f, "{verb} {}", self.path)?;
        self.query.iter().chain(&self.body).try_for_each(|text| write!(f, " with {text:?}"))
    }
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(text) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else { return false };
    middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::glob;

    #[test]
    fn a_pattern_covers_the_whole_path() {
        let path = "/api/v1/namespaces/a/pods/web/binding";
        for pattern in [path, "*", "*/binding", "/api/*", "*/pods/*", "/api/*/a/*/web/*"] {
            assert!(glob(pattern, path), "{pattern}");
        }
        for pattern in ["", "/api/v1", "*/pods", "/apis/*", "*/web/*/a/*", "*/binding*/binding"] {
            assert!(!glob(pattern, path), "{pattern}");
        }
    }
}
