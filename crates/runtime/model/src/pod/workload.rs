//! The parts of a pod that owners and the autoscaler read.

use super::{Autoscaled, JobPod, Lifecycle, Pod, compact_time};
use crate::{DecodeError, Encoding, Job, Owner, Parts, Shared};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// The times of its [`Lifecycle`], in which alone the pods of a workload usually differ.
    created: u32,
    ready_since: u32,
    common: Option<Shared<Common>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Common {
    /// Its times are zero.
    lifecycle: Lifecycle,
    job: Option<JobPod>,
    autoscaled: Option<Autoscaled>,
}

impl Pod {
    /// That of a pod which has just been created, if it is not known.
    pub fn lifecycle(&self) -> Lifecycle {
        let Workload { created, ready_since, common } = &self.workload;
        let lifecycle = common.as_ref().map(|it| it.lifecycle).unwrap_or_default();
        let ready_since = lifecycle.ready_since.map(|_| i64::from(*ready_since));
        Lifecycle { created: i64::from(*created), ready_since, ..lifecycle }
    }

    /// That of a pod which has just been created, unless a Job controls it.
    pub fn job(&self) -> &JobPod {
        static NONE: std::sync::LazyLock<JobPod> = std::sync::LazyLock::new(JobPod::default);
        self.job_part().unwrap_or(&NONE)
    }

    pub(super) fn job_part(&self) -> Option<&JobPod> {
        self.workload.common.as_ref()?.job.as_ref()
    }

    pub fn autoscaled(&self) -> Option<&Autoscaled> {
        self.workload.common.as_ref()?.autoscaled.as_ref()
    }

    /// Does nothing if `parts` ask for nothing of this pod.
    pub(super) fn add_workload(&mut self, encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<(), DecodeError> {
        let is_of_job = parts.contains(Parts::JOB) && self.meta.controller().is_some_and(|it| it.kind == Job::KIND);
        if !is_of_job && !parts.contains(Parts::WORKLOAD) {
            return Ok(());
        }
        let job = is_of_job.then(|| JobPod::decode(encoding, bytes)).transpose()?;
        let mut autoscaled = None;
        if parts.contains(Parts::AUTOSCALING) {
            let (part, start_time) = Autoscaled::decode(encoding, bytes)?;
            (autoscaled, self.start_time) = (Some(part), start_time);
        }
        let whole = Lifecycle::decode(encoding, bytes)?;
        let lifecycle = Lifecycle { created: 0, ready_since: whole.ready_since.map(|_| 0), ..whole };
        self.workload = Workload {
            created: compact_time(whole.created),
            ready_since: whole.ready_since.map_or(0, compact_time),
            common: Some(Common { lifecycle, job, autoscaled }.into()),
        };
        Ok(())
    }
}
