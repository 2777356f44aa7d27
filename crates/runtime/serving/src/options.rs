//! The flags, under kube-scheduler's names and with its defaults.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::Path,
    str::FromStr,
    time::Duration,
};

use anyhow::ensure;
use model::parse_go_duration;

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Options {
    #[command(flatten, next_help_heading = "Endpoints")]
    pub(crate) listening: Listening,

    #[command(flatten, next_help_heading = "Endpoints")]
    pub(crate) tls: Tls,

    #[command(flatten, next_help_heading = "Endpoint authentication")]
    pub(crate) authentication: Authentication,

    #[command(flatten, next_help_heading = "Endpoint authorization")]
    pub(crate) authorization: Authorization,
}

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub(crate) struct Listening {
    /// The HTTPS port for health checks and metrics; 0 serves nothing
    #[arg(long, value_name = "PORT", default_value_t = 10259)]
    pub(crate) secure_port: u16,

    /// Where to listen; 0.0.0.0 and :: both mean every address
    #[arg(long, value_name = "IP", default_value = "0.0.0.0", value_parser = parse_address)]
    pub(crate) bind_address: IpAddr,

    /// Let other processes listen on the same port (SO_REUSEPORT)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) permit_port_sharing: Option<bool>,

    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) permit_address_sharing: Option<bool>,

    /// Speak only HTTP/1.1
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) disable_http2_serving: Option<bool>,

    /// Requests at once on one connection; 0 means 100
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) http2_max_streams_per_connection: u32,
}

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub(crate) struct Tls {
    /// The serving certificate, then any intermediates, as PEM [default: self-signed]
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert_file: Option<String>,

    /// The key of --tls-cert-file, as PEM
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_private_key_file: Option<String>,

    /// Where to keep the self-signed certificate [default: in memory]
    #[arg(long, value_name = "DIR")]
    pub(crate) cert_dir: Option<String>,

    /// VersionTLS12 or VersionTLS13
    #[arg(long, value_name = "VERSION")]
    pub(crate) tls_min_version: Option<String>,

    /// The TLS 1.2 cipher suites to offer, by Go's names
    #[arg(long, value_name = "LIST")]
    pub(crate) tls_cipher_suites: Vec<List>,

    /// The key exchanges to offer, by their numbers in TLS, such as 23 for P-256 and 29 for X25519
    #[arg(long, value_name = "LIST")]
    pub(crate) tls_curve_preferences: Vec<List>,

    #[arg(long, hide = true)]
    pub(crate) tls_sni_cert_key: Vec<String>,
}

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub(crate) struct Authentication {
    /// Credentials that may create TokenReviews [default: the pod's; outside a pod, tokens count as anonymous]
    #[arg(long, value_name = "FILE")]
    pub(crate) authentication_kubeconfig: Option<String>,

    /// Do not take client CAs from the ConfigMap kube-system/extension-apiserver-authentication
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) authentication_skip_lookup: Option<bool>,

    /// Start even if that ConfigMap cannot be read [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) authentication_tolerate_lookup_failure: Option<bool>,

    /// How long to remember a token's review
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_go_duration)]
    pub(crate) authentication_token_webhook_cache_ttl: Duration,

    /// CAs whose client certificates name a user (CN) and groups (O) [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    pub(crate) client_ca_file: Option<String>,

    /// CAs of proxies that may name the user in headers [default: the cluster's, with its headers and names]
    #[arg(long, value_name = "FILE")]
    pub(crate) requestheader_client_ca_file: Option<String>,

    /// The common names of those proxies [default: any]
    #[arg(long, value_name = "LIST")]
    pub(crate) requestheader_allowed_names: Vec<List>,

    /// Headers that hold the user's name
    #[arg(long, value_name = "LIST", default_value = "x-remote-user")]
    pub(crate) requestheader_username_headers: Vec<List>,

    /// Headers that hold the user's UID
    #[arg(long, value_name = "LIST")]
    pub(crate) requestheader_uid_headers: Vec<List>,

    /// Headers that hold the user's groups
    #[arg(long, value_name = "LIST", default_value = "x-remote-group")]
    pub(crate) requestheader_group_headers: Vec<List>,

    /// Prefixes of headers that hold the user's extra fields
    #[arg(long, value_name = "LIST", default_value = "x-remote-extra-")]
    pub(crate) requestheader_extra_headers_prefix: Vec<List>,
}

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub(crate) struct Authorization {
    /// Credentials that may create SubjectAccessReviews [default: the pod's; outside a pod, only system:masters passes]
    #[arg(long, value_name = "FILE")]
    pub(crate) authorization_kubeconfig: Option<String>,

    /// Paths open to everyone; a final * matches any ending
    #[arg(long, value_name = "LIST", default_value = "/healthz,/readyz,/livez")]
    pub(crate) authorization_always_allow_paths: Vec<List>,

    /// How long to remember that a request was allowed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_go_duration)]
    pub(crate) authorization_webhook_cache_authorized_ttl: Duration,

    /// How long to remember that a request was denied
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_go_duration)]
    pub(crate) authorization_webhook_cache_unauthorized_ttl: Duration,
}

fn parse_address(text: &str) -> anyhow::Result<IpAddr> {
    Ok(if text.is_empty() { Ipv4Addr::UNSPECIFIED.into() } else { text.trim().parse()? })
}

/// An empty value is the same as none.
pub(crate) fn path(flag: &Option<String>) -> Option<&Path> {
    flag.as_deref().filter(|path| !path.is_empty()).map(Path::new)
}

/// One use of a flag that takes items between commas, and may be repeated.
#[derive(Clone, Debug)]
pub(crate) struct List(Vec<String>);

impl FromStr for List {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let items: Vec<_> = text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect();
        // An empty list can mean "anyone", so it is not inferred from a slip.
        ensure!(text.is_empty() || !items.is_empty(), "the list holds only blanks");
        Ok(Self(items))
    }
}

pub(crate) fn items(flag: &[List]) -> Vec<String> {
    flag.iter().flat_map(|list| list.0.clone()).collect()
}

#[cfg(test)]
impl Options {
    pub(crate) fn parse(flags: &[&str]) -> Result<Self, clap::Error> {
        use clap::{Args, FromArgMatches};
        let command = Self::augment_args(clap::Command::new("sternpost").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(flags)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_add_up_and_only_an_empty_value_empties_them() {
        let open = |flags| items(&Options::parse(flags).unwrap().authorization.authorization_always_allow_paths);
        assert_eq!(open(&[]), ["/healthz", "/readyz", "/livez"]);
        assert_eq!(open(&["--authorization-always-allow-paths="]), [""; 0]);
        let twice = ["--authorization-always-allow-paths=/a, /b,", "--authorization-always-allow-paths=/c"];
        assert_eq!(open(&twice), ["/a", "/b", "/c"]);
        assert!(Options::parse(&["--requestheader-allowed-names= ,"]).is_err());
    }
}
