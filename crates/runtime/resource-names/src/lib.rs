//! Finds a resource by any name that kubectl would take for it.

use std::collections::HashSet;
use std::fmt;

const SUGGESTIONS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub group: String,
    pub plural: String,
    /// A preference only: every served version reaches the same stored objects.
    pub version: Option<String>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.group)
    }
}

/// `*.*`, `*.GROUP`, or `*.` for the core group, as an EncryptionConfiguration spells them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wildcard {
    Everything,
    Group(String),
}

impl Wildcard {
    pub fn parse(typed: &str) -> Option<Self> {
        Some(match typed.trim().strip_prefix("*.")? {
            "*" => Self::Everything,
            group => Self::Group(group.to_ascii_lowercase()),
        })
    }

    pub fn covers(&self, group: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Group(own) => own == group,
        }
    }
}

/// A resource as one version of discovery lists it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub group: String,
    pub version: String,
    pub plural: String,
    /// The singular name and the kind.
    pub singulars: [String; 2],
    pub short_names: Vec<String>,
}

impl From<&client::ApiResource> for Entry {
    fn from(resource: &client::ApiResource) -> Self {
        Self {
            group: resource.group.to_string(),
            version: resource.version.to_string(),
            plural: resource.plural.to_string(),
            singulars: [resource.singular.to_string(), resource.kind.to_string()],
            short_names: resource.short_names.iter().map(|name| name.to_string()).collect(),
        }
    }
}

impl Entry {
    pub fn target(&self) -> Target {
        Target { group: self.group.clone(), plural: self.plural.clone(), version: Some(self.version.clone()) }
    }

    fn full_names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.plural).chain(&self.singulars).filter(|name| !name.is_empty())
    }

    /// How well `name` names this resource; lower is better.
    fn name_rank(&self, name: &str) -> Option<u8> {
        let is_name = |known: &String| known.eq_ignore_ascii_case(name);
        if self.full_names().any(is_name) { Some(0) } else { self.short_names.iter().any(is_name).then_some(1) }
    }

    /// How well `GROUP`, `VERSION.GROUP` or the start of a group fits this resource; lower is better.
    fn qualifier_rank(&self, qualifier: &str) -> Option<u8> {
        let versioned = qualifier.strip_prefix(&self.version).and_then(|rest| rest.strip_prefix('.'));
        if qualifier == self.group || versioned == Some(&self.group) {
            Some(0)
        } else {
            self.group.starts_with(qualifier).then_some(1)
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error("the server has no resource {typed:?}{}", suggestion(nearest))]
    Unknown { typed: String, nearest: Vec<String> },
    #[error("{typed:?} could mean {}; give the full name", candidates.join(" or "))]
    Ambiguous { typed: String, candidates: Vec<String> },
}

/// Takes `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`. `entries` lists each group's preferred version first.
///
/// The core group wins a tie, as in kubectl. Any other tie is refused, where kubectl would pick one: migrating the
/// wrong resource would report a success that is false.
pub fn resolve(typed: &str, entries: &[Entry]) -> Result<Target, Unresolved> {
    let lower = typed.trim().to_ascii_lowercase();
    let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
    let rank = |entry: &Entry| Some((entry.name_rank(name)?, entry.qualifier_rank(qualifier)?));
    let best = entries.iter().filter_map(rank).min();
    let found = distinct(entries.iter().filter(|entry| best.is_some() && rank(entry) == best).map(Entry::target));
    let typed = typed.to_owned();
    match found.as_slice() {
        [] => Err(Unresolved::Unknown { typed, nearest: nearest(&lower, entries) }),
        [only] => Ok(only.clone()),
        several => Err(Unresolved::Ambiguous { typed, candidates: several.iter().map(Target::to_string).collect() }),
    }
}

/// The first mention of each resource, whatever its version.
pub fn distinct(targets: impl IntoIterator<Item = Target>) -> Vec<Target> {
    let mut seen = HashSet::new();
    targets.into_iter().filter(|target| seen.insert(target.to_string())).collect()
}

