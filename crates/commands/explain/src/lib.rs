//! `sternpost explain` and `sternpost what-if`. They only read, and the controllers' own cores reach every verdict.
//!
//! ```text
//! API server ──────────────┐             ┌─ pod, what_if ─▶ placement ─────────┐
//!                          ├─▶ cluster ──┼─ delete ───────▶ garbage-collector ─┼─▶ Answer: text, JSON, DOT
//! a dump ──▶ documents ────┘             └─ volume ───────▶ attach-detach ─────┘
//! ```

mod cluster;
mod delete;
mod documents;
mod output;
mod pod;
mod scheduling;
mod volume;
mod what_if;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cluster::Source;
pub use crate::output::{Answer, Format, Page, Warnings, complain, count, some_of};

const NO: u8 = 1;
const ERROR: u8 = 2;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say why a pod fits or does not, what a delete would take with it, or what a volume waits for
    #[command(args_override_self = true)]
    Explain {
        #[command(subcommand)]
        subject: Subject,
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
    /// Every reason against every node, the smallest change that would help, and the scores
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
    if common.output == Format::Dot && !matches!(command, Command::Explain { subject: Subject::Delete(_), .. }) {
        bail!("only `explain delete` has -o dot");
    }
    let (source, format) = (Source::open(&common.source).await?, common.output);
    match command {
        Command::Explain { subject: Subject::Pod(args), .. } => pod::explain(args, &source, format, warnings).await,
        Command::Explain { subject: Subject::Delete(args), .. } => {
            delete::explain(args, &source, format, warnings).await
        }
        Command::Explain { subject: Subject::Volume(args), .. } => {
            volume::explain(args, &source, format, warnings).await
        }
        Command::WhatIf { changes, .. } => what_if::predict(changes, &source, format, warnings).await,
    }
}
