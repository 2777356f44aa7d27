//! What the cluster does not record about a CronJob.

#[derive(Default)]
pub(super) struct Notes {
    /// The minute of its newest Job, which may be deleted before a status has it. Kubernetes announces none of its own.
    pub(super) newest_run: Option<i64>,
    /// The last time that an event has reported as not run.
    pub(super) reported: Option<i64>,
    pub(super) edit: Edit,
}

/// Changing the schedule does not by itself run a time that has passed. Any later change does, as in Kubernetes.
#[derive(Clone, Copy, Default)]
pub(super) enum Edit {
    #[default]
    None,
    New,
    SeenAt(i64),
}

impl Notes {
    /// A minute in the future is that of a Job that someone else named, and would hide every real run.
    pub(super) fn newest_run(&mut self, now: i64) -> Option<i64> {
        self.newest_run.take_if(|minute| *minute > now / 60);
        self.newest_run
    }

    /// The time before which nothing is started.
    pub(super) fn earliest(&mut self, now: i64) -> Option<i64> {
        if let Edit::New = self.edit {
            self.edit = Edit::SeenAt(now);
        }
        if let Edit::SeenAt(time) = self.edit { Some(time) } else { None }
    }
}
