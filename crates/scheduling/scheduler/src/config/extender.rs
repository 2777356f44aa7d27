//! The `extenders` section.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use http::Uri;
use model::Text;

use super::field::{Field, go_duration, is_default, section};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

section! {
    /// An empty verb is one that the extender does not have.
    pub(crate) struct ExtenderConfig {
        pub(crate) url_prefix: String,
        pub(crate) filter_verb: String,
        pub(crate) prioritize_verb: String,
        pub(crate) preempt_verb: String,
        pub(crate) bind_verb: String,
        pub(crate) weight: i64,
        #[serde(rename = "enableHTTPS")]
        enable_https: bool,
        #[serde(skip_serializing_if = "is_default")]
        tls_config: TlsConfig,
        #[serde(with = "go_duration")]
        pub(crate) http_timeout: Duration,
        pub(crate) node_cache_capable: bool,
        #[serde(skip_serializing_if = "is_default")]
        managed_resources: Vec<ManagedResource>,
        pub(crate) ignorable: bool,
        /// What `enable_https` and `tls_config` come to, once checked.
        #[serde(skip)]
        pub(crate) tls: Tls,
    }

    struct TlsConfig {
        insecure: bool,
        server_name: String,
        cert_file: String,
        key_file: String,
        ca_file: String,
        cert_data: String,
        key_data: String,
        ca_data: String,
    }

    struct ManagedResource {
        name: String,
        ignored_by_scheduler: bool,
    }
}

/// Certificates and keys are PEM.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tls {
    pub(crate) skip_verification: bool,
    pub(crate) server_name: Option<String>,
    /// Without these, the system's are trusted.
    pub(crate) authorities: Option<Vec<u8>>,
    /// Our certificate and its key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Gives what the engine must know of each extender, and the resources that the engine must leave to them.
pub(super) fn check_all(
    configs: &mut [ExtenderConfig],
    field: &Field,
) -> Result<(Vec<placement::Extender>, Vec<Text>)> {
    let (mut managed, mut ignored, mut has_binder) = (HashSet::new(), Vec::new(), false);
    for (field, config) in field.items(&mut *configs) {
        config.check(&field)?;
        if !config.bind_verb.is_empty() && std::mem::replace(&mut has_binder, true) {
            return Err(field.child("bindVerb").error("only one extender may bind"));
        }
        for (field, resource) in field.child("managedResources").items(&config.managed_resources) {
            let (field, name) = (field.child("name"), &resource.name);
            field.qualified_name(name)?;
            let extended = name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.");
            field.expect(extended, "an extended resource such as \"example.com/gpu\"", format_args!("{name:?}"))?;
            field.first_use(&mut managed, name)?;
            ignored.extend(resource.ignored_by_scheduler.then(|| Text::from(name)));
        }
    }
    Ok((configs.iter().map(ExtenderConfig::summary).collect(), ignored))
}

impl ExtenderConfig {
    /// Hides the private key, and the parts of the address where a password or token may be.
    pub(super) fn redact(&mut self) {
        const HIDDEN: &str = "REDACTED";
        if !self.tls_config.key_data.is_empty() {
            self.tls_config.key_data = HIDDEN.into();
        }
        if let Some((address, _)) = self.url_prefix.split_once('?') {
            self.url_prefix = format!("{address}?{HIDDEN}");
        }
        if let Some(((scheme, _), (_, host))) = self.url_prefix.split_once("://").zip(self.url_prefix.rsplit_once('@'))
        {
            self.url_prefix = format!("{scheme}://{HIDDEN}@{host}");
        }
    }

    pub(crate) fn summary(&self) -> placement::Extender {
        placement::Extender {
            managed_resources: self.managed_resources.iter().map(|resource| Text::from(&resource.name)).collect(),
            filters_or_scores: !self.filter_verb.is_empty() || !self.prioritize_verb.is_empty(),
            preempts: !self.preempt_verb.is_empty(),
        }
    }

