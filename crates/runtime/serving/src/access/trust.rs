//! Which CAs vouch for users and for proxies: those in files, or else those that the cluster publishes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use super::{Reviewer, proxy::ProxyRules};
use crate::{
    options::{Authentication, items, path},
    tls::{Authorities, Reloading},
};

const NAMESPACE: &str = "kube-system";
const CONFIG_MAP: &str = "extension-apiserver-authentication";
const FRESH_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct Trusted {
    pub(super) users: Option<Arc<Authorities>>,
    pub(super) proxies: Option<(Arc<Authorities>, Arc<ProxyRules>)>,
}

pub(super) struct Trust {
    users: Option<Arc<Reloading<Authorities>>>,
    proxies: Option<(Arc<Reloading<Authorities>>, Arc<ProxyRules>)>,
    lookup: Option<Arc<Lookup>>,
    _expiry: metrics::ScrapeHook,
}

impl Trust {
    pub(super) async fn new(options: &Authentication, reviewer: Option<&Reviewer>) -> Result<Self> {
        let load = |file| {
            let load = |file| Reloading::new(&[file], |name, contents| Authorities::parse(name, &contents[0]));
            path(file).map(|file| load(file).map(Arc::new)).transpose()
        };
        let users = load(&options.client_ca_file).context("--client-ca-file")?;
        let proxies = load(&options.requestheader_client_ca_file).context("--requestheader-client-ca-file")?;
        let rules = ProxyRules {
            allowed_names: items(&options.requestheader_allowed_names),
            username_headers: items(&options.requestheader_username_headers),
            uid_headers: items(&options.requestheader_uid_headers),
            group_headers: items(&options.requestheader_group_headers),
            extra_prefixes: items(&options.requestheader_extra_headers_prefix),
        };
        if proxies.is_none() {
            warn_of_idle_rules(&rules);
        }

        let looks_up = options.authentication_skip_lookup != Some(true) && (users.is_none() || proxies.is_none());
        let lookup = match reviewer.filter(|_| looks_up) {
            Some(reviewer) => {
                let tolerant = options.authentication_tolerate_lookup_failure != Some(false);
                Some(Lookup::start(reviewer.clone(), tolerant).await?)
            }
            None => None,
        };
        let files: Vec<_> = users.iter().chain(&proxies).cloned().collect();
        let _expiry = metrics::ScrapeHook::new(move || files.iter().for_each(|file| _ = file.current()));
        Ok(Self { users, proxies: proxies.map(|proxies| (proxies, rules.into())), lookup, _expiry })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.users.is_none() && self.proxies.is_none() && self.lookup.is_none()
    }

    pub(super) async fn current(&self) -> Trusted {
        let published = match &self.lookup {
            Some(lookup) => lookup.current().await,
            None => Trusted::default(),
        };
        Trusted {
            users: self.users.as_ref().map(|file| file.current()).or(published.users),
            proxies: self.proxies.as_ref().map(|(file, rules)| (file.current(), rules.clone())).or(published.proxies),
        }
    }
}

fn warn_of_idle_rules(rules: &ProxyRules) {
    for (flag, value, default) in [
        ("allowed-names", &rules.allowed_names, ""),
        ("username-headers", &rules.username_headers, "x-remote-user"),
        ("uid-headers", &rules.uid_headers, ""),
        ("group-headers", &rules.group_headers, "x-remote-group"),
        ("extra-headers-prefix", &rules.extra_prefixes, "x-remote-extra-"),
    ] {
        if !value.join(",").eq_ignore_ascii_case(default) {
            tracing::warn!("--requestheader-{flag} has no effect without --requestheader-client-ca-file");
        }
    }
}

/// The cluster's ConfigMap. Few callers show a certificate, so it is read when one does, and needs no watch.
struct Lookup {
    reviewer: Reviewer,
    /// The last good reading, and when the last attempt ended.
    state: Mutex<(Trusted, Option<Instant>)>,
}

impl Lookup {
    async fn start(reviewer: Reviewer, tolerant: bool) -> Result<Arc<Self>> {
        let lookup = Arc::new(Self { reviewer, state: Mutex::default() });
        if tolerant {
            // Read early all the same: to report a missing permission, and to have a copy if the server goes down.
            let lookup = lookup.clone();
            tokio::spawn(async move { lookup.current().await });
        } else {
            let trusted = lookup.read().await.context("--authentication-tolerate-lookup-failure is false")?;
            *lookup.state.lock().await = (trusted, Some(Instant::now()));
        }
        Ok(lookup)
    }

    async fn current(&self) -> Trusted {
        let (trusted, tried) = &mut *self.state.lock().await;
        if tried.is_none_or(|tried| tried.elapsed() >= FRESH_FOR) {
            match self.read().await {
                Ok(fresh) => *trusted = fresh,
                Err(error) => tracing::warn!("client certificates may go unrecognized: {error:#}"),
            }
            *tried = Some(Instant::now());
        }
        trusted.clone()
    }

    async fn read(&self) -> Result<Trusted> {
        let path = client::Path::new("", "v1", "configmaps").namespace(NAMESPACE).name(CONFIG_MAP);
        let found = self.reviewer.find::<ConfigMap>(&path).await;
        found.and_then(|found| found.unwrap_or_default().trusted()).with_context(|| {
            format!("cannot use the ConfigMap {NAMESPACE}/{CONFIG_MAP} (the Role {CONFIG_MAP}-reader may read it)")
        })
    }
}

#[derive(Default, Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: HashMap<String, String>,
}

impl ConfigMap {
    fn trusted(&self) -> Result<Trusted> {
        let value = |key| self.data.get(key).filter(|value| !value.is_empty());
        let bundle = |key: &'static str| {
            let parse = |pem: &String| Authorities::parse(&format!("{CONFIG_MAP}/{key}"), pem.as_bytes());
            value(key).map(|pem| parse(pem).map(Arc::new)).transpose().context(key)
        };
        let list = |key: &'static str| {
            let list = value(key).map_or(Ok(None), |json| serde_json::from_str::<Option<Vec<String>>>(json));
            list.map(Option::unwrap_or_default).context(key)
        };
        let rules = ProxyRules {
            allowed_names: list("requestheader-allowed-names")?,
            username_headers: list("requestheader-username-headers")?,
            uid_headers: list("requestheader-uid-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_prefixes: list("requestheader-extra-headers-prefix")?,
        };
        Ok(Trusted {
            users: bundle("client-ca-file")?,
            proxies: bundle("requestheader-client-ca-file")?.map(|proxies| (proxies, rules.into())),
        })
    }
}
