//! What must hold before the command may say that an old encryption key is no longer in use.

use super::encryption_config::EncryptionConfig;
use crate::names::Target;
use crate::plan::Tally;
use crate::servers::keys::KeyId;
use crate::servers::leases::sha256;
use crate::servers::{ALL, Survey, short};

#[derive(Default)]
pub(super) struct Rotation<'a> {
    pub(super) expected: Option<&'a EncryptionConfig>,
    pub(super) expected_key_ids: &'a [String],
    pub(super) vouched_for: &'a [String],
    pub(super) ignore_encryption: bool,
    /// The CRDs that list an old stored version, which is reason enough to migrate them.
    pub(super) stale_crds: Vec<Target>,
    /// The CRDs that define several versions, whose migration may have nothing to do with keys.
    pub(super) versioned_crds: Vec<Target>,
}

impl Rotation<'_> {
    /// Why the servers cannot be trusted to write `targets` alike and as the operator means, and how to finish.
    pub(super) fn objection(&self, survey: &Survey, targets: &[Target]) -> Option<String> {
        if self.ignore_encryption {
            return None;
        }
        if let Some(expected) = self.expected
            && let Some(lacking) = survey.lacking(&expected.hash)
        {
            return Some(format!(
                "the file is {}, but {lacking}; give every API server exactly that file, restart it or wait a minute \
                 for its reload, and run this again",
                short(&expected.hash)
            ));
        }
        if let Some((id, lacking)) = self.expected_key_ids.iter().find_map(|id| Some((id, survey.lacking_key_id(id)?)))
        {
            return Some(format!(
                "KMS key ID {id:?} is {}, but {lacking}; wait a minute for the API servers to ask their KMS plugins, \
                 and run this again",
                short(&sha256(id))
            ));
        }
        let mut checked = targets.iter().filter(|target| self.concerns(target, survey)).peekable();
        checked.peek()?;
        match checked.find_map(|target| survey.disagreement(&target.to_string())) {
            Some(disagreement) => Some(format!("{disagreement}, and run this again")),
            None => self.unvouched(survey),
        }
    }

    /// Whether the servers' keys matter to `target`. A server that was not checked may encrypt anything, so only a
    /// CRD that is changing versions is exempt, while nothing shows it to be encrypted.
    pub(super) fn concerns(&self, target: &Target, survey: &Survey) -> bool {
        let is_exempt =
            self.stale_crds.contains(target) || (!survey.is_blind() && self.versioned_crds.contains(target));
        let is_expected = self.expected.is_some() || !self.expected_key_ids.is_empty();
        !self.ignore_encryption && (is_expected || !is_exempt || survey.encrypts(&target.to_string()))
    }

    fn unvouched(&self, survey: &Survey) -> Option<String> {
        let (mut names, mut causes) = (survey.unchecked(), survey.obstacles().to_vec());
        if self.expected.is_some() && !survey.silent_on_config().is_empty() {
            names.extend(survey.silent_on_config());
            causes.push("before Kubernetes 1.34, a server does not report its configuration".to_owned());
        }
        names.retain(|name| !self.vouched_for.iter().any(|vouched| vouched == name || vouched == ALL));
        let causes = if causes.is_empty() { String::new() } else { format!(" ({})", causes.join("; ")) };
        let (problem, remedy) = match &Vec::from_iter(names.iter().copied())[..] {
            [] => return None,
            [ALL] => {
                ("the API servers' encryption".to_owned(), "allow reading /metrics and listing Leases in kube-system")
            }
            [name] => (format!("another API server, {name},"), "give its own address with --check-server"),
            names => {
                (format!("the other API servers, {},", names.join(", ")), "give their addresses with --check-server")
            }
        };
        Some(format!(
            "{problem} could not be checked{causes}; {remedy}, or make sure yourself that the new key is loaded and \
             pass --vouch-for={}; if no key is being rotated, pass --ignore-encryption",
            Vec::from_iter(names).join(",")
        ))
    }

    /// Why the migration of `target` does not show that servers write with a new key, if it has to.
    pub(super) fn doubt(
        &self,
        target: &Target,
        tally: &Tally,
        before: &Survey,
        after: &Survey,
    ) -> Option<&'static str> {
        if self.ignore_encryption {
            return None;
        }
        let (resource, is_stale_crd) = (target.to_string(), self.stale_crds.contains(target));
        let used = after.key_use(before, &resource);
        let changes_version = is_stale_crd && self.expected.is_none() && self.expected_key_ids.is_empty();
        let kms_v2 = self.expected.map_or(used.kms_v2, |config| config.kms_v2_for(target));
        // The file stays the same when a KMS v2 key is rotated, so it proves nothing.
        if let Some(provider) = kms_v2.filter(|_| !changes_version) {
            return match after.key_id(before, &provider) {
                KeyId::NotAdopted => Some(KEY_ID_NOT_ADOPTED),
                _ if after.has_key_id(&provider, self.expected_key_ids) => None,
                KeyId::Changed if tally.rewritten > 0 || tally.total() == 0 => None,
                KeyId::Changed | KeyId::Unchanged => Some(NO_NEW_KEY_ID),
            };
        }
        let is_shown = if self.expected.is_some() || tally.total() == 0 {
            true
        } else if after.is_blind() {
            tally.rewritten > 0 || is_stale_crd
        } else {
            // A count alone would take a client's edit for a change of key.
            !after.encrypts(&resource) || (tally.rewritten > 0 && (is_stale_crd || used.replaced_another))
        };
        (!is_shown).then_some(NO_NEW_KEY)
    }
}

