//! URLs.

use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::types::{CelMap, CelMapKey, Type};
use cel::common::value::{CowVal, Val};
use http::Uri;

use super::{Declared, Library, STRING};
use crate::selector::values::{Arguments, Opaque, Outcome, boolean, failure, object, string, strings};

/// An absolute URL or an absolute path.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::selector) struct Url {
    uri: Uri,
    /// `Uri` reports an empty path as `/`.
    has_path: bool,
}

impl Opaque for Url {
    const TYPE: &'static Type = &Type::new_unspecified_type("kubernetes.URL");
}

impl Url {
    pub(in crate::selector) fn parse(text: &str) -> Result<Self, ExecutionError> {
        let invalid = || failure(format!("{text:?} is not an absolute URL or an absolute path"));
        let (path, rest) = text.split_at(text.find(['?', '#']).unwrap_or(text.len()));
        let uri = Uri::try_from(format!("{}{}", path.replace(' ', "%20"), rest.replace(' ', "+")));
        let uri = uri.ok().filter(|uri| uri.scheme().is_some() || text.starts_with('/')).ok_or_else(invalid)?;
        Ok(Self { has_path: uri.path() != "/" || path.ends_with('/'), uri })
    }

    pub(in crate::selector) fn size(&self) -> usize {
        self.uri.to_string().len()
    }

    fn host_and_port(&self) -> &str {
        self.uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
    }
}

pub(super) fn declare(library: &mut Library) -> Declared {
    fn url<'a>(arguments: &'a [CowVal]) -> Result<&'a Url, ExecutionError> {
        arguments.object(0)
    }
    library.function("url", &[STRING], |a| object(Url::parse(a.text(0)?)?))?;
    library.function("isURL", &[STRING], |a| boolean(Url::parse(a.text(0)?).is_ok()))?;
    library.method(Url::TYPE, "getScheme", &[], |a| string(url(&a)?.uri.scheme_str().unwrap_or_default()))?;
    library.method(Url::TYPE, "getHost", &[], |a| string(url(&a)?.host_and_port()))?;
    library.method(Url::TYPE, "getHostname", &[], |a| {
        string(url(&a)?.uri.host().unwrap_or_default().trim_matches(['[', ']']))
    })?;
    library.method(Url::TYPE, "getPort", &[], |a| {
        string(url(&a)?.uri.port().map(|port| port.as_str().to_owned()).unwrap_or_default())
    })?;
    library.method(Url::TYPE, "getEscapedPath", &[], |a| {
        url(&a).and_then(|url| string(if url.has_path { url.uri.path() } else { "" }))
    })?;
    library.method(Url::TYPE, "getQuery", &[], |a| query(url(&a)?))
}

fn query<'b, 'v>(url: &Url) -> Outcome<'b, 'v> {
    let mut values = HashMap::<String, Vec<_>>::new();
    for (name, value) in form_urlencoded::parse(url.uri.query().unwrap_or_default().as_bytes()) {
        values.entry(name.into()).or_default().push(value);
    }
    let entries =
        values.into_iter().map(|(name, values)| (CelMapKey::String(name.into()), Box::new(strings(values)) as _));
    Ok(CowVal::owned(CelMap::from(entries.collect::<HashMap<_, Box<dyn Val>>>())))
}
