//! Creates a CronJob's Jobs at their times, and deletes old ones.
//!
//! The rules are those of `pkg/controller/cronjob/cronjob_controllerv2.go`.

mod attempt;
mod history;
mod inspect;
mod notes;
mod record;
mod report;
mod run;
mod schedule;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc};

use client::Client;
use controller::{
    Context, Controller, Event, Index, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext, Watch,
};
use model::{Job, Meta, Parts, Pod, Uid};

pub use self::{
    inspect::{Due, Inspection, inspect},
    record::CronJob,
    run::register_metrics,
};
use self::{
    notes::{Edit, Notes},
    report::Report,
    schedule::Schedule,
};
use crate::time::until;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct CronJobOptions {
    /// How many CronJobs are synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_cron_job_syncs: NonZeroUsize,
}

struct CronJobs {
    cron_jobs: Store<CronJob>,
    jobs: Store<Job>,
    jobs_by_owner: Index<Uid, Job>,
    notes: HashMap<Uid, Notes>,
    /// The stock role of this controller may not read events.
    process_client: Client,
}

impl CronJobOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start(context, self.concurrent_cron_job_syncs.get(), |watches| {
            let cron_jobs = Watch::primary(Parts::NONE).on_update(CronJobs::cron_job_updated);
            let cron_jobs = watches.add(cron_jobs.on_change(CronJobs::cron_job_changed));
            let jobs = watches.add(Watch::new(Parts::NONE).on_change(CronJobs::job_changed));
            let jobs_by_owner = jobs.index(|job: &Job| {
                job.meta.controller().filter(|owner| owner.kind == record::KIND).map(|owner| owner.uid.clone())
            });
            // The stock manager is looked for among the pods.
            watches.add(Watch::<_, Pod>::new(Parts::NONE).only(|_| false));
            CronJobs {
                cron_jobs,
                jobs,
                jobs_by_owner,
                notes: HashMap::new(),
                process_client: context.process_client().clone(),
            }
        })
    }
}

impl Controller for CronJobs {
    type Key = ObjectKey;

    const NAME: &'static str = "cronjob";
    const QUEUE: &'static str = "cronjob";
    const COMPONENT: &'static str = "cronjob-controller";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["cronjob-controller", "cronjob"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.notes.values_mut().for_each(|notes| notes.edit = Edit::None);
        self.cron_jobs.all().iter().for_each(|cron| queue.add(&cron.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(cron) = cx.state(|state| state.cron_jobs.get(&key.namespace, &key.name)) else {
            return Ok(Requeue::OnChange);
        };
        let (mut report, now) = (Report::new(cron.clone()), cx.now().as_second());
        let jobs = cx.state(|state| state.jobs_of(&cron));
        let (newest_run, earliest) =
            cx.state(|state| state.notes(&cron).map(|notes| (notes.newest_run(now), notes.earliest(now)))).unzip();
        let schedule = run::schedule_of(&cron);
        if let Ok(schedule) = &schedule {
            history::recover(&cron, schedule, &jobs, newest_run.flatten(), &mut report.status, now);
        }
        let schedule = usable(cx, &cron, schedule);
        let last = cron.last_run(&report.status);
        let due = schedule.as_ref().and_then(|schedule| schedule.latest(last, now));
        let next = schedule.as_ref().and_then(|schedule| schedule.next(due.unwrap_or(last)));
        let wait = || next.filter(|next| *next > now).map(|next| until(next, cx.now()));

        let synced: Result<()> = async {
            let running = history::settle(cx, &cron, &jobs, &mut report.status).await?;
            let started = match schedule.as_ref().zip(due.filter(|due| Some(*due) >= earliest.flatten())) {
                Some((schedule, due)) => run::start(cx, &cron, schedule, due, &running, &mut report).await,
                None => Ok(()),
            };
            report.write(cx).await?;
            // A Job is the only lasting record of its run until the status has it.
            started.and(history::prune(cx, &cron, &jobs).await)
        }
        .await;
        if let (Err(_), Some(wait)) = (&synced, wait()) {
            // The next run does not wait for the retry.
            cx.update(|_, queue| queue.add_after(key.clone(), wait));
        }
        synced.map(|()| wait().map_or(Requeue::OnChange, Requeue::After))
    }
}

/// The schedule, if Jobs are to be started by it. Events say what is wrong with it.
fn usable(cx: &SyncContext<CronJobs>, cron: &CronJob, schedule: Result<Schedule, Event>) -> Option<Schedule> {
    if cron.meta.deleting || cron.spec.suspend {
        return None;
    }
    let (schedule, text) = (schedule.map_err(|event| cx.event(event)).ok()?, &cron.spec.schedule);
    if text.contains("TZ") {
        let message = format!("CRON_TZ or TZ in the schedule {text:?} is not officially supported; use timeZone");
        cx.event(Event::warning(cron.subject(), "UnsupportedSchedule", message));
    }
    if schedule.next(cx.now().as_second()).is_none() {
        cx.event(Event::warning(
            cron.subject(),
            "InvalidSchedule",
            format!("invalid schedule {text:?}: it never comes"),
        ));
    }
    Some(schedule)
}

impl CronJobs {
    /// Announcing a Job that is then refused must not cut the retry's backoff short.
    fn cron_job_updated(&mut self, queue: &mut Queue<ObjectKey>, old: &Arc<CronJob>, new: &Arc<CronJob>) {
        if !old.differs_only_in_attempt(new) {
            queue.add(&new.meta);
        }
    }

    fn cron_job_changed(&mut self, _: &mut Queue<ObjectKey>, old: Option<&Arc<CronJob>>, new: Option<&Arc<CronJob>>) {
        match (old, new) {
            (None, Some(new)) => drop(self.notes.entry(new.meta.uid.clone()).or_default()),
            (Some(old), Some(new)) => {
                let is_edited = old.spec.schedule != new.spec.schedule || old.spec.time_zone != new.spec.time_zone;
                self.notes.entry(new.meta.uid.clone()).or_default().edit =
                    if is_edited { Edit::New } else { Edit::None };
            }
            (old, None) => drop(old.and_then(|old| self.notes.remove(&old.meta.uid))),
        }
    }

    fn job_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Job>>, new: Option<&Arc<Job>>) {
        for job in old.into_iter().chain(new) {
            let Some(owner) = job.meta.controller().filter(|owner| owner.kind == record::KIND) else { continue };
            let cron = self.cron_jobs.get(&job.meta.namespace, &owner.name);
            let Some(cron) = cron.filter(|cron| cron.meta.uid == owner.uid) else { continue };
            queue.add(&cron.meta);
            self.note_run(&cron, &job.meta);
        }
    }

    fn note_run(&mut self, cron: &CronJob, job: &Meta) {
        if let Some(notes) = self.notes(cron) {
            (notes.newest_run, notes.edit) = (notes.newest_run.max(cron.minute_of(job)), Edit::None);
        }
    }

    /// `None` before the handlers have seen the CronJob, and after it is gone.
    fn notes(&mut self, cron: &CronJob) -> Option<&mut Notes> {
        self.notes.get_mut(&cron.meta.uid)
    }

    /// A Job in another namespace can name any UID.
    fn jobs_of(&self, cron: &CronJob) -> Vec<Arc<Job>> {
        let mut jobs = self.jobs_by_owner.get(&cron.meta.uid);
        jobs.retain(|job| job.meta.namespace == cron.meta.namespace);
        jobs
    }

    fn is_first_report(&mut self, cron: &CronJob, due: i64) -> bool {
        self.notes(cron).is_some_and(|notes| notes.reported.replace(due) != Some(due))
    }
}