const NO_NEW_KEY_ID: &str = "nothing shows that the KMS key ID has changed, and API servers ask for it only once a \
    minute; keep the old key, and run this again with --expect-kms-key-id ID, \
    or with --ignore-encryption if no key is being rotated";

pub(super) const KEY_ID_NOT_ADOPTED: &str = "the API servers still use another KMS key ID than their plugin reports; \
    keep the old key, check that the plugin works, and run this again";

const NO_NEW_KEY: &str = "nothing needed a new key, so the API servers have probably not loaded it yet; \
    keep the old key, and run this again with --expect-config FILE, \
    or with --ignore-encryption if no key is being rotated";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::servers::tests::{kms, unencrypted};

    fn target(group: &str, plural: &str) -> Target {
        Target { group: group.into(), plural: plural.into(), version: None }
    }

    #[test]
    fn a_kms_v2_rotation_needs_a_changed_or_an_expected_key_id() {
        let file = "{kind: EncryptionConfiguration, resources: [{resources: [secrets], \
            providers: [kms: {name: vault, apiVersion: v2}]}]}";
        let file = EncryptionConfig::parse(file.as_bytes()).unwrap();
        // A client's edit between the list and the patch counts as rewritten.
        let (secrets, tally) = (target("", "secrets"), Tally { rewritten: 1, unchanged: 8, ..Tally::default() });
        let new = ["new".to_owned()];
        for expected in [None, Some(&file)] {
            for (reported, uses, expected_key_ids, doubt) in [
                ("old", &[("from", "old"), ("to", "old")][..], &[][..], Some(NO_NEW_KEY_ID)),
                ("old", &[("from", "old"), ("to", "old")], &new, Some(NO_NEW_KEY_ID)),
                ("new", &[("from", "old"), ("to", "new")], &[], None),
                ("new", &[("from", "new")], &[], Some(NO_NEW_KEY_ID)),
                ("new", &[("from", "new")], &new, None),
                ("new", &[("from", "old")], &new, Some(KEY_ID_NOT_ADOPTED)),
                ("new", &[("from", "old"), ("from", "new")], &new, Some(KEY_ID_NOT_ADOPTED)),
                ("new", &[("from", "old"), ("to", "old"), ("to", "new")], &new, Some(KEY_ID_NOT_ADOPTED)),
            ] {
                let rotation = Rotation { expected, expected_key_ids, ..Rotation::default() };
                let (before, after) = (kms(reported, &[]), kms(reported, uses));
                assert_eq!(rotation.doubt(&secrets, &tally, &before, &after), doubt, "{reported} {uses:?}");
            }
        }
        let (rotation, targets) = (Rotation { expected_key_ids: &new, ..Rotation::default() }, [secrets]);
        assert!(rotation.objection(&kms("old", &[]), &targets).unwrap().contains("wait a minute"));
        assert_eq!(rotation.objection(&kms("new", &[]), &targets), None);
    }

    #[test]
    fn an_unchecked_server_may_encrypt_what_the_one_that_answers_does_not() {
        let (secrets, widgets) = ([target("", "secrets")], [target("example.test", "widgets")]);
        let (partial, all) = (unencrypted(&["a", "b"], 1), [ALL.to_owned()]);
        let rotation = Rotation { versioned_crds: widgets.to_vec(), ..Rotation::default() };
        assert!(rotation.objection(&partial, &secrets).unwrap().contains("--vouch-for=a,b"));
        assert_eq!(rotation.objection(&partial, &widgets), None);
        assert_eq!(rotation.objection(&unencrypted(&["a", "b"], 2), &secrets), None);
        assert!(Rotation::default().objection(&partial, &widgets).is_some());
        assert_eq!(Rotation { vouched_for: &all, ..rotation }.objection(&partial, &secrets), None);
    }
}
