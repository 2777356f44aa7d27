//! Which release of Kubernetes the server is.

use std::fmt;

use serde::Deserialize;

use crate::{Client, Path, Result};

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Version {
    major: String,
    minor: String,
    pub git_version: String,
}

impl Version {
    /// `None` if the server was built without a version.
    pub fn release(&self) -> Option<Release> {
        // Hosted clusters say `34+`.
        Some(Release(self.major.parse().ok()?, self.minor.trim_end_matches('+').parse().ok()?))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Client {
    pub async fn version(&self) -> Result<Version> {
        self.get(&Path::fixed("/version")).json().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers_and_an_unknown_one_is_not_old() {
        let release = |major: &str, minor: &str| {
            Version { major: major.into(), minor: minor.into(), ..Version::default() }.release()
        };
        assert_eq!([release("1", "34+"), release("", "")], [Some(Release(1, 34)), None]);
        assert!(release("1", "9") < release("1", "31") && release("1", "31") < release("2", "0"));
    }
}
