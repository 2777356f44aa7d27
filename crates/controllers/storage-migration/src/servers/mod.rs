//! What the API servers write with: their encryption keys and their releases. No API shows this, but their metrics do.
//!
//! A [`Survey`] is taken before a migration and after it. Metrics hold the names of keys, and never a key.

pub(crate) mod keys;
pub(crate) mod leases;
mod metrics;
mod read;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use model::Release;

use self::leases::{Identity, sha256};
use self::metrics::Report;
pub(crate) use self::read::Latest;

#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// One for each server that answered. Empty if metrics cannot be read.
    reports: Vec<Report>,
    /// Empty if they cannot be read.
    identities: Vec<Identity>,
    /// Why there are no more of either.
    obstacles: Vec<String>,
    /// By resource.
    samples: HashMap<String, Sample>,
    taken: Instant,
}

/// What a first look at a resource showed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) is_built_in: bool,
    /// A server read an object from etcd before the metrics were taken, so they show it if it was decrypted.
    pub(crate) reached_etcd: bool,
}

/// Stands for servers that cannot even be named.
pub(crate) const ALL: &str = "all";

impl Survey {
    fn new(taken: Instant) -> Self {
        Self { reports: Vec::new(), identities: Vec::new(), obstacles: Vec::new(), samples: HashMap::new(), taken }
    }

    fn add(&mut self, report: Report) {
        if !self.reports.iter().any(|known| known.is_same_process(&report)) {
            self.reports.push(report);
        }
    }

    pub(crate) fn is_blind(&self) -> bool {
        self.reports.is_empty()
    }

    pub(crate) fn has_one_server(&self) -> bool {
        self.identities.len() == 1
    }

    pub(crate) fn obstacles(&self) -> &[String] {
        &self.obstacles
    }

    fn has_encryption(&self) -> bool {
        self.reports.iter().any(Report::has_encryption)
    }

    /// Whether some server's configuration is known to cover the resource.
    pub(crate) fn encrypts(&self, resource: &str) -> bool {
        self.reports.iter().flat_map(|report| report.transformations.keys()).any(|it| it.concerns(resource))
    }

    /// False only if the servers that answered are known not to encrypt it.
    pub(crate) fn may_encrypt(&self, resource: &str) -> bool {
        let was_read = self.samples.get(resource).is_some_and(|sample| sample.reached_etcd);
        // One server did the read, and it speaks only for those with the same file.
        let is_plain = was_read && self.reports.windows(2).all(|pair| pair[0].config == pair[1].config);
        self.is_blind() || self.encrypts(resource) || (self.has_encryption() && !is_plain)
    }

    fn releases(&self) -> BTreeSet<Release> {
        self.reports.iter().filter_map(|report| report.release).collect()
    }

    /// How the servers differ in the way that they store the resource, and what to do about it.
    pub(crate) fn disagreement(&self, resource: &str) -> Option<String> {
        let releases: Vec<_> = self.releases().iter().map(Release::to_string).collect();
        if releases.len() > 1 && self.samples.get(resource).is_some_and(|sample| sample.is_built_in) {
            let releases = releases.join(" and ");
            return Some(format!("the API servers run Kubernetes {releases}; finish the upgrade"));
        }
        let reports: Vec<_> = self.reports.iter().filter(|report| report.reports_config()).collect();
        let keys: BTreeSet<_> = reports.iter().map(|report| (&report.config, &report.kms_keys)).collect();
        (keys.len() > 1 && self.may_encrypt(resource)).then(|| {
            let loaded = self.loaded(reports.iter().copied());
            format!("the {} API servers differ: {loaded}; restart or reload those that lag", reports.len())
        })
    }

    /// The servers that have loaded something other than the file with this hash.
    pub(crate) fn lacking(&self, config: &str) -> Option<String> {
        let lacks = |report: &&Report| report.reports_config() && report.config.as_deref() != Some(config);
        Some(self.loaded(self.reports.iter().filter(lacks))).filter(|servers| !servers.is_empty())
    }

