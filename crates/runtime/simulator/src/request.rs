//! What a request's path and query ask for.

use std::collections::BTreeMap;

use http::Method;
use serde_json::Value;

use crate::Refusal;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    /// `pods`, or `replicasets.apps`.
    pub(crate) resource: String,
    pub(crate) namespace: String,
    pub(crate) name: Option<String>,
    pub(crate) subresource: Option<String>,
    query: BTreeMap<String, String>,
}

impl Request {
    pub(crate) fn parse(method: Method, target: &str) -> Result<Self, Refusal> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => (None, rest),
            ["apis", group, _, rest @ ..] => (Some(group), rest),
            _ => (None, &[][..]),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => (*namespace, rest),
            _ => ("", rest),
        };
        let plural = rest.first().ok_or_else(|| Refusal::new(404, "", "the simulator serves only resources"))?;
        Ok(Self {
            method,
            resource: group.map_or_else(|| plural.to_string(), |group| format!("{plural}.{group}")),
            namespace: namespace.into(),
            name: rest.get(1).map(ToString::to_string),
            subresource: rest.get(2).map(ToString::to_string),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        })
    }

    /// A request for the object whose subresource this one asks for.
    pub(crate) fn for_object(&self, method: Method) -> Self {
        Self { method, subresource: None, ..self.clone() }
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub(crate) fn has_selector(&self) -> bool {
        self.query.contains_key("labelSelector") || self.query.contains_key("fieldSelector")
    }

    /// A controller may read one object as a list, which must then not parse all the others.
    pub(crate) fn selected_name(&self) -> Option<&str> {
        self.parameter("fieldSelector")?.split(',').find_map(|term| term.strip_prefix("metadata.name="))
    }

    /// Selectors are lists of `KEY=VALUE` and `KEY!=VALUE`.
    pub(crate) fn selects<'a>(&self, object: &'a Value) -> bool {
        let holds = |selector, value_of: &dyn Fn(&str) -> Option<&'a str>| {
            let mut terms = self.parameter(selector).unwrap_or_default().split(',').filter_map(|it| it.split_once('='));
            terms.all(|(key, wanted)| match key.strip_suffix('!') {
                Some(key) => value_of(key).unwrap_or_default() != wanted,
                None => value_of(key).unwrap_or_default() == wanted,
            })
        };
        let metadata = &object["metadata"];
        holds("labelSelector", &|key| metadata["labels"][key].as_str())
            && holds("fieldSelector", &|key| key.split('.').fold(object, |part, field| &part[field]).as_str())
    }
}
