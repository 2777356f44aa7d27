//! The one step from entries as written to what a connection uses. The rules are those of client-go's
//! `tools/clientcmd/client_config.go` and `transport/round_trippers.go`.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tls::{Identity, Trust};

use super::{
    entries::{Cluster, Entries, Pem, Plugin, User},
    environment::Environment,
    files::Files,
    proxy,
    url::{Url, basic_auth},
};

const NOT_IN_A_HEADER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// A header map panics at 32,768 entries.
const MAX_HEADERS: usize = 10_000;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) server: Url,
    pub(crate) proxy: Option<Url>,
    pub(crate) server_name: Option<ServerName<'static>>,
    pub(crate) trust: Trust,
    /// The PEM bundle that `trust` was made of.
    pub(crate) authority: Option<Arc<[u8]>>,
    pub(crate) login: Login,
}

/// Who we are to the server.
#[derive(Clone, Default)]
pub(crate) struct Login {
    /// `Authorization` and impersonation.
    pub(crate) headers: HeaderMap,
    /// A client certificate, and the file that holds it.
    pub(crate) certificate: Option<(Identity, String)>,
    pub(crate) plugin: Option<Plugin>,
}

impl Settings {
    pub(super) fn resolve(entries: &Entries, environment: &Environment, files: &mut Files) -> Result<Self> {
        let Entries { cluster, user, .. } = entries;
        ensure!(!cluster.server.is_empty(), "the cluster has no server");
        let server = Url::parse(&cluster.server, &["https", "http"]).context("the server's address")?;
        let proxy = proxy::choose(&server, entries, environment)?;
        let mut login = Login { headers: impersonation(user)?, ..Login::default() };
        if !server.is_tls() {
            // Anyone on the way could read a credential, so none is even loaded.
            let trust =
                if proxy.as_ref().is_some_and(Url::is_tls) { Trust::new(None, false)? } else { Trust::nobody() };
            return Ok(Self { server, proxy, server_name: None, trust, authority: None, login });
        }

        let authority = read(&cluster.certificate_authority, "certificate-authority", files)?;
        let trust = Trust::new(authority.as_deref(), cluster.insecure_skip_tls_verify)?;
        let name = &cluster.tls_server_name;
        let server_name = (!name.is_empty()).then(|| ServerName::try_from(name.clone()));
        let server_name = server_name.transpose().with_context(|| format!("tls-server-name {name:?}"))?;

        let authorization = authorization(&server, user, files)?;
        login.certificate = certificate(user, files)?;
        if authorization.is_none() && login.certificate.is_none() {
            login.plugin = user.exec.clone();
        }
        if let Some(told) = login.plugin.as_mut().and_then(|plugin| plugin.cluster.as_mut()) {
            *told = cluster_for_plugin(cluster, authority.as_deref());
        }
        login.headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        Ok(Self { server, proxy, server_name, trust, authority: authority.map(Into::into), login })
    }

    /// The proxy, if it is sent each request in place of a tunnel.
    pub(crate) fn forwarding_proxy(&self) -> Option<&Url> {
        self.proxy.as_ref().filter(|proxy| !self.server.is_tls() && proxy.scheme().starts_with("http"))
    }
}

fn read(pem: &Option<Pem>, field: &str, files: &mut Files) -> Result<Option<Vec<u8>>> {
    match pem {
        None => Ok(None),
        Some(Pem::Embedded { data, .. }) => Ok(Some(data.clone())),
        Some(Pem::File(path)) => files.read(path).map(Some).with_context(|| format!("{field} {}", path.display())),
    }
}

fn certificate(user: &User, files: &mut Files) -> Result<Option<(Identity, String)>> {
    let chain = read(&user.client_certificate, "client-certificate", files)?;
    let Some((source, chain)) = user.client_certificate.as_ref().zip(chain) else { return Ok(None) };
    let key = read(&user.client_key, "client-key", files)?.context("the client certificate has no client-key")?;
    let file = source.file().display().to_string();
    let identity = Identity::parse(&chain, &key).with_context(|| format!("the client certificate in {file}"))?;
    Ok(Some((identity, file)))
}

