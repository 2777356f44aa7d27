//! Which proxy leads to the server. The variables mean what they do to Go's `httpproxy` package.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::{entries::Entries, environment::Environment, url::Url};

const SCHEMES: [&str; 4] = ["http", "https", "socks5", "socks5h"];

pub(super) fn choose(server: &Url, entries: &Entries, environment: &Environment) -> Result<Option<Url>> {
    let (source, proxy) = match &entries.cluster.proxy_url {
        own if !own.is_empty() => ("proxy-url", own),
        _ if entries.in_cluster || is_exempt(server, &environment.no_proxy) => return Ok(None),
        _ if server.is_tls() => ("$HTTPS_PROXY", &environment.https_proxy),
        _ => ("$HTTP_PROXY", &environment.http_proxy),
    };
    (!proxy.is_empty()).then(|| Url::parse(proxy, &SCHEMES).context(source)).transpose()
}

fn is_exempt(server: &Url, no_proxy: &str) -> bool {
    let (host, port) = (server.host(), server.origin.port_u16());
    let address = host.parse().ok().map(|address: IpAddr| address.to_canonical());
    let covers = |rule: &str| {
        if let Ok(network) = rule.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let (name, only_port) = match rule.rsplit_once(':') {
            Some((name, port)) if !name.contains(':') || name.ends_with(']') => (name.trim_matches(['[', ']']), port),
            _ => (rule, ""),
        };
        let names_host = match (name.parse::<IpAddr>(), address) {
            (Ok(listed), _) => Some(listed.to_canonical()) == address,
            (_, Some(_)) => false,
            _ if name.starts_with('.') || name.starts_with("*.") => host.ends_with(name.trim_start_matches('*')),
            _ => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        };
        rule == "*" || names_host && (only_port.is_empty() || only_port.parse().ok() == port)
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_ascii_lowercase().split(',').map(str::trim).any(covers)
}
