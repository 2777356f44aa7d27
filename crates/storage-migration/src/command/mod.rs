//! `sternpost migrate`: migrates resources once, without the StorageVersionMigration API.

mod display;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use client::{Client, Config, ConnectionFlags};
use tokio::signal::unix::{SignalKind, signal};

use self::display::{Meter, complain, report};
use crate::engine::{CONCURRENCY, Engine, concurrency_range, crd};
use crate::names::{self, Entry, Target};
use crate::plan::Settings;

const OBJECTS_LEFT: u8 = 1;
const NOT_STARTED: u8 = 2;
const INTERRUPTED: u8 = 130;

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// Rewrite stored objects in their current storage version, under the current encryption key
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Resources, named as for kubectl: secrets, deploy, widgets.example.com
    #[arg(value_name = "RESOURCE", value_delimiter = ',', required_unless_present = "stale_crds")]
    resources: Vec<String>,

    /// Also migrate every CRD with more than one stored version
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(
        default_value_t = false,
        default_missing_value = "true",
        hide_default_value = true,
        hide_possible_values = true
    )]
    stale_crds: bool,

    /// Have the server check every rewrite, and store nothing
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value = "false", default_missing_value = "true", hide_default_value = true)]
    #[arg(value_parser = dry_run_modes())]
    dry_run: bool,

    #[command(flatten)]
    connection: ConnectionFlags,

    /// How many rewrites to have in flight
    #[arg(long, value_name = "N", default_value_t = CONCURRENCY, value_parser = concurrency_range())]
    concurrency: u16,

    /// Fail a resource that makes no progress for this long; 0 never does
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = model::parse_go_duration)]
    give_up_after: Duration,
}

/// Takes kubectl's spellings too.
fn dry_run_modes() -> impl TypedValueParser<Value = bool> {
    PossibleValuesParser::new(["true", "false", "server", "none"]).map(|mode| mode == "true" || mode == "server")
}

/// Runs the command and returns its exit code.
pub async fn run(args: Args) -> ExitCode {
    let outcome = tokio::select! {
        biased;
        interruption = interrupted() => interruption.map(|()| {
            complain("interrupted; nothing is lost, and it is safe to run this again");
            ExitCode::from(INTERRUPTED)
        }),
        outcome = migrate_all(&args) => outcome,
    };
    outcome.unwrap_or_else(|error| {
        complain(format_args!("error: {error:#}"));
        ExitCode::from(NOT_STARTED)
    })
}

async fn interrupted() -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn migrate_all(args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(args.stale_crds || !args.resources.is_empty(), "name a resource, or pass --stale-crds");
    let config = Config::for_command(&args.connection).await?;
    let patience = Some(args.give_up_after).filter(|patience| !patience.is_zero());
    let settings = Settings { concurrency: args.concurrency.into(), patience, dry_run: args.dry_run };
    let engine = Engine::new(Client::new(&config, None).await?, settings);

    let targets = targets(args, &engine.client).await?;
    if targets.is_empty() {
        display::say("no CRD has more than one stored version");
    }
    // Seeing every CRD now lets their waits run side by side.
    for target in &targets {
        if let Ok(Some(definition)) = crd::read(&engine, target).await {
            definition.note(&engine.sightings);
        }
    }
    let mut failed = 0;
    for target in &targets {
        failed += usize::from(!migrate(&engine, target, args.dry_run).await);
    }
    if targets.len() > 1 {
        let verb = if args.dry_run { "can be" } else { "are" };
        display::say(format_args!("{} of {} resources {verb} migrated", targets.len() - failed, targets.len()));
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::from(OBJECTS_LEFT) })
}

/// Every resource that the arguments name, once.
async fn targets(args: &Args, client: &Client) -> anyhow::Result<Vec<Target>> {
    let discovery = client.discover().await.context("cannot learn what the server serves")?;
    let entries: Vec<_> = discovery.resources.iter().map(Entry::from).collect();
    let named = args.resources.iter().map(|typed| names::resolve(typed, &entries));
    let mut wanted = named.collect::<Result<Vec<_>, _>>().map_err(|unresolved| {
        let silent: Vec<_> = discovery.failed.iter().map(|(group, version)| format!("{group}/{version}")).collect();
        if silent.is_empty() {
            anyhow!(unresolved)
        } else {
            anyhow!("{unresolved} ({} did not answer)", silent.join(", "))
        }
    })?;
    if args.stale_crds {
        wanted.extend(crd::stale(client).await.context("cannot list CRDs")?);
    }
    Ok(names::distinct(wanted))
}

/// Whether the migration succeeded.
async fn migrate(engine: &Engine, target: &Target, dry_run: bool) -> bool {
    let mut run = engine.start(target.clone(), None, Duration::ZERO);
    let mut meter = Meter::new(target);
    loop {
        run.work_for(REDRAW_EVERY).await;
        if let Some(verdict) = run.migration.verdict() {
            drop(meter);
            report(target, &run.migration, dry_run);
            return verdict.is_ok();
        }
        meter.show(&run.migration);
    }
}