fn authorization(server: &Url, user: &User, files: &mut Files) -> Result<Option<HeaderValue>> {
    let has_token = !user.token.is_empty() || user.token_file.is_some();
    ensure!(!has_token || user.username.is_empty(), "the user has both a token and a username; only one is allowed");
    ensure!(user.exec.is_none() || user.auth_provider.is_none(), "the user has both exec and an auth-provider");
    if server.login.is_some() {
        return server.basic_auth();
    }
    let from_file = user.token_file.as_ref().map(|path| files.read_token(path));
    Ok(Some(match (from_file, &user.auth_provider) {
        (Some(token), _) if token.is_ok() || user.token.is_empty() => token?,
        _ if has_token => bearer(&user.token).context("the token")?,
        _ if !user.username.is_empty() => basic_auth(&user.username, &user.password)?,
        (_, Some(provider)) if provider.name == "oidc" => {
            bearer(&provider.id_token).context("the auth-provider's id-token, which running kubectl renews")?
        }
        (_, Some(provider)) => bail!("the auth-provider {:?} is not supported; use an exec plugin", provider.name),
        (_, None) => return Ok(None),
    }))
}

pub(crate) fn bearer(token: &str) -> Result<HeaderValue> {
    let token = token.trim_start_matches('\u{feff}').trim();
    // The server would take us for anonymous, and its 403 would not make us renew the token.
    ensure!(!token.is_empty(), "it is empty");
    let mut value =
        HeaderValue::from_bytes(format!("Bearer {token}").as_bytes()).ok().context("it has a control character")?;
    value.set_sensitive(true);
    Ok(value)
}

fn impersonation(user: &User) -> Result<HeaderMap> {
    let mut wanted = Vec::new();
    wanted.extend(Some(&user.as_uid).filter(|uid| !uid.is_empty()).map(|uid| ("uid".to_owned(), uid)));
    wanted.extend(user.as_groups.iter().map(|group| ("group".to_owned(), group)));
    for (key, values) in &user.as_user_extra {
        let name = format!("extra-{}", utf8_percent_encode(key, NOT_IN_A_HEADER_NAME));
        wanted.extend(values.iter().map(|value| (name.clone(), value)));
    }
    if user.as_user.is_empty() {
        ensure!(wanted.is_empty(), "impersonating a UID, groups or extras needs a user to impersonate (--as)");
        return Ok(HeaderMap::new());
    }
    ensure!(wanted.len() < MAX_HEADERS, "there are too many groups or extras to impersonate");
    wanted.push(("user".to_owned(), &user.as_user));
    let header = |(name, value): (String, &String)| {
        let invalid = || format!("the {name} to impersonate cannot be sent in a header");
        let name = HeaderName::try_from(format!("impersonate-{name}")).with_context(invalid)?;
        Ok((name, HeaderValue::from_bytes(value.trim_matches([' ', '\t']).as_bytes()).with_context(invalid)?))
    };
    wanted.into_iter().map(header).collect()
}

fn cluster_for_plugin(cluster: &Cluster, authority: Option<&[u8]>) -> Value {
    let fields = [
        ("server", json!(cluster.server)),
        ("tls-server-name", json!(cluster.tls_server_name)),
        ("insecure-skip-tls-verify", json!(cluster.insecure_skip_tls_verify)),
        ("certificate-authority-data", json!(BASE64_STANDARD.encode(authority.unwrap_or_default()))),
        ("proxy-url", json!(cluster.proxy_url)),
        ("disable-compression", json!(cluster.disable_compression)),
        ("config", cluster.exec_config.clone()),
    ];
    fields.into_iter().filter(|(_, value)| value != "" && value != false).collect()
}
