//! The operator's EncryptionConfiguration. Of its keys only the names are read, and no error quotes the file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;

use crate::names::{Target, Wildcard};
use crate::servers::{keys, leases};

pub(super) struct EncryptionConfig {
    /// As an API server reports it.
    pub(super) hash: String,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Document {
    kind: String,
    resources: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    resources: Vec<String>,
    providers: Vec<BTreeMap<String, Option<Provider>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    api_version: Option<String>,
    name: Option<String>,
    #[serde(default)]
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    name: String,
}

impl EncryptionConfig {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let read = std::fs::read(path).map_err(Into::into).and_then(|bytes| Self::parse(&bytes));
        read.with_context(|| format!("--expect-config {}", path.display()))
    }

    pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let Document { kind, resources: rules } = serde_saphyr::from_slice(bytes).map_err(|error| {
            let line = error.location().map(|location| format!("; see line {}", location.line()));
            anyhow!("not an EncryptionConfiguration{}", line.unwrap_or_default())
        })?;
        ensure!(kind == "EncryptionConfiguration", "its kind is not EncryptionConfiguration");
        ensure!(rules.iter().any(|rule| !rule.resources.is_empty()), "it names no resource");
        Ok(Self { hash: leases::sha256(bytes), rules })
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| &rule.resources)
    }

    /// The provider that a server with this file writes `target` with, and its kind.
    fn provider_for(&self, target: &Target) -> Option<(&String, &Provider)> {
        let fits = |name: &String| {
            name.trim_end_matches('.') == target.to_string()
                || Wildcard::parse(name).is_some_and(|wildcard| wildcard.covers(&target.group))
        };
        let rule = self.rules.iter().find(|rule| rule.resources.iter().any(fits))?;
        rule.providers.first()?.iter().find_map(|(kind, it)| Some((kind, it.as_ref()?)))
    }

    /// The name of that provider, if it is KMS v2.
    pub(super) fn kms_v2_for(&self, target: &Target) -> Option<String> {
        let (kind, provider) = self.provider_for(target)?;
        provider.name.clone().filter(|_| kind == "kms" && provider.api_version.as_deref() == Some("v2"))
    }

    /// The key that a server with this file writes `target` with.
    pub(super) fn key_for(&self, target: &Target) -> Option<String> {
        let (kind, provider) = self.provider_for(target)?;
        let name = provider.keys.first().map(|key| &key.name).or(provider.name.as_ref());
        Some(keys::describe(kind, name.map_or("", String::as_str)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
kind: EncryptionConfiguration
resources:
  - resources: [events]
    providers: [identity: {}]
  - resources: ['*.']
    providers: [aesgcm: {keys: [{name: 2026, secret: c2VjcmV0}, {name: old, secret: c2VjcmV0}]}, identity: {}]
  - resources: ['*.example.test']
    providers: [kms: {name: vault, apiVersion: v2}]
";

    #[test]
    fn the_first_rule_that_fits_names_the_key() {
        let config = EncryptionConfig::parse(FILE.as_bytes()).unwrap();
        for (group, plural, key) in [
            ("", "events", Some("no key (the identity provider)")),
            ("", "secrets", Some(r#"aesgcm key "2026""#)),
            ("example.test", "widgets", Some(r#"KMS provider "vault""#)),
            ("apps", "deployments", None),
        ] {
            let target = Target { group: group.into(), plural: plural.into(), version: None };
            assert_eq!(config.key_for(&target).as_deref(), key);
        }
    }

    #[test]
    fn no_error_quotes_a_key() {
        let cuts =
            (0..FILE.len()).flat_map(|at| [FILE[..at].to_owned(), format!("{}{}", &FILE[..at], &FILE[at + 1..])]);
        let texts = cuts.chain(["c2VjcmV0", "kind: c2VjcmV0\nresources: []", "resources: c2VjcmV0"].map(Into::into));
        let errors: Vec<_> = texts.filter_map(|text| EncryptionConfig::parse(text.as_bytes()).err()).collect();
        assert!(errors.len() > 100 && errors.iter().all(|error| !format!("{error:?}").contains("2VjcmV")));
    }
}