    fn loaded<'a>(&self, reports: impl Iterator<Item = &'a Report>) -> String {
        let loaded = reports.map(|report| {
            let name = self.identity_of(report).map_or("an API server", Identity::name);
            let keys: String = report.kms_keys.values().map(|key| format!(" and KMS key ID {}", short(key))).collect();
            match &report.config {
                Some(config) => format!("{name} has configuration {}{keys}", short(config)),
                None if !report.reports_config() => format!("{name} has an unknown configuration{keys}"),
                None => format!("{name} has no encryption configuration"),
            }
        });
        loaded.collect::<Vec<_>>().join(", ")
    }

    fn identity_of(&self, report: &Report) -> Option<&Identity> {
        match (&report.id, &self.identities[..]) {
            (None, [only]) => Some(only),
            (id, identities) => identities.iter().find(|identity| Some(&sha256(&identity.lease)) == id.as_ref()),
        }
    }

    /// The names of the servers that did not answer, or [`ALL`].
    pub(crate) fn unchecked(&self) -> BTreeSet<&str> {
        if self.is_blind() || self.identities.is_empty() {
            return [ALL].into();
        }
        let checked: Vec<_> = self.reports.iter().filter_map(|report| self.identity_of(report)).collect();
        let is_unchecked = |identity: &&Identity| !checked.iter().any(|checked| checked.lease == identity.lease);
        let unchecked: Vec<_> = self.identities.iter().filter(is_unchecked).map(Identity::name).collect();
        // A server without a configuration does not say which it is, so those can only be counted.
        let is_unnamed = |report: &&Report| report.reports_config() && report.id.is_none();
        let all_answered = self.reports.iter().filter(is_unnamed).count() >= unchecked.len();
        if all_answered { BTreeSet::new() } else { unchecked.into_iter().collect() }
    }

    /// The names of the servers that answered, but whose release does not say what it has loaded.
    pub(crate) fn silent_on_config(&self) -> BTreeSet<&str> {
        let silent = self.reports.iter().filter(|report| !report.reports_config());
        silent.filter_map(|report| self.identity_of(report)).map(Identity::name).collect()
    }

    /// When every write of the resource under an earlier key has ended.
    pub(crate) fn drained_at(&self, resource: &str, request_timeout: Duration) -> Instant {
        let age = |report: &Report| Some(leases::elapsed(&self.identities, report.changed()?));
        let age = self.reports.iter().map(age).min().flatten().filter(|_| self.unchecked().is_empty());
        let wait = request_timeout.saturating_sub(age.unwrap_or_default());
        self.taken + if self.may_encrypt(resource) { wait } else { Duration::ZERO }
    }

    /// The keys that were loaded, as far as servers show them.
    pub(crate) fn configuration(&self) -> Option<String> {
        let report = self.reports.iter().find(|report| report.config.is_some())?;
        let hashes: Vec<_> = report.config.iter().chain(report.kms_keys.values()).map(|hash| short(hash)).collect();
        Some(hashes.join("+"))
    }

    fn changed(&self) -> Option<jiff::Timestamp> {
        self.reports.iter().filter_map(Report::changed).max()
    }

    /// Equal for two surveys only if the keys stayed the same between them.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        let changed = self.changed().filter(|_| self.has_encryption())?;
        Some(format!("{} since {changed}", self.configuration().unwrap_or_default()))
    }

    /// Whether the resource's keys were the same all the time since `earlier`. A server that has started since may
    /// have had others in between.
    pub(crate) fn continues(&self, earlier: &Self, resource: &str) -> bool {
        // A migration that took the resource for plain has not outwaited writes under an earlier key.
        if self.encrypts(resource) && !earlier.may_encrypt(resource) {
            return false;
        }
        !(self.may_encrypt(resource) || earlier.encrypts(resource))
            || (self.configuration() == earlier.configuration()
                && self.changed() <= earlier.changed()
                && self.disagreement(resource).is_none())
    }

    /// What a successful migration says about encryption. `expected` is the key that the operator's file has first.
    pub(crate) fn conclusion(&self, before: &Self, resource: &str, expected: Option<&str>) -> String {
        let key = self.key_use(before, resource).key.or(expected.map(str::to_owned));
        let mut parts = Vec::from_iter(key.map(|key| match key == keys::describe("identity", "") {
            true => "not encrypted (the identity provider is first)".to_owned(),
            false => format!("encrypted with {key}"),
        }));
        let is_covered = self.encrypts(resource) || expected.is_some();
        if self.is_blind() {
            parts.push(format!("no API server's encryption was checked: {}", self.obstacles.join("; ")));
            return parts.join("; ");
        } else if is_covered {
            parts.extend(self.configuration().map(|configuration| format!("configuration {configuration}")));
        } else {
            parts.push(if self.may_encrypt(resource) { "not seen to be encrypted" } else { "not encrypted" }.into());
        }
        parts.extend(match &Vec::from_iter(self.unchecked())[..] {
            [] if !is_covered => None,
            [] if self.reports.len() == 1 => Some("the API server was checked".to_owned()),
            [] => Some(format!("{} API servers were checked", self.reports.len())),
            [ALL] => Some("any other API server was NOT checked".to_owned()),
            names => Some(format!("other API servers were NOT checked: {}", names.join(", "))),
        });
        parts.join("; ")
    }
}

/// Enough of a hash to compare with what `sha256sum` prints.
pub(crate) fn short(hash: &str) -> &str {
    hash.get(.."sha256:".len() + 12).unwrap_or(hash)
}
