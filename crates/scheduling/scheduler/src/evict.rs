//! Removes the victims of a preemption.

use std::sync::Arc;

use client::{Call, Client, DeleteOptions, ErrorKind, Event, Patch, Recorder};
use futures::future::join_all;
use model::{Pod, Uid};
use placement::EvictionFailure;
use serde_json::json;
use tokio::time::sleep;

use crate::pods::{self, LivePod};

/// After this, the engine hears of the failure and decides afresh.
const MAX_ATTEMPTS: u32 = 3;

pub(crate) struct Eviction<'a> {
    pub(crate) client: &'a Client,
    pub(crate) recorder: &'a Recorder,
    pub(crate) preemptor: &'a Pod,
    pub(crate) node: &'a str,
}

impl Eviction<'_> {
    /// Gives the victims that are neither gone nor terminating afterwards.
    pub(crate) async fn run(&self, victims: &[Arc<Pod>]) -> Vec<(Uid, EvictionFailure)> {
        let failure = async |victim: &Pod| {
            let error = self.evict(victim).await.err()?;
            tracing::warn!(pod = %victim.meta, preemptor = %self.preemptor.meta, "cannot preempt a pod: {error}");
            Some((victim.meta.uid.clone(), cause(error.kind(), error.code(), error.message())))
        };
        let running = victims.iter().filter(|victim| !victim.meta.deleting);
        join_all(running.map(|victim| failure(victim))).await.into_iter().flatten().collect()
    }

    async fn evict(&self, victim: &Pod) -> client::Result<()> {
        let (path, scheduler) = (pods::path(victim), self.preemptor.scheduler_name());
        let mark = json!({"metadata": {"uid": victim.meta.uid.to_string()}, "status": {"conditions": [{
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": format!("{scheduler}: preempting to accommodate a higher priority pod"),
            "lastTransitionTime": pods::now(),
        }]}});
        let (status, guard) = (path.clone().subresource("status"), DeleteOptions::default().uid(&victim.meta.uid));
        let marked =
            victim.preempted || self.write(victim, || self.client.patch(&status, Patch::Strategic, &mark)).await?;
        if marked && self.write(victim, || self.client.delete(&path, &guard)).await? {
            self.report(victim, "");
        }
        Ok(())
    }

    /// For a victim that was not yet bound, and so needs no write.
    pub(crate) fn report_requeued(&self, victim: &Pod) {
        self.report(victim, " (in kube-scheduler memory).");
    }

    fn report(&self, victim: &Pod, how: &str) {
        let Self { preemptor, node, .. } = *self;
        tracing::info!(pod = %victim.meta, preemptor = %preemptor.meta, node, "preempted a pod");
        let note = format!("Preempted by pod {} on node {node}{how}", preemptor.meta.uid);
        let event = Event::normal(pods::reference(victim), "Preempted", note);
        self.recorder.v1(preemptor.scheduler_name(), "Preempting", event.related(pods::reference(preemptor)));
    }

    /// False if the victim was gone before the write.
    async fn write(&self, victim: &Pod, call: impl Fn() -> Call) -> client::Result<bool> {
        let (mut attempts, mut may_have_happened) = (1, false);
        loop {
            let Err(error) = call().discard().await else { return Ok(true) };
            let gone = match error.kind() {
                ErrorKind::NotFound => true,
                // Either is how the server refuses a UID that is not the pod's.
                ErrorKind::Conflict | ErrorKind::Invalid => LivePod::read(self.client, victim).await?.is_none(),
                _ => false,
            };
            if gone {
                return Ok(may_have_happened);
            }
            if !error.is_transient() || attempts == MAX_ATTEMPTS {
                return Err(error);
            }
            may_have_happened |= error.may_have_happened();
            sleep(pods::pause(attempts)).await;
            attempts += 1;
        }
    }
}

fn cause(kind: ErrorKind, code: Option<u16>, message: &str) -> EvictionFailure {
    // A webhook chooses its own status, so only the wording tells its 429 or 500 from the server's.
    let by_webhook = message.contains("failed calling webhook \"") || message.contains("admission webhook \"");
    let denied = matches!(kind, ErrorKind::Forbidden | ErrorKind::Invalid);
    let timed_out = kind == ErrorKind::NoAnswer || code == Some(504);
    if by_webhook || denied || timed_out { EvictionFailure::Blocked } else { EvictionFailure::Unrelated }
}

#[cfg(test)]
mod tests {
    use EvictionFailure::{Blocked, Unrelated};

    use super::*;

    #[test]
    fn only_admission_denials_and_timeouts_count_against_a_victim() {
        for (kind, code, message, expected) in [
            (ErrorKind::Server, Some(500), r#"Internal error occurred: failed calling webhook "a.test""#, Blocked),
            (ErrorKind::Throttled, Some(429), r#"admission webhook "a.test" denied the request"#, Blocked),
            (ErrorKind::Forbidden, Some(403), "forbidden", Blocked),
            (ErrorKind::Invalid, Some(422), "ValidatingAdmissionPolicy 'keep' denied request", Blocked),
            (ErrorKind::Server, Some(504), "request did not complete", Blocked),
            (ErrorKind::NoAnswer, None, "timed out", Blocked),
            (ErrorKind::Server, Some(500), "etcdserver: leader changed", Unrelated),
            (ErrorKind::Throttled, Some(429), "too many requests", Unrelated),
            (ErrorKind::Unauthorized, Some(401), "Unauthorized", Unrelated),
            (ErrorKind::Unreachable, None, "connection refused", Unrelated),
            (ErrorKind::NotLeading, None, "no Lease", Unrelated),
        ] {
            assert_eq!(cause(kind, code, message), expected, "{message}");
        }
    }
}
