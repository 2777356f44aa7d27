//! Which behaviour each release of Kubernetes has. A rule asks for a [`Feature`] by name, never for a version.

mod overrides;
mod table;

pub use model::Release;
pub use overrides::{EmulatedVersion, Gate, Overrides};
pub use table::{Feature, Row, TABLE};

/// Older servers get this release's rules.
pub const OLDEST: Release = Release(1, 34);
/// Newer servers get this release's rules.
pub const NEWEST: Release = Release(1, 37);

const _: () = assert!(TABLE.len() <= u64::BITS as usize);

/// The behaviours in force. The default is those of the oldest release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features {
    release: Release,
    on: u64,
}

impl Features {
    /// The defaults of the nearest known release.
    pub fn of(release: Release) -> Self {
        let release = release.clamp(OLDEST, NEWEST);
        let defaults = TABLE.iter().filter(|row| row.since.is_some_and(|since| since <= release));
        defaults.fold(Self { release, on: 0 }, |features, row| features.with(row.feature, true))
    }

    pub fn with(self, feature: Feature, is_on: bool) -> Self {
        let bit = 1 << feature as u32;
        Self { on: if is_on { self.on | bit } else { self.on & !bit }, ..self }
    }

    pub fn has(self, feature: Feature) -> bool {
        self.on >> feature as u32 & 1 == 1
    }

    /// For telling the user whose rules these are.
    pub fn release(self) -> Release {
        self.release
    }
}

impl Default for Features {
    fn default() -> Self {
        Self::of(OLDEST)
    }
}

impl Feature {
    pub fn row(self) -> Row {
        TABLE[self as usize]
    }
}

/// Every release whose rules differ, oldest first.
pub fn known_releases() -> impl Iterator<Item = Release> {
    (OLDEST.1..=NEWEST.1).map(|minor| Release(1, minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_is_on_from_its_release() {
        let has = |minor| Features::of(Release(1, minor)).has(Feature::NodeDeclaredFeatures);
        assert_eq!([31, 35, 36, 37, 99].map(has), [false, false, true, true, true]);
        assert!(TABLE.iter().all(|row| !Features::default().has(row.feature)));
        assert!(TABLE.iter().all(|row| Features::of(NEWEST).has(row.feature) == row.since.is_some()));
    }

    #[test]
    fn an_unknown_release_gets_the_nearest_known_rules() {
        assert_eq!([Release(1, 20), Release(2, 0)].map(Features::of), [OLDEST, NEWEST].map(Features::of));
    }
}
