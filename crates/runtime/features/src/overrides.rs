//! `--emulated-version` and `--feature-gates`, which take precedence over the server's release.

use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use model::Release;

use crate::{Features, NEWEST, TABLE};

/// One item of `--feature-gates`. A stray comma leaves an empty one.
#[derive(Clone, Debug)]
pub struct Gate(Option<(String, bool)>);

impl FromStr for Gate {
    type Err = anyhow::Error;

    fn from_str(item: &str) -> anyhow::Result<Self> {
        if item.trim().is_empty() {
            return Ok(Self(None));
        }
        let (name, value) = item.split_once('=').context("expected NAME=true or NAME=false")?;
        let value = match value.trim() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => bail!("expected NAME=true or NAME=false"),
        };
        Ok(Self(Some((name.trim().trim_start_matches("kube:").to_owned(), value))))
    }
}

/// The value of `--emulated-version`, as `1.35` or `kube=1.35`. An empty one asks for nothing.
#[derive(Clone, Copy, Debug)]
pub struct EmulatedVersion(Option<Release>);

impl FromStr for EmulatedVersion {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self(None));
        }
        let release = Release::of_version(text.trim_start_matches("kube="));
        let release = release.context("expected a release, such as 1.35 or kube=1.35")?;
        ensure!(release <= NEWEST, "the newest release that sternpost knows is {NEWEST}");
        Ok(Self(Some(release)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub release: Option<Release>,
    /// In the order given, so the last value of a gate wins. It has the gates that are not in the table too.
    pub gates: Vec<(String, bool)>,
}

impl Overrides {
    pub fn new(emulated: Option<EmulatedVersion>, gates: &[Gate]) -> Self {
        let gates = gates.iter().filter_map(|gate| gate.0.clone()).collect();
        Self { release: emulated.and_then(|version| version.0), gates }
    }

    /// The rules for a server of this release.
    pub fn features(&self, server: Release) -> Features {
        self.gates.iter().fold(Features::of(self.release.unwrap_or(server)), |features, (name, value)| {
            let row = TABLE.iter().find(|row| row.is_gate && row.name == name);
            row.map_or(features, |row| features.with(row.feature, *value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Feature;

    fn features(emulated: &str, gates: &str, server: u32) -> Features {
        let gates: Vec<Gate> = gates.split(',').map(|gate| gate.parse().unwrap()).collect();
        Overrides::new(Some(emulated.parse().unwrap()), &gates).features(Release(1, server))
    }

    #[test]
    fn flags_take_precedence_over_the_server() {
        assert_eq!(features("kube=1.35", "", 37), Features::of(Release(1, 35)));
        assert!(features("", "DRADeviceTaints=0, kube:DRADeviceTaints=True,", 34).has(Feature::DRADeviceTaints));
        assert!(!features("1.36", "DRADeviceTaints=false", 34).has(Feature::DRADeviceTaints));
        assert_eq!(features("", "ImageVolumeLocality=true,NodeSwap=true", 34), Features::default());
    }

    #[test]
    fn a_release_that_cannot_be_followed_is_refused() {
        for text in ["1.99", "latest", "wardle=1.2"] {
            assert!(text.parse::<EmulatedVersion>().is_err(), "{text}");
        }
    }
}
