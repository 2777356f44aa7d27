//! What one API server's `/metrics` says about its encryption.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use model::Release;

/// How often a server asks a KMS v2 plugin which key it uses.
const KMS_POLL: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(super) struct Report {
    /// The hash of the name of the server's identity Lease.
    pub(super) id: Option<String>,
    pub(super) release: Option<Release>,
    /// The hash of the EncryptionConfiguration that it has loaded. Reported from Kubernetes 1.34.
    pub(super) config: Option<String>,
    /// The hash of each KMS v2 provider's key ID, which changes while the file stays the same.
    pub(super) kms_keys: BTreeMap<String, String>,
    pub(super) started: Option<Timestamp>,
    /// When the keys last changed without a restart.
    pub(super) reloaded: Option<Timestamp>,
    pub(super) transformations: HashMap<Transformation, u64>,
    /// How often each KMS v2 key ID was used, for all resources together.
    pub(super) kms_uses: HashMap<KmsUse, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct KmsUse {
    pub(super) provider: String,
    /// The hash of the key ID.
    pub(super) key: String,
    pub(super) is_write: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Transformation {
    /// `None` if the release counts all resources together.
    pub(super) resource: Option<String>,
    pub(super) is_write: bool,
    /// A provider's prefix, or a key's name and a colon. Empty for `identity`.
    pub(super) prefix: String,
}

impl Transformation {
    pub(super) fn concerns(&self, resource: &str) -> bool {
        self.resource.as_deref().is_none_or(|own| own == resource)
    }
}

impl Report {
    pub(super) fn parse(page: &str) -> Self {
        let mut report = Self::default();
        let mut kms_keys = Vec::new();
        for line in page.lines() {
            let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap_or_default());
            let value = || rest.rsplit(' ').next().and_then(|value| value.parse::<f64>().ok());
            let time = || Timestamp::from_second(value()?.ceil() as i64).ok();
            let label = |name| label(rest, name);
            match name {
                "process_start_time_seconds" => report.started = time(),
                "kubernetes_build_info" => {
                    let number = |name| label(name)?.trim_end_matches('+').parse().ok();
                    report.release = number("major").zip(number("minor")).map(|(major, minor)| Release(major, minor));
                }
                "apiserver_encryption_config_controller_last_config_info" => {
                    (report.id, report.config) = (label("apiserver_id_hash"), label("hash"));
                }
                "apiserver_encryption_config_controller_automatic_reload_last_timestamp_seconds"
                    if label("status").as_deref() == Some("success") =>
                {
                    report.reloaded = time();
                }
                "apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds" => {
                    kms_keys.extend(time().zip(label("provider_name").zip(label("key_id_hash"))));
                }
                "apiserver_envelope_encryption_key_id_hash_total" => {
                    if let Some((provider, key)) = label("provider_name").zip(label("key_id_hash")) {
                        let is_write = label("transformation_type").as_deref() == Some("to_storage");
                        report.kms_uses.insert(KmsUse { provider, key, is_write }, value().unwrap_or_default() as u64);
                    }
                }
                "apiserver_storage_transformation_operations_total" if label("status").as_deref() == Some("OK") => {
                    let transformation = Transformation {
                        resource: label("resource"),
                        is_write: label("transformation_type").as_deref() == Some("to_storage"),
                        prefix: label("transformer_prefix").filter(|prefix| prefix != "identity").unwrap_or_default(),
                    };
                    report.transformations.insert(transformation, value().unwrap_or_default() as u64);
                }
                _ => {}
            }
        }
        report.note_kms_keys(kms_keys);
        report
    }

    /// Takes when each provider last reported each key.
    fn note_kms_keys(&mut self, mut keys: Vec<(Timestamp, (String, String))>) {
        keys.sort();
        let mut last_seen = HashMap::new();
        for (time, (provider, key)) in keys {
            let replaced = last_seen.insert(provider.clone(), time);
            self.reloaded = self.reloaded.max(replaced.and_then(|time| time.checked_add(KMS_POLL).ok()));
            self.kms_keys.insert(provider, key);
        }
    }

    /// The last moment at which the keys may have changed, by the server's clock.
    pub(super) fn changed(&self) -> Option<Timestamp> {
        self.started.max(self.reloaded)
    }

    pub(super) fn has_encryption(&self) -> bool {
        self.config.is_some() || !self.transformations.is_empty()
    }

    /// Whether a missing `config` means that the server has none.
    pub(super) fn reports_config(&self) -> bool {
        self.config.is_some() || self.release >= Some(Release(1, 34))
    }

    pub(super) fn is_same_process(&self, other: &Self) -> bool {
        (&self.id, self.started, &self.config) == (&other.id, other.started, &other.config)
    }
}

/// The value of one label in `{a="b",c="d"} 1`.
fn label(sample: &str, wanted: &str) -> Option<String> {
    let mut rest = sample.strip_prefix('{')?;
    loop {
        let (name, quoted) = rest.split_once("=\"")?;
        let (mut value, mut characters) = (String::new(), quoted.chars());
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => value.push(characters.next()?),
                character => value.push(character),
            }
        }
        if name == wanted {
            return Some(value);
        }
        rest = characters.as_str().strip_prefix(',')?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_hold_anything() {
        let sample = r#"{a="x\",b=\"y",b="} 2"} 1e+06"#;
        assert_eq!([label(sample, "a"), label(sample, "b")], [Some(r#"x",b="y"#.into()), Some("} 2".into())]);
        assert_eq!([label(sample, "c"), label(r#"{a="x"#, "a"), label(" 1", "a")], [None, None, None]);
    }

    #[test]
    fn a_kms_key_counts_from_the_poll_after_its_predecessors_last() {
        let name = "apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds";
        let report = Report::parse(&format!(
            "process_start_time_seconds 1e+02\n\
             {name}{{key_id_hash=\"new\",provider_name=\"vault\"}} 900\n\
             {name}{{key_id_hash=\"old\",provider_name=\"vault\"}} 500\n"
        ));
        assert_eq!((&*report.kms_keys["vault"], report.changed().unwrap().as_second()), ("new", 560));
    }
}
