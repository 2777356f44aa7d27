//! Sees whether the cluster deletes each Job that expires. A Job that goes early may have been deleted by anyone.

use std::collections::HashMap;
use std::sync::Arc;

use informer::{Event, Subscription, WorkQueue};
use jiff::Timestamp;
use metrics::{Heartbeat, Readiness};
use model::Uid;
use shadow::{Comparison, Deed, Sighting};

use super::job::{Expiry, Job};
use super::{CONTROLLER, LONGEST_WAIT};

struct Shadow {
    /// Those that have yet to expire.
    jobs: HashMap<Uid, Arc<Job>>,
    timers: WorkQueue<Uid>,
    /// The value is whether the Job has been deleted.
    comparison: Comparison<Uid, bool>,
}

pub(super) async fn run(mut events: Subscription<Job>, readiness: Readiness) -> anyhow::Result<()> {
    let mut shadow = Shadow { jobs: HashMap::new(), timers: WorkQueue::new(), comparison: Comparison::new(CONTROLLER) };
    let heartbeat = Heartbeat::new(CONTROLLER);
    loop {
        tokio::select! {
            event = events.recv() => match event {
                Event::Updated { old, new } if new.meta.deleting => shadow.deleted(&old),
                Event::Deleted(job) => shadow.deleted(&job),
                Event::Added(job) | Event::Updated { new: job, .. } => shadow.look_at(job),
                Event::Synced => readiness.set(true),
                Event::CaughtUp(_) | Event::Failed(_) => {}
            },
            uid = shadow.timers.next() => {
                shadow.timers.succeeded(&uid);
                if let Some(job) = shadow.jobs.remove(&uid) {
                    shadow.look_at(job);
                }
            }
            uid = shadow.comparison.due() => shadow.comparison.lapse(&uid),
            () = heartbeat.probed() => {}
        }
    }
}

impl Shadow {
    fn look_at(&mut self, job: Arc<Job>) {
        let (uid, expiry) = (job.meta.uid.clone(), job.expiry(Timestamp::now()));
        self.forget(&uid);
        self.compare(&job, false, expiry == Expiry::Reached);
        if let Expiry::In(wait) = expiry {
            self.timers.add_after(uid.clone(), wait.min(LONGEST_WAIT));
            self.jobs.insert(uid, job);
        }
    }

    fn deleted(&mut self, before: &Job) {
        self.forget(&before.meta.uid);
        let expired = before.expiry(Timestamp::now()) == Expiry::Reached;
        self.compare(before, expired, expired);
    }

    fn forget(&mut self, uid: &Uid) {
        self.timers.forget(uid);
        self.jobs.remove(uid);
    }

    fn compare(&mut self, job: &Job, deleted: bool, expired: bool) {
        let sighting = Sighting { was: false, is: deleted, would: expired.then_some(true) };
        self.comparison.track(job.meta.uid.clone(), sighting, |_| Deed::new("delete the expired Job", &job.meta));
    }
}
