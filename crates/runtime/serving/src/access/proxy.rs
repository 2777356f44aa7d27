//! An authenticating proxy, which names the user in headers.

use http::HeaderMap;
use percent_encoding::percent_decode_str;

use super::User;

#[derive(Debug, Default)]
pub(super) struct ProxyRules {
    /// Empty allows any.
    pub(super) allowed_names: Vec<String>,
    pub(super) username_headers: Vec<String>,
    pub(super) uid_headers: Vec<String>,
    pub(super) group_headers: Vec<String>,
    pub(super) extra_prefixes: Vec<String>,
}

impl ProxyRules {
    pub(super) fn allows(&self, common_name: &str) -> bool {
        self.allowed_names.is_empty() || self.allowed_names.iter().any(|name| name == common_name)
    }

    /// Only for a request whose certificate is a proxy's.
    pub(super) fn user(&self, headers: &HeaderMap) -> Option<User> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let first =
            |names: &[String]| names.iter().filter_map(|name| headers.get(name)).find(|v| !v.is_empty()).map(text);
        let groups = self.group_headers.iter().flat_map(|name| headers.get_all(name));
        let mut user = User {
            username: first(&self.username_headers)?,
            uid: first(&self.uid_headers).unwrap_or_default(),
            groups: groups.filter(|group| !group.is_empty()).map(text).collect(),
            extra: Default::default(),
        };
        for prefix in self.extra_prefixes.iter().map(|prefix| prefix.to_ascii_lowercase()) {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix) {
                    user.extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(text(value));
                }
            }
        }
        Some(user)
    }
}
