//! Which release of Kubernetes the server is.

use model::Release;
use serde::Deserialize;

use crate::{Client, Path, Result};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Version {
    major: String,
    minor: String,
    emulation_major: String,
    emulation_minor: String,
    pub git_version: String,
}

impl Version {
    /// The release that the server behaves as, which is older than its binary's under `--emulated-version`. `None` if
    /// it was built without a version.
    pub fn release(&self) -> Option<Release> {
        let release = |major, minor| Release::of_version(&format!("{major}.{minor}"));
        release(&self.emulation_major, &self.emulation_minor).or_else(|| release(&self.major, &self.minor))
    }
}

impl Client {
    pub async fn version(&self) -> Result<Version> {
        self.get(&Path::fixed("/version")).json().await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_emulated_release_counts_and_an_unknown_one_is_not_old() {
        let release = |version| serde_json::from_value::<Version>(version).unwrap().release();
        assert_eq!(release(json!({"major": "1", "minor": "34+"})), Some(Release(1, 34)));
        let emulating = json!({"major": "1", "minor": "36", "emulationMajor": "1", "emulationMinor": "35"});
        assert_eq!(release(emulating), Some(Release(1, 35)));
        assert_eq!(release(json!({"major": "", "minor": ""})), None);
    }
}
