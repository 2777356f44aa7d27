//! Warns of a server that may have scheduling features we have never heard of.

use client::{Client, Path};
use serde::Deserialize;

const NEWEST_TESTED: (u32, u32) = (1, 34);

#[derive(Deserialize)]
struct Version {
    major: String,
    minor: String,
}

impl Version {
    fn is_untested(&self) -> bool {
        // Hosted clusters say `34+`.
        let number = |text: &str| text.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        (number(&self.major), number(&self.minor)) > NEWEST_TESTED
    }
}

pub(crate) async fn warn_if_untested(client: Client) {
    match client.get(&Path::fixed("/version")).json::<Version>().await {
        Ok(version) if version.is_untested() => tracing::warn!(
            server = format!("{}.{}", version.major, version.minor),
            "the API server is newer than {}.{}, whose scheduling rules these are",
            NEWEST_TESTED.0,
            NEWEST_TESTED.1,
        ),
        Ok(_) => {}
        Err(error) => tracing::debug!("cannot read the API server's version: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        for (major, minor, untested) in [("1", "9", false), ("1", "34+", false), ("1", "35+", true), ("2", "0", true)] {
            assert_eq!(Version { major: major.into(), minor: minor.into() }.is_untested(), untested, "{major}.{minor}");
        }
    }
}
