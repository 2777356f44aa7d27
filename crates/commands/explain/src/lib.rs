//! `sternpost explain` and `sternpost what-if`. They only read, and the controllers' own rules reach every verdict.
//!
//! ```text
//!                                    ┌─ pod ─────────────────────────▶ placement ─────────────┐
//! API server ───────────┐            ├─ workload, service, autoscaler ▶ the controllers' rules ─┤
//!                       ├▶ cluster ──┼─ volume ──────────────────────▶ attach-detach ─────────┼▶ Answer
//! a dump ─▶ documents ──┘            └─ what_if, delete ─────────────▶ a simulated cluster ───┘
//! ```

mod autoscaler;
mod cluster;
mod delete;
mod diagnosis;
mod documents;
mod json;
mod object;
mod output;
mod pod;
#[cfg(test)]
mod questions;
mod scheduling;
mod service;
mod simulation;
mod volume;
mod what_if;
mod workload;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cluster::Source;
use crate::diagnosis::Question;
pub use crate::output::{Answer, Format, Page, Warnings, complain, count, some_of};

const NO: u8 = 1;
const ERROR: u8 = 2;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say why a pod, workload, Service, autoscaler or volume is as it is, or what a delete would take with it
    #[command(args_override_self = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
    Explain {
        #[command(subcommand)]
        subject: Option<Subject>,
        #[command(flatten)]
        object: object::Args,
        #[command(flatten)]
        scheduler: scheduling::Options,
        #[command(flatten)]
        common: Common,
    },
    /// Predict where pods would go after applying manifests, draining nodes or adding some
    WhatIf {
        #[command(flatten)]
        changes: what_if::Args,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Debug, clap::Subcommand)]
pub enum Subject {
    /// Every reason against every node, the smallest change that would help, the scores, and what its status shows
    #[command(visible_aliases = ["pods", "po"])]
    Pod(pod::Args),
    /// What a delete would remove and keep, or what a deletion is waiting for
    Delete(delete::Args),
    /// Where a volume is wanted, attached and in use, and what it is waiting for
    #[command(visible_alias = "pv")]
    Volume(volume::Args),
}

#[derive(Debug, clap::Args)]
pub struct Common {
    #[command(flatten)]
    source: cluster::Options,

    /// The form of the answer. Only `explain delete` can draw
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// Prints the answer. Exits with 0 for yes, 1 when something does not fit or is blocked, and 2 for an error.
pub async fn run(command: Command) -> ExitCode {
    let mut warnings = Warnings::default();
    let answer = answer(&command, &mut warnings).await;
    warnings.print();
    match answer.and_then(|answer| answer.print(&warnings)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(NO),
        Err(error) => {
            complain("error", &format!("{error:#}"));
            ExitCode::from(ERROR)
        }
    }
}

async fn answer(command: &Command, warnings: &mut Warnings) -> Result<Answer> {
    let (Command::Explain { common, .. } | Command::WhatIf { common, .. }) = command;
    if common.output == Format::Dot && !matches!(command, Command::Explain { subject: Some(Subject::Delete(_)), .. }) {
        bail!("only `explain delete` has -o dot");
    }
    let (source, format) = (Source::open(&common.source).await?, common.output);
    match command {
        Command::Explain { subject, object, scheduler, .. } => match subject {
            None => object::explain(object, scheduler, &source, format, warnings).await,
            Some(_) if object.is_given() => bail!("expected one KIND/NAME, such as deployment/web"),
            Some(Subject::Pod(args)) => {
                pod::explain(&Question { source: &source, scheduler, name: args.name()?, format }, warnings).await
            }
            Some(Subject::Delete(args)) => delete::explain(args, &source, format, warnings).await,
            Some(Subject::Volume(args)) => volume::explain(args, &source, format, warnings).await,
        },
        Command::WhatIf { changes, .. } => what_if::predict(changes, &source, format, warnings).await,
    }
}
