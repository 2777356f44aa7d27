//! `sternpost migrate`: migrates resources once, without the StorageVersionMigration API.

mod display;
mod encryption_config;
mod rotation;
mod targets;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use backon::Retryable;
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use client::{Client, Config, ConnectionFlags};
use tokio::signal::unix::{SignalKind, signal};

use self::display::{ProgressDisplay, complain, report, say};
use self::encryption_config::EncryptionConfig;
use self::rotation::Rotation;
use crate::engine::{CONCURRENCY, Engine, Run, concurrency_range, crd};
use crate::names::Target;
use crate::plan::{BACKOFF, Migration, Settings, retry_delay};
use crate::servers::Survey;

const OBJECTS_LEFT: u8 = 1;
const NOT_STARTED: u8 = 2;
const INTERRUPTED: u8 = 130;

/// How often the command starts, if API servers restart or reload their keys while it works.
const MAX_STARTS: u32 = 5;
/// How often the last check of the servers and of every resource is tried.
const MAX_PROOFS: u32 = 20;

/// Rewrite stored objects in their current storage version, under the current encryption key
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Resources, named as for kubectl: secrets, deploy, widgets.example.com; or '*.GROUP' or '*.*'
    #[arg(value_name = "RESOURCE", value_delimiter = ',')]
    #[arg(required_unless_present_any = ["stale_crds", "expect_config"])]
    resources: Vec<String>,

    /// Require this EncryptionConfiguration on every API server. Without a RESOURCE, migrate all that it names
    #[arg(long, value_name = "FILE")]
    expect_config: Option<PathBuf>,

    /// Require this key ID, as the KMS v2 plugin reports it, on every API server
    #[arg(long, value_name = "ID", conflicts_with = "ignore_encryption")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    expect_kms_key_id: Vec<String>,

    /// An API server's own address, to check it if the cluster publishes none that can be reached
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = https_address)]
    check_server: Vec<String>,

    /// An API server that cannot be checked, and that you know to have the new key or to be gone; or 'all'
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    vouch_for: Vec<String>,

    /// Migrate the storage version only. Success then says nothing about keys
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value_t = false, default_missing_value = "true", hide_default_value = true)]
    #[arg(hide_possible_values = true, conflicts_with = "expect_config")]
    ignore_encryption: bool,

    /// Also migrate every CRD with more than one stored version
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value_t = false, default_missing_value = "true", hide_default_value = true)]
    #[arg(hide_possible_values = true)]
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

    /// The API servers' --request-timeout, which is how long a write in the old form is waited for
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = request_timeout)]
    server_request_timeout: Duration,
}

fn https_address(typed: &str) -> Result<String, &'static str> {
    typed.starts_with("https://").then(|| typed.to_owned()).ok_or("it must start with https://")
}

fn request_timeout(typed: &str) -> Result<Duration, String> {
    let timeout = model::parse_go_duration(typed).map_err(|error| error.to_string())?;
    if timeout.is_zero() { Err("it must be more than 0".to_owned()) } else { Ok(timeout) }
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
    let expected = args.expect_config.as_deref().map(EncryptionConfig::read).transpose()?;
    anyhow::ensure!(
        args.stale_crds || expected.is_some() || !args.resources.is_empty(),
        "name a resource, or pass --stale-crds or --expect-config"
    );
    let config = Config::for_command(&args.connection)?;
    let settings = Settings {
        concurrency: args.concurrency.into(),
        give_up_after: Some(args.give_up_after).filter(|limit| !limit.is_zero()),
        dry_run: args.dry_run,
        request_timeout: args.server_request_timeout,
    };
    let engine = Engine::new(Client::new(&config, None).await?, settings);

    let targets = targets::resolve(&engine.client, &args.resources, args.stale_crds, expected.as_ref()).await?;
    if targets.is_empty() {
        say("no CRD has more than one stored version");
        return Ok(ExitCode::SUCCESS);
    }
    let mut rotation = Rotation {
        expected: expected.as_ref(),
        expected_key_ids: &args.expect_kms_key_id,
        vouched_for: &args.vouch_for,
        ignore_encryption: args.ignore_encryption,
        ..Rotation::default()
    };
    // Seeing every CRD now lets their waits run side by side.
    for target in &targets {
        if let Ok(Some(definition)) = crd::read(&engine, target).await {
            definition.note(&engine.crd_edits);
            rotation.stale_crds.extend(definition.is_stale().then(|| target.clone()));
            rotation.versioned_crds.extend(definition.has_several_versions().then(|| target.clone()));
        }
    }
    let succeeded = Command { args, engine, targets, rotation }.run().await.unwrap_or_else(|failure| {
        say(format_args!("FAILED: {failure}"));
        false
    });
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::from(OBJECTS_LEFT) })
}

struct Command<'a> {
    args: &'a Args,
    engine: Engine,
    targets: Vec<Target>,
    rotation: Rotation<'a>,
}

