//! Jobs and CronJobs.

use batch::{
    cron_job::{self, CronJobOptions},
    job::{self, JobOptions},
};
use clap::Args;
use futures::FutureExt;

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

pub(super) const JOB: Descriptor = Descriptor {
    name: "job-controller",
    alias: Some("job"),
    probe: "job",
    title: "Jobs",
    component: ("job", "Jobs. Turn off the stock controller in every kube-controller-manager first."),
    lease_group: Some("batch"),
    service_account: Some("job-controller"),
    permissions: &[
        P::read("batch", "jobs", "get list watch"),
        P::read("", "pods", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("batch", "jobs/status", "update"),
        P::write("batch", "jobs/finalizers", "update").because("A pod blocks its owner's foreground deletion"),
        P::write("", "pods", "create patch delete"),
        EVENTS,
    ],
    flags: JobOptions::augment_args,
    metrics: job::register_metrics,
    start: |context, settings| Ok(settings.options::<JobOptions>()?.start(context, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const CRON_JOB: Descriptor = Descriptor {
    name: "cronjob-controller",
    alias: Some("cronjob"),
    probe: "cronjob",
    title: "CronJobs",
    component: ("cronjob", "CronJobs. Turn off the stock controller in every kube-controller-manager first."),
    lease_group: Some("batch"),
    service_account: Some("cronjob-controller"),
    permissions: &[
        P::read("batch", "cronjobs", "list watch"),
        P::read("batch", "jobs", "get list watch"),
        P::read("", "pods", "list watch").because("Shows whether the stock controller is running too"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("batch", "cronjobs/status", "update"),
        P::write("batch", "cronjobs/finalizers", "update").because("A Job blocks its owner's foreground deletion"),
        P::write("batch", "jobs", "create delete"),
        EVENTS,
    ],
    flags: CronJobOptions::augment_args,
    metrics: cron_job::register_metrics,
    start: |context, settings| Ok(settings.options::<CronJobOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};
