//! A CronJob, and through it its Jobs.

use std::sync::Arc;

use anyhow::Result;
use batch::cron_job::{CronJob, Due, Inspection};
use jiff::Timestamp;
use model::{Job, Parts};

use super::{Progress, Workload, diagnose};
use crate::diagnosis::dependents;
use crate::output::{duration, sentence};
use crate::pod::status::{START_DEADLINE, seconds};

impl Workload<'_> {
    pub(super) fn cron_job(&mut self) -> Result<Progress> {
        let (snapshot, meta) = (self.snapshot, self.stored.meta());
        snapshot.unread.require(&["jobs"], "which runs the CronJob has had")?;
        self.diagnosis.rests_on("jobs", "it counts as having none");
        let cron: CronJob = snapshot.objects.decode(self.stored, Parts::NONE)?;
        let stored = Vec::from_iter(dependents(snapshot, meta, "batch", "Job"));
        let jobs = stored.iter().map(|job| snapshot.objects.decode(job, Parts::NONE).map(Arc::new));
        let jobs = jobs.collect::<Result<Vec<Arc<Job>>>>()?;
        let name_is_taken = |name: &str| snapshot.objects.get("batch", "Job", &meta.namespace, name).is_some();
        let time = |seconds: i64| Timestamp::from_second(seconds).unwrap_or_default();

        let mut is_due = false;
        let summary = match batch::cron_job::inspect(&cron, &jobs, name_is_taken, snapshot.now) {
            _ if self.json["spec"]["suspend"] == true => {
                self.note("It is suspended, so it starts no Job.").setting("spec.suspend").blocks_if(true);
                "It has no next run.".into()
            }
            Err(why) => {
                let field = if why.starts_with("invalid timeZone") { "spec.timeZone" } else { "spec.schedule" };
                self.note(sentence(&why)).setting(field).blocks_if(true);
                "It has no next run.".into()
            }
            Ok(Inspection { due, next }) => {
                if let Some((at, due)) = due {
                    is_due = due != Due::Missed;
                    self.note_due(time(at), due);
                }
                let zone =
                    if self.json["spec"]["timeZone"].is_null() { ", if its controller's zone is UTC" } else { "" };
                format!("Its next run is at {}{zone}.", time(next))
            }
        };
        let mut is_running = false;
        for (job, _) in stored.iter().zip(&jobs).filter(|(_, job)| job.finish.is_none()) {
            is_running = true;
            diagnose(job, snapshot, self.diagnosis)?;
        }
        let finished = stored.iter().zip(&jobs).filter_map(|(stored, job)| Some((stored, job.finish?)));
        if let Some((job, _)) = finished.max_by_key(|(_, finish)| finish.time).filter(|(_, finish)| !finish.is_complete)
        {
            self.diagnosis.in_passing(|diagnosis| diagnose(job, snapshot, diagnosis))?;
        }
        Ok(Progress { done: (!is_due && !is_running).then_some("waits for its next run"), summary })
    }

    fn note_due(&mut self, at: Timestamp, due: Due) {
        let late = self.snapshot.now.as_second() - at.as_second();
        match due {
            Due::Missed => {
                let message = format!("The run of {at} was missed: {} have passed.", duration(late));
                self.note(message).setting("spec.startingDeadlineSeconds");
            }
            Due::NameTaken(name) => {
                self.note(format!("The run of {at} needs the name {name}, which another Job has.")).blocks_if(true);
            }
            Due::AwaitsJobs => {
                let message = format!("The run of {at} waits for the running Job to finish.");
                self.note(message).setting("spec.concurrencyPolicy");
            }
            Due::Starts => {
                let last = seconds(&self.json["status"]["lastScheduleTime"]);
                self.note_creation(&format!("the Job for {at}"), last).blocks |= late > START_DEADLINE;
            }
        }
    }
}