impl Command<'_> {
    /// Whether every resource is migrated, or what stands in the way of all.
    async fn run(&self) -> Result<bool, String> {
        let mut before = self.survey().await?;
        let mut has_new_key = vec![false; self.targets.len()];
        for _ in 0..MAX_STARTS {
            let mut runs = self.migrate(&before).await;
            if self.args.dry_run || !runs.iter().any(Run::has_succeeded) {
                return Ok(self.report(runs.iter().map(|run| (run, Ok(None)))));
            }
            let after = self.prove(&mut runs).await?;
            let mut keys = Vec::new();
            for (run, has_new_key) in runs.iter().zip(&mut has_new_key) {
                let doubt = self.rotation.doubt(run.target(), &run.migration.tally(), &before, &after);
                *has_new_key |= doubt.is_none();
                // An earlier start may have shown the new key, but nothing excuses a server that is not using it.
                let doubt = doubt.filter(|doubt| !*has_new_key || *doubt == rotation::KEY_ID_NOT_ADOPTED);
                keys.push((run, self.key(run, doubt, &before, &after)));
            }
            let mut concerned = self
                .targets
                .iter()
                .filter(|target| self.rotation.concerns(target, &before) || self.rotation.concerns(target, &after));
            if concerned.all(|target| after.continues(&before, &target.to_string())) {
                return Ok(self.report(keys.into_iter()));
            }
            complain("an API server has restarted or reloaded its keys; starting over");
            if after.configuration() != before.configuration() {
                has_new_key.fill(false);
            }
            before = after;
        }
        Err("the API servers keep restarting or reloading their keys; run this again when they have settled".into())
    }

    /// Waits out an outage. Fails if the servers cannot be trusted with the migration.
    async fn survey(&self) -> Result<Survey, String> {
        let began = Instant::now();
        let survey = (|| Survey::take(&self.engine, &self.targets, &self.args.check_server))
            .retry(BACKOFF)
            .when(|_| self.engine.settings.give_up_after.is_none_or(|limit| began.elapsed() < limit))
            .notify(|fault, _| complain(format_args!("checking the API servers; last error: {}", fault.message)));
        let survey = survey.await.map_err(|fault| format!("gave up: {}", fault.message))?;
        self.rotation.objection(&survey, &self.targets).map_or(Ok(survey), Err)
    }

    /// Rewrites every resource before it waits for any, so that the waits overlap the work.
    async fn migrate(&self, survey: &Survey) -> Vec<Run> {
        let mut runs = Vec::new();
        for target in &self.targets {
            let mut run = self.engine.start(target.clone(), None, Duration::ZERO);
            if !self.args.ignore_encryption {
                run.migration.outwait(survey.drained_at(&target.to_string(), self.args.server_request_timeout));
            }
            run.work(Migration::is_draining, &mut ProgressDisplay::of(target)).await;
            runs.push(run);
        }
        for run in &mut runs {
            run.work(|_| false, &mut ProgressDisplay::of(run.target())).await;
        }
        runs
    }

    /// Checks the servers and then every resource again, since etcd may have been restored after the first was done.
    async fn prove(&self, runs: &mut [Run]) -> Result<Survey, String> {
        let mut setback = String::new();
        for failures in 0..MAX_PROOFS {
            if failures > 0 {
                tokio::time::sleep(retry_delay(failures)).await;
            }
            let (survey, mut holds) = (self.survey().await?, true);
            for run in &mut *runs {
                if !run.recheck(&mut ProgressDisplay::of(run.target())).await {
                    let error = run.migration.last_interruption().map(|error| format!("; last error: {error}"));
                    (holds, setback) = (false, format!("{}{}", run.target(), error.unwrap_or_default()));
                }
            }
            if holds {
                return Ok(survey);
            }
        }
        Err(format!("gave up: the last check was interrupted {MAX_PROOFS} times, most recently for {setback}"))
    }

    /// What is known of the key that a resource is under. It is an error if that may be the old one.
    fn key(&self, run: &Run, doubt: Option<&str>, before: &Survey, after: &Survey) -> Result<Option<String>, String> {
        let expected = self.rotation.expected.and_then(|config| config.key_for(run.target()));
        let conclusion = after.conclusion(before, &run.target().to_string(), expected.as_deref());
        match doubt {
            Some(doubt) => Err(format!("{conclusion}; {doubt}")),
            None => Ok((!self.args.ignore_encryption).then_some(conclusion)),
        }
    }

    fn report<'a>(&self, results: impl Iterator<Item = (&'a Run, Result<Option<String>, String>)>) -> bool {
        let mut migrated = 0;
        for (run, key) in results {
            migrated += usize::from(run.has_succeeded() && key.is_ok());
            report(run.target(), &run.migration, key, self.args.dry_run);
        }
        if self.targets.len() > 1 {
            let verb = if self.args.dry_run { "can be" } else { "are" };
            say(format_args!("{migrated} of {} resources {verb} migrated", self.targets.len()));
        }
        migrated == self.targets.len()
    }
}