/// The full names of the resources that `typed` most resembles.
fn nearest(typed: &str, entries: &[Entry]) -> Vec<String> {
    let (name, qualifier) = typed.split_once('.').unwrap_or((typed, ""));
    let name = name.split('/').next().unwrap_or(name);
    let tolerated = name.len() / 4 + 1;
    let mut close: Vec<_> = entries
        .iter()
        .filter_map(|entry| {
            let distance = entry
                .full_names()
                .chain(&entry.short_names)
                .filter(|known| known.len().abs_diff(name.len()) <= tolerated)
                .map(|known| strsim::osa_distance(name, &known.to_ascii_lowercase()))
                .min()
                .filter(|&distance| distance <= tolerated)
                .or_else(|| (name.len() > 2 && entry.plural.contains(name)).then_some(tolerated + 1))?;
            Some((distance, entry.qualifier_rank(qualifier).unwrap_or(u8::MAX), entry.target().to_string()))
        })
        .collect();
    close.sort();
    let mut names: Vec<_> = close.into_iter().map(|(.., name)| name).collect();
    names.dedup();
    names.truncate(SUGGESTIONS);
    names
}

/// The tail of a sentence that offers `nearest`.
pub fn suggestion(nearest: &[String]) -> String {
    if nearest.is_empty() { String::new() } else { format!("; did you mean {}?", nearest.join(" or ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries() -> Vec<Entry> {
        [
            ("", "v1", "secrets", "Secret", ""),
            ("", "v1", "services", "Service", "svc"),
            ("", "v1", "events", "Event", "ev"),
            ("apps", "v1", "deployments", "Deployment", "deploy"),
            ("events.k8s.io", "v1", "events", "Event", "ev"),
            ("example.com", "v2", "widgets", "Widget", "secret"),
            ("example.com", "v1", "widgets", "Widget", "secret"),
            ("example.com", "v1", "gadgets", "Gadget", ""),
            ("example.org", "v1", "gadgets", "Gadget", ""),
        ]
        .map(|(group, version, plural, kind, short)| Entry {
            group: group.into(),
            version: version.into(),
            plural: plural.into(),
            singulars: [String::new(), kind.into()],
            short_names: short.split_terminator(',').map(Into::into).collect(),
        })
        .into()
    }

    #[test]
    fn kubectl_names_resolve() {
        for (typed, name, version) in [
            ("secrets", "secrets", "v1"),
            ("Secret", "secrets", "v1"),
            ("secrets.v1.", "secrets", "v1"),
            (" secrets\r", "secrets", "v1"),
            ("deploy", "deployments.apps", "v1"),
            ("deploy.apps", "deployments.apps", "v1"),
            ("Deployment.v1.apps", "deployments.apps", "v1"),
            ("ev", "events", "v1"),
            ("events.events.k8s.io", "events.events.k8s.io", "v1"),
            ("widgets", "widgets.example.com", "v2"),
            ("widgets.example", "widgets.example.com", "v2"),
            ("widgets.v1.example.com", "widgets.example.com", "v1"),
            ("gadgets.example.org", "gadgets.example.org", "v1"),
        ] {
            let target = resolve(typed, &entries()).unwrap();
            assert_eq!((target.to_string().as_str(), target.version.as_deref()), (name, Some(version)), "{typed}");
        }
    }

    #[test]
    fn other_names_get_advice() {
        for (typed, message) in [
            ("secerts", r#"the server has no resource "secerts"; did you mean secrets or widgets.example.com?"#),
            ("deploy/web", r#"the server has no resource "deploy/web"; did you mean deployments.apps?"#),
            (
                "deployments.app.io",
                r#"the server has no resource "deployments.app.io"; did you mean deployments.apps?"#,
            ),
            ("zebras", r#"the server has no resource "zebras""#),
            ("", r#"the server has no resource """#),
            ("gadgets", r#""gadgets" could mean gadgets.example.com or gadgets.example.org; give the full name"#),
        ] {
            assert_eq!(resolve(typed, &entries()).unwrap_err().to_string(), message);
        }
    }
}
