//! Turns the command's arguments into resources.

use anyhow::{Context, anyhow, bail, ensure};
use client::{Client, Discovery, Path};
use serde_json::Value;

use super::display::complain;
use super::encryption_config::EncryptionConfig;
use crate::engine::crd::{self, Summary};
use crate::engine::{VERBS, find};
use crate::names::{self, Entry, Target, Wildcard};

/// Every resource that the arguments name, once. Without any, those that `config` names.
pub(super) async fn resolve(
    client: &Client,
    typed: &[String],
    stale_crds: bool,
    config: Option<&EncryptionConfig>,
) -> anyhow::Result<Vec<Target>> {
    let discovery = client.discover().await.context("cannot learn what the server serves")?;
    let entries: Vec<_> = discovery.resources.iter().map(Entry::from).collect();
    let from_file: Vec<_> = config.filter(|_| typed.is_empty()).iter().flat_map(|config| config.resources()).collect();
    let may_name_crd = |name: &String| Wildcard::parse(name).is_some() || name.matches('.').count() > 1;
    let needs_crds = stale_crds
        || from_file.iter().copied().any(may_name_crd)
        || typed.iter().any(|name| Wildcard::parse(name).is_some());
    let crds = if needs_crds { crd::all(client).await.context("cannot list CRDs")? } else { Vec::new() };
    let served = Served { client, discovery: &discovery, crds: &crds };

    let mut targets = Vec::new();
    for name in typed {
        if let Some(wildcard) = Wildcard::parse(name) {
            let found = served.matching(&wildcard).await?;
            ensure!(!found.is_empty(), "the server stores no resource that fits {name:?}");
            targets.extend(found);
        } else {
            targets.push(names::resolve(name, &entries).map_err(|unresolved| served.with_silent_groups(unresolved))?);
        }
    }
    for name in from_file {
        // The file takes exact names only, and may have some that this cluster does not use.
        let wildcard = Wildcard::parse(name);
        let group = Wildcard::Group(name.split_once('.').unwrap_or_default().1.to_owned());
        let mut found = served.matching(wildcard.as_ref().unwrap_or(&group)).await?;
        found.retain(|target| wildcard.is_some() || target.to_string() == name.trim_end_matches('.'));
        if found.is_empty() {
            complain(format_args!("{name}: the server has no such resource, so it is left out"));
        }
        targets.extend(found);
    }
    ensure!(stale_crds || !targets.is_empty(), "the server has none of the resources that the file names");
    targets.extend(crds.iter().filter(|crd| stale_crds && crd.is_stale).map(|crd| crd.target.clone()));
    Ok(names::distinct(targets))
}

struct Served<'a> {
    client: &'a Client,
    discovery: &'a Discovery,
    /// Discovery omits a CRD that serves no version, and all of them while a server starts.
    crds: &'a [Summary],
}

impl Served<'_> {
    /// The stored resources that fit.
    async fn matching(&self, wildcard: &Wildcard) -> anyhow::Result<Vec<Target>> {
        for (group, version) in self.discovery.failed.iter().filter(|(group, _)| wildcard.covers(group)) {
            if !self.is_aggregated(group, version).await {
                bail!("{group}/{version} did not answer, so its resources are not known");
            }
        }
        let mut targets = Vec::new();
        for resource in self.discovery.preferred().filter(|it| wildcard.covers(&it.group) && it.supports(&VERBS)) {
            // These are the core group's Events under another name.
            if resource.to_string() != "events.events.k8s.io" || *wildcard != Wildcard::Everything {
                targets.push(Entry::from(resource).target());
            }
        }
        targets.extend(self.crds.iter().map(|crd| crd.target.clone()).filter(|crd| wildcard.covers(&crd.group)));
        Ok(targets)
    }

    /// Another server stores such a group, under an encryption configuration of its own.
    async fn is_aggregated(&self, group: &str, version: &str) -> bool {
        let services = Path::new("apiregistration.k8s.io", "v1", "apiservices");
        let found = find::<Value>(self.client, &services, &format!("{version}.{group}")).await;
        found.is_ok_and(|service| service.is_some_and(|service| service["spec"]["service"].is_object()))
    }

    fn with_silent_groups(&self, unresolved: names::Unresolved) -> anyhow::Error {
        let silent: Vec<_> =
            self.discovery.failed.iter().map(|(group, version)| format!("{group}/{version}")).collect();
        if silent.is_empty() {
            anyhow!(unresolved)
        } else {
            anyhow!("{unresolved} ({} did not answer)", silent.join(", "))
        }
    }
}
