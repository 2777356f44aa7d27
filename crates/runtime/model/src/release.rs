//! A release of Kubernetes.

use std::fmt;

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Release(pub u32, pub u32);

impl Release {
    /// Reads `1.35`, and a full version such as `v1.35.2-gke.100` or `1.35+`.
    pub fn of_version(version: &str) -> Option<Self> {
        let (major, rest) = version.strip_prefix('v').unwrap_or(version).split_once('.')?;
        Some(Self(major.parse().ok()?, rest.split(['.', '+', '-']).next()?.parse().ok()?))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers_however_they_are_written() {
        for version in ["1.35", "v1.35.2-gke.100", "1.35+", "v1.35.0+k3s1"] {
            assert_eq!(Release::of_version(version), Some(Release(1, 35)), "{version}");
        }
        assert_eq!(["", ".", "1", "1.x", "1.35x"].map(Release::of_version), [None; 5]);
        assert!(Release(1, 9) < Release(1, 31) && Release(1, 31) < Release(2, 0));
    }
}
