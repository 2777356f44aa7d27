//! Using one control plane for many tests: lending it to another process, and emptying it afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use crate::objects::{self, items, text};
use crate::{ApiServer, Authority, ControlPlane, Etcd, Sandbox, paths, until};

pub(crate) const NOT_OURS: &str = "only the process that started a control plane can stop it";
const OBJECTS: &str = "/registry/";
const LEASES: &str = "/registry/leases/";

/// What a control plane holds before anyone uses it.
pub struct Baseline {
    stored: BTreeMap<String, Vec<u8>>,
    groups: BTreeSet<String>,
}

impl ControlPlane {
    /// Text from which another process can [join](ControlPlane::join) this control plane.
    pub fn export(&self) -> String {
        let exported = json!({
            "server": self.url(),
            "etcd": self.etcd.url(),
            "etcdVersion": self.etcd.version(),
            "flags": self.flags,
            "authority": self.authority.export(),
            "frontProxies": self.front_proxies.export(),
        });
        exported.to_string()
    }

    /// A control plane that another process runs. It has a sandbox of its own, and cannot be stopped or restored.
    pub fn join(exported: &str) -> Result<Self> {
        let exported: Value = serde_json::from_str(exported)?;
        let field = |name: &str| text(&exported[name]).to_owned();
        let (sandbox, authority) = (Arc::new(Sandbox::new()?), Authority::import(&exported["authority"])?);
        Ok(Self {
            server: ApiServer::at(field("server"), &sandbox, &authority),
            etcd: Etcd::at(field("etcd"), field("etcdVersion"), &authority),
            flags: serde_json::from_value(exported["flags"].clone())?,
            front_proxies: Authority::import(&exported["frontProxies"])?,
            authority,
            sandbox,
        })
    }

    /// Waits for the objects that the API server makes in the background, and notes the state for [`Self::reset`].
    pub async fn baseline(&self) -> Baseline {
        let api = self.api();
        api.until_exists(&format!("{}/kube-public", paths::NAMESPACES)).await;
        api.until_exists(&format!("{}/kube-node-lease", paths::NAMESPACES)).await;
        api.until_exists(&paths::config_map("kube-system", "extension-apiserver-authentication")).await;
        until("the API server has its Lease", async || !self.etcd.values(LEASES).await.is_empty()).await;
        // A server with the StorageVersion API refuses writes until it has published them all.
        let (dry_run, probe) = (paths::config_maps("default") + "?dryRun=All", objects::config_map("probe"));
        until("writes are accepted", async || api.request(Method::POST, &dry_run, Some(&probe)).await.is_success())
            .await;
        Baseline { stored: self.etcd.values(OBJECTS).await, groups: self.groups().await }
    }

    /// Takes back every write since `baseline`. It goes through etcd, so no finalizer or webhook has a say, and the
    /// API server sees ordinary changes.
    pub async fn reset(&self, baseline: &Baseline) {
        let stored = self.etcd.values(OBJECTS).await;
        self.etcd.delete(&Vec::from_iter(stored.keys().filter(|key| !baseline.stored.contains_key(*key)))).await;
        for (key, value) in &baseline.stored {
            // The API server keeps renewing its Lease.
            if stored.get(key) != Some(value) && !key.starts_with(LEASES) {
                self.etcd.put(key, value).await;
            }
        }
        until("discovery has only the built-in groups", async || self.groups().await == baseline.groups).await;
    }

    async fn groups(&self) -> BTreeSet<String> {
        items(&self.api().get("/apis").await["groups"]).iter().map(|group| text(&group["name"]).to_owned()).collect()
    }
}
