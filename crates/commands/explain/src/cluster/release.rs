//! Which release's rules an answer follows.

use anyhow::Result;
use client::{Client, ErrorKind};
use features::{EmulatedVersion, Features, Gate, NEWEST, Overrides, Release, TABLE};
use serde::Deserialize;

use super::{Purpose, Source};
use crate::output::Warnings;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Answer as this release of Kubernetes would [default: the API server's, or a dump's newest kubelet's]
    #[arg(id = "answer-as", long = "emulated-version", global = true, value_name = "RELEASE")]
    emulated_version: Option<EmulatedVersion>,

    /// The feature gates of the cluster's scheduler and controllers
    #[arg(id = "answer-with", long = "feature-gates", global = true, value_name = "NAME=BOOL,...")]
    #[arg(value_delimiter = ',')]
    feature_gates: Vec<Gate>,
}

impl Options {
    pub(super) fn overrides(&self) -> Overrides {
        Overrides::new(self.emulated_version, &self.feature_gates)
    }
}

pub(super) async fn of_server(client: &Client) -> Result<Option<Release>> {
    match client.version().await {
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(None),
        version => Ok(version?.release()),
    }
}

/// A kubelet is never newer than its server.
pub(super) fn of_kubelet(node: &[u8]) -> Option<Release> {
    #[derive(Deserialize)]
    struct Node {
        status: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        node_info: Info,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Info {
        kubelet_version: String,
    }
    Release::of_version(&serde_json::from_slice::<Node>(node).ok()?.status.node_info.kubelet_version)
}

/// A cluster that hides its release gets the newest rules, since the older ones would overlook its newer fields.
pub(super) fn features(
    found: Option<Release>,
    source: &Source,
    purpose: Purpose<'_>,
    warnings: &mut Warnings,
) -> Features {
    let overrides = &source.overrides;
    match overrides.release.or(found) {
        // No rule of attaching depends on the release.
        _ if purpose == Purpose::Attaching => {}
        None => {
            warnings.add(format!("the release is unknown, so {NEWEST}'s rules apply; name it with --emulated-version"))
        }
        Some(release) if release > NEWEST => {
            warnings
                .add(format!("the cluster runs {release}, and the newest rules that sternpost knows are {NEWEST}'s"));
        }
        Some(_) => {}
    }
    for (gate, _) in overrides.gates.iter().filter(|(gate, _)| !TABLE.iter().any(|row| row.is_gate && row.name == gate))
    {
        warnings.add(format!("the feature gate {gate} has no effect on the answer"));
    }
    overrides.features(found.unwrap_or(NEWEST))
}
