//! The address of a server or a proxy. No error quotes it, since it may hold a password.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const NOT_IN_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone)]
pub(crate) struct Url {
    /// As written, without the user, the password, a query or a final slash.
    pub(crate) uri: Uri,
    /// The scheme, the host in lower case, and the port even if it is the scheme's own.
    pub(crate) origin: Uri,
    /// A user and a password.
    pub(crate) login: Option<[String; 2]>,
}

impl Url {
    /// One without a scheme is plain HTTP.
    pub(super) fn parse(text: &str, schemes: &[&str]) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = scheme.to_ascii_lowercase();
        ensure!(schemes.contains(&&*scheme), "it must start with {}://", schemes.join(":// or "));
        let mut parts = rest.split(['?', '#']).next().unwrap_or_default().split('/');
        let authority = parts.next().unwrap_or_default();
        let (login, authority) =
            authority.rsplit_once('@').map_or((None, authority), |(login, rest)| (Some(login), rest));
        let path: String = parts
            .filter(|segment| !segment.is_empty())
            .map(|segment| format!("/{}", utf8_percent_encode(segment, NOT_IN_A_PATH)))
            .collect();
        let uri: Uri = format!("{scheme}://{authority}{path}").parse().context("it is not a URL")?;
        let host = uri.host().filter(|host| !host.is_empty()).context("it has no host")?;
        let port: u16 = match (authority.strip_prefix(host).context("it is not a URL")?, &*scheme) {
            ("" | ":", "https") => 443,
            ("" | ":", "http") => 80,
            ("" | ":", _) => 1080,
            (port, _) => port.strip_prefix(':').and_then(|port| port.parse().ok()).context("its port is not valid")?,
        };
        let origin = format!("{scheme}://{}:{port}", host.to_ascii_lowercase()).parse().context("it is not a URL")?;
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
        });
        Ok(Self { uri, origin, login })
    }

    pub(crate) fn scheme(&self) -> &str {
        self.origin.scheme_str().unwrap_or_default()
    }

    /// An IPv6 address is without its brackets.
    pub(crate) fn host(&self) -> &str {
        self.origin.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.scheme() == "https"
    }

    pub(crate) fn basic_auth(&self) -> Result<Option<HeaderValue>> {
        self.login.as_ref().map(|[user, password]| basic_auth(user, password)).transpose()
    }
}

pub(super) fn basic_auth(user: &str, password: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))?;
    value.set_sensitive(true);
    Ok(value)
}
