//! API paths, built so that no name can address anything but the object it names.

use std::fmt;

use model::{Kind, Resource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn push_escaped(url: &mut String, text: &str) {
    url.extend(utf8_percent_encode(text, ESCAPED));
}

/// A collection, an object or a subresource.
///
/// Names may be any text. One that cannot be a path segment (empty, `.`, `..`, or holding `/` or `%`) fails the
/// request with [`ErrorKind::InvalidName`](crate::ErrorKind::InvalidName), and nothing is sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    url: String,
    /// Where `/namespaces/NAME` belongs.
    scope_at: usize,
    /// The length of the escaped name and of everything after it.
    name_from_end: Option<(usize, usize)>,
    invalid: Option<Box<str>>,
}

impl Path {
    /// A collection across all namespaces. The core group is `""`.
    pub fn new(group: &str, version: &str, plural: &str) -> Self {
        let mut path = Self::group_version(group, version);
        path.push(plural);
        path
    }

    /// The collection of a fixed kind.
    pub fn of<K: Kind>() -> Self {
        Self::from(K::RESOURCE)
    }

    /// Narrows to a namespace. An empty one changes nothing, so a cluster-scoped object's `meta.namespace` will do.
    #[must_use]
    pub fn namespace(mut self, namespace: &str) -> Self {
        if !namespace.is_empty() {
            let end = self.url.len();
            self.url.push_str("/namespaces");
            self.push(namespace);
            let added = self.url.len() - end;
            // Moves the scope in front of the resource, without a second buffer.
            self.url.extend_from_within(self.scope_at..end);
            self.url.replace_range(self.scope_at..end, "");
            self.scope_at += added;
        }
        self
    }

    /// Narrows to one object.
    #[must_use]
    pub fn name(mut self, name: &str) -> Self {
        let length = self.push(name);
        self.name_from_end = Some((length, 0));
        self
    }

    /// Narrows to a subresource of the named object, such as `status` or `binding`.
    #[must_use]
    pub fn subresource(mut self, subresource: &str) -> Self {
        let length = self.push(subresource);
        if let Some((_, after)) = &mut self.name_from_end {
            *after += length + 1;
        }
        self
    }

    /// Narrows to the object that `meta` describes.
    #[must_use]
    pub fn object(self, meta: &model::Meta) -> Self {
        self.namespace(&meta.namespace).name(&meta.name)
    }

    /// A fixed path outside any resource, such as `/version`.
    pub fn fixed(path: &'static str) -> Self {
        let mut url = String::with_capacity(128);
        url.push_str(path);
        Self { scope_at: url.len(), url, name_from_end: None, invalid: None }
    }

    /// The discovery document of one version of a group.
    pub fn group_version(group: &str, version: &str) -> Self {
        let mut path = Self::fixed(if group.is_empty() { "/api" } else { "/apis" });
        if !group.is_empty() {
            path.push(group);
        }
        path.push(version);
        path.scope_at = path.url.len();
        path
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.url
    }

    /// The resource and namespace, and any subresource.
    pub(crate) fn without_name(&self) -> [&str; 2] {
        let (length, after) = self.name_from_end.unwrap_or_default();
        let (before, subresource) = self.url.split_at(self.url.len() - after);
        [&before[..before.len() - length], subresource]
    }

    pub(crate) fn invalid_segment(&self) -> Option<&str> {
        self.invalid.as_deref()
    }

    pub(crate) fn is_named(&self) -> bool {
        self.name_from_end.is_some()
    }

    /// Whether this path addresses an object called `name`.
    pub(crate) fn names(&self, name: &str) -> bool {
        self.name_from_end.is_some_and(|(length, after)| {
            let end = self.url.len() - after;
            percent_encoding::percent_decode_str(&self.url[end - length..end]).eq(name.bytes())
        })
    }

    /// Appends a segment and returns its escaped length.
    fn push(&mut self, segment: &str) -> usize {
        // The server routes on the decoded path, so escaping alone would not make these safe.
        if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
            self.invalid = Some(segment.into());
        }
        self.url.push('/');
        let start = self.url.len();
        push_escaped(&mut self.url, segment);
        self.url.len() - start
    }
}

impl From<Resource> for Path {
    fn from(resource: Resource) -> Self {
        Self::new(resource.group, resource.version, resource.plural)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_land_in_place_in_any_order() {
        let pods = || Path::new("", "v1", "pods");
        for path in [pods().namespace("a").name("b c"), pods().name("b c").namespace("a")] {
            let path = path.subresource("binding");
            assert_eq!(path.as_str(), "/api/v1/namespaces/a/pods/b%20c/binding");
            assert_eq!(path.without_name(), ["/api/v1/namespaces/a/pods/", "/binding"]);
            assert!(path.names("b c") && !path.names("a") && !path.names("binding"));
        }
        assert_eq!(Path::new("batch", "v1", "jobs").namespace("").as_str(), "/apis/batch/v1/jobs");
        assert_eq!(pods().name("x?watch=1#é").as_str(), "/api/v1/pods/x%3Fwatch%3D1%23%C3%A9");
    }

    #[test]
    fn names_that_would_address_something_else_are_invalid() {
        for name in ["", ".", "..", "a/b", "a%2Fb", "../secrets"] {
            assert_eq!(Path::new("", "v1", "pods").name(name).invalid_segment(), Some(name));
        }
        assert_eq!(Path::new("", "v1", "pods").namespace("..").name("p").invalid_segment(), Some(".."));
        assert_eq!(Path::new("", "v1", "pods").name("system:..x").invalid_segment(), None);
    }
}
