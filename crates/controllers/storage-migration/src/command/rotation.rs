//! What must hold before the command may say that an old encryption key is no longer in use.

use super::encryption_config::EncryptionConfig;
use crate::names::Target;
use crate::plan::Tally;
use crate::servers::{ALL, Survey, short};

pub(super) struct Rotation<'a> {
    pub(super) expected: Option<&'a EncryptionConfig>,
    pub(super) vouched_for: &'a [String],
    pub(super) ignore_encryption: bool,
    /// The CRDs that list an old stored version, which is reason enough to migrate them.
    pub(super) stale_crds: Vec<Target>,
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
        if let Some(disagreement) = targets.iter().find_map(|target| survey.disagreement(&target.to_string())) {
            return Some(format!("{disagreement}, and run this again"));
        }
        let needs_check = |target: &Target| {
            survey.may_encrypt(&target.to_string()) && !(survey.is_blind() && self.stale_crds.contains(target))
        };
        if self.expected.is_some() || targets.iter().any(needs_check) { self.unvouched(survey) } else { None }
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

    /// Whether the migration of `target` shows that servers write with a new key, or has no need to.
    pub(super) fn shows_new_key(&self, target: &Target, tally: &Tally, before: &Survey, after: &Survey) -> bool {
        let (resource, is_stale_crd) = (target.to_string(), self.stale_crds.contains(target));
        if self.expected.is_some() || self.ignore_encryption || tally.total() == 0 {
            true
        } else if after.is_blind() {
            tally.rewritten > 0 || is_stale_crd
        } else {
            // A count alone would take a client's edit for a change of key.
            !after.encrypts(&resource)
                || (tally.rewritten > 0 && (is_stale_crd || after.key_use(before, &resource).replaced_another))
        }
    }
}

pub(super) const NO_NEW_KEY: &str = "nothing needed a new key, so the API servers have probably not loaded it yet; \
    keep the old key, and run this again with --expect-config FILE, \
    or with --ignore-encryption if no key is being rotated";
