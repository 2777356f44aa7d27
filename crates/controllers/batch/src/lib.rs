//! Jobs and CronJobs.

mod cron_job;
#[cfg(test)]
mod fixtures;
mod job;
mod time;

pub use cron_job::CronJobOptions;
pub use job::JobOptions;
