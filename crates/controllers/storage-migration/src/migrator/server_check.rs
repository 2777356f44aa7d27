//! Holds a migration back while API servers differ, or may. A write through one that lags would move objects back.

use std::slice;

use super::records::{MigrationRecord, VOUCH_FOR};
use crate::engine::{Engine, crd};
use crate::servers::{ALL, Survey};

#[derive(Default)]
pub(super) struct ServerCheck {
    /// The resource is a CRD's that is changing versions, which may have nothing to do with keys.
    changes_version: bool,
}

impl ServerCheck {
    /// The servers as they are now, or what the migration has to wait for.
    pub(super) async fn survey(&mut self, engine: &Engine, migration: &MigrationRecord) -> Result<Survey, String> {
        let (target, resource) = (&migration.target, migration.target.to_string());
        let failed = |cause: String| format!("checking the API servers; last error: {cause}");
        let survey = Survey::take(engine, slice::from_ref(target), &[]).await.map_err(|fault| failed(fault.message))?;
        if let Some(disagreement) = survey.disagreement(&resource) {
            return Err(format!("waiting, as {disagreement}"));
        }
        let Some(obstacle) = unvouched(&survey, &migration.vouched_for) else { return Ok(survey) };
        if let Some(crd) = crd::read(engine, target).await.map_err(|error| failed(error.to_string()))? {
            // It is remembered, because the migration's own trim makes the CRD look finished.
            self.changes_version |= crd.is_stale() || (crd.has_several_versions() && !survey.is_blind());
        }
        if self.changes_version && !survey.encrypts(&resource) { Ok(survey) } else { Err(obstacle) }
    }
}

fn unvouched(survey: &Survey, vouched_for: &[String]) -> Option<String> {
    // A cluster's only server cannot differ from another.
    let mut names = if survey.is_blind() && survey.has_one_server() { return None } else { survey.unchecked() };
    names.retain(|name| !vouched_for.iter().any(|vouched| vouched == name || vouched == ALL));
    let names = Some(Vec::from_iter(names).join(",")).filter(|names| !names.is_empty())?;
    let causes: String = survey.obstacles().iter().map(|cause| format!("; {cause}")).collect();
    Some(format!(
        "waiting for API servers that could not be checked: {names}{causes}; let the migrator read each one's /metrics, \
         or make sure yourself that each has the same keys and release or is gone, and annotate this migration with \
         {VOUCH_FOR}={names}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::servers::tests::unencrypted;

    #[test]
    fn an_unchecked_server_needs_vouching_for_unless_it_is_the_only_one() {
        for (hosts, answering, vouched_for, wanted) in [
            (&["a", "b"][..], 2, &[][..], None),
            (&["a", "b"], 1, &[], Some("a,b")),
            (&["a", "b"], 1, &["a"], Some("b")),
            (&["a", "b"], 1, &["all"], None),
            (&["a", "b"], 0, &["a"], Some("all")),
            (&["a"], 0, &[], None),
            (&[], 1, &[], Some("all")),
        ] {
            let vouched_for = Vec::from_iter(vouched_for.iter().map(ToString::to_string));
            let message = unvouched(&unencrypted(hosts, answering), &vouched_for);
            assert_eq!(message.as_deref().and_then(|text| text.rsplit('=').next()), wanted, "{hosts:?} {answering}");
        }
    }
}
