//! Semantic versions.

use cel::ExecutionError;
use cel::common::types::{BOOL_TYPE, CelBool, Type};
use cel::common::value::CowVal;

use super::{Declared, Library, STRING};
use crate::selector::values::{Arguments, Opaque, boolean, failure, int, object};

/// A version without its build metadata, which no comparison reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::selector) struct Version(semver::Version);

impl Version {
    pub(in crate::selector) fn size(&self) -> usize {
        self.0.pre.len()
    }
}

impl From<semver::Version> for Version {
    fn from(version: semver::Version) -> Self {
        Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version })
    }
}

impl Opaque for Version {
    const TYPE: &'static Type = &Type::new_unspecified_type("kubernetes.Semver");
}

pub(super) fn declare(library: &mut Library) -> Declared {
    for parameters in [&[STRING][..], &[STRING, &BOOL_TYPE]] {
        library.function("semver", parameters, |a| object(parse(&a)?))?;
        library.function("isSemver", parameters, |a| boolean(parse(&a).is_ok()))?;
    }
    library.method(Version::TYPE, "major", &[], |a| int(a.object::<Version>(0)?.0.major))?;
    library.method(Version::TYPE, "minor", &[], |a| int(a.object::<Version>(0)?.0.minor))?;
    library.method(Version::TYPE, "patch", &[], |a| int(a.object::<Version>(0)?.0.patch))?;
    library.comparisons::<Version>()
}

fn parse(arguments: &[CowVal]) -> Result<Version, ExecutionError> {
    let text = arguments.text(0)?;
    let lenient = arguments.at::<CelBool>(1).is_ok_and(|flag| *flag.inner());
    let parsed = if lenient { normalize(text).parse::<semver::Version>() } else { text.parse() };
    parsed.map(Version::from).map_err(|error| failure(format!("invalid semantic version {text:?}: {error}")))
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch number.
fn normalize(text: &str) -> String {
    let mut parts: Vec<&str> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').collect();
    for part in &mut parts {
        while let Some(rest) = part.strip_prefix('0').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
            *part = rest;
        }
    }
    parts.resize(3, "0");
    parts.join(".")
}
