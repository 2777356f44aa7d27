//! Jobs and CronJobs.

pub mod cron_job;
#[cfg(test)]
mod fixtures;
pub mod job;
mod time;