    pub(crate) fn url(&self, verb: &str) -> Result<Uri, http::uri::InvalidUri> {
        format!("{}/{verb}", self.url_prefix.trim_end_matches('/')).parse()
    }

    /// An entry without verbs only names resources for the scheduler to ignore, and needs no address.
    pub(crate) fn is_called(&self) -> bool {
        [&self.filter_verb, &self.prioritize_verb, &self.preempt_verb, &self.bind_verb]
            .iter()
            .any(|verb| !verb.is_empty())
    }

    fn check(&mut self, field: &Field) -> Result<()> {
        if self.url_prefix.is_empty() && !self.is_called() {
            return Ok(());
        }
        let url = self.url("").ok().filter(|url| url.host().is_some_and(|host| !host.is_empty()));
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let prefix = field.child("urlPrefix");
        let Some(url) = url else {
            return Err(prefix.unexpected("an http:// or https:// URL", format_args!("{:?}", self.url_prefix)));
        };
        if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err(prefix.error("must not hold a user or password, because the URL appears in pods' conditions"));
        }
        for (name, verb) in [
            ("filterVerb", &self.filter_verb),
            ("prioritizeVerb", &self.prioritize_verb),
            ("preemptVerb", &self.preempt_verb),
            ("bindVerb", &self.bind_verb),
        ] {
            field.child(name).expect(self.url(verb).is_ok(), "the end of a URL", format_args!("{verb:?}"))?;
        }
        if !self.prioritize_verb.is_empty() {
            field.child("weight").at_least(self.weight, 1)?;
        }
        if self.http_timeout.is_zero() {
            self.http_timeout = DEFAULT_TIMEOUT;
        }

        self.tls = self.tls_config.load(&field.child("tlsConfig"))?;
        if url.scheme_str() == Some("https") && self.tls.skip_verification {
            field.warn("does not verify the extender's certificate; replace tlsConfig.insecure with caFile or caData");
        } else if url.scheme_str() == Some("http") && self.enable_https {
            field.child("enableHTTPS").warn("has no effect: urlPrefix starts with http://");
        }
        Ok(())
    }
}

impl TlsConfig {
    fn load(&self, field: &Field) -> Result<Tls> {
        let authorities = pem(field, "ca", &self.ca_data, &self.ca_file)?;
        if self.insecure && authorities.is_some() {
            return Err(field.child("insecure").error("must not be set together with caFile or caData"));
        }
        let certificate = pem(field, "cert", &self.cert_data, &self.cert_file)?;
        let key = pem(field, "key", &self.key_data, &self.key_file)?;
        field.expect(certificate.is_some() == key.is_some(), "both a certificate and its key", "only one")?;
        Ok(Tls {
            skip_verification: self.insecure,
            server_name: (!self.server_name.is_empty()).then(|| self.server_name.clone()),
            authorities,
            identity: certificate.zip(key),
        })
    }
}

/// The contents of `<stem>Data`, or else of the file at `<stem>File`.
fn pem(field: &Field, stem: &str, data: &str, file: &str) -> Result<Option<Vec<u8>>> {
    if !data.is_empty() {
        let decoded = tls::decode_base64(data);
        decoded.map(Some).ok_or_else(|| field.child(format_args!("{stem}Data")).error("expected PEM encoded as base64"))
    } else if !file.is_empty() {
        let unreadable = |error| field.child(format_args!("{stem}File")).error(format_args!("{file:?}: {error}"));
        std::fs::read(file).map(Some).map_err(unreadable)
    } else {
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_insecure_skips_verification() {
        for (tls, skips) in [("{}", false), (r#"{"insecure": true}"#, true)] {
            let text = format!(r#"{{"urlPrefix": "https://a", "enableHTTPS": true, "tlsConfig": {tls}}}"#);
            let mut config: ExtenderConfig = serde_json::from_str(&text).unwrap();
            config.check(&Field::root()).unwrap();
            assert_eq!(config.tls.skip_verification, skips);
        }
    }
}
