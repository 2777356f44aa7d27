//! The life of the process, in this order:
//!
//! 1. Check every flag and file, so that a mistake costs no Lease.
//! 2. Serve the probes, which must answer while the API server is away.
//! 3. Connect, and let every controller subscribe before any task runs, so each shared watch knows all its users.
//! 4. Each [`Team`] stands by until it leads.
//! 5. On a signal, teams end their writes and release their Leases. Only then are the queued events written.
//!
//! If the server's history is rewound, the process stops as on a signal and then starts afresh.
//!
//! A team that loses its Lease, or whose controller fails, ends the process without waiting for the other teams.

use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::ArgMatches;
use election::Election;
use futures::FutureExt;
use metrics::Readiness;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};

use crate::{
    cli::Cli,
    contexts::Contexts,
    endpoints,
    leases::Family,
    runtime,
    selection::{self, Controller},
    team::Team,
    upstream::{self, Gates},
};

/// How long queued events may delay the exit.
const FLUSH_TIME: Duration = Duration::from_secs(2);

pub(crate) enum Ending {
    Stopped,
    /// The server has lost changes that this process saw, so nothing that it remembers can be trusted.
    Rewound,
}

pub(crate) async fn run(mut cli: Cli, matches: &ArgMatches) -> Result<Ending> {
    runtime::exit_on_panic();
    upstream::check_flags(matches)?;
    if let Some(path) = &cli.scheduler.write_config_to {
        return load_scheduling(&cli)?.write_to(path).map(|()| Ending::Stopped);
    }

    let runs_everything = cli.shadow && cli.controllers.is_empty();
    let selected = if runs_everything {
        Controller::ALL.into_iter().filter(|it| it.is_in_bare_shadow()).collect()
    } else {
        selection::select(&cli.controllers)?
    };
    let gates = Gates::resolve(&cli.feature_gates, &selected)?;
    cli.attach_detach.portworx_unregistered = gates.portworx_unregistered;
    let scheduling = selected.contains(&Controller::Scheduler).then(|| load_scheduling(&cli)).transpose()?;
    let mut families = cli.election.families(&selected, scheduling.as_ref())?;
    for family in &mut families {
        let is_off =
            family.controllers == [Controller::GarbageCollector] && !cli.garbage_collector.enable_garbage_collector;
        family.election.take_if(|_| cli.shadow || is_off);
    }
    warn_of_idle_flags(&cli, scheduling.is_some());

    let mut signals = Signals::listen()?;
    let running = Readiness::new("running");
    let opening = async {
        let server = serving::start(&cli.serving, endpoints::routes(&cli, &selected, scheduling.as_ref())).await?;
        anyhow::Ok((server, Contexts::connect(&cli, &selected, scheduling.as_ref()).await?))
    };
    let (_server, contexts) = tokio::select! {
        opened = opening => opened?,
        () = signals.next() => return Ok(Ending::Stopped),
    };
    if !gates.streaming_lists {
        contexts.shared.disable_streaming_lists();
    }
    let mut teams = start(&cli, families, scheduling.as_ref(), &contexts)?;
    running.set(true);
    let ending = tokio::select! {
        Some(failure) = teams.join_next() => return failure?.map(|()| Ending::Stopped),
        evidence = contexts.shared.rewound() => {
            tracing::warn!("starting afresh, as the server's history may have been rewound: {evidence}");
            Ending::Rewound
        }
        () = signals.next() => Ending::Stopped,
    };

    tracing::info!("stopping");
    running.set(false);
    let outcome = tokio::select! {
        outcome = stop(teams, &contexts) => outcome.map(|()| ending),
        () = signals.next() => Ok(Ending::Stopped),
    };
    if cli.shadow {
        shadow::log_summary();
    }
    outcome
}

fn load_scheduling(cli: &Cli) -> Result<scheduler::Configuration> {
    let mut configuration = cli.scheduler.load()?;
    cli.election.complete(&mut configuration);
    Ok(configuration)
}

fn warn_of_idle_flags(cli: &Cli, is_scheduling: bool) {
    if !is_scheduling && cli.scheduler.config.is_some() {
        tracing::warn!("--config has no effect: the scheduler is off");
    }
    if cli.shadow && cli.election.leader_elect == Some(true) {
        tracing::warn!("--leader-elect has no effect: a shadow takes no Lease");
    }
    if cli.shadow && cli.connection.uses_service_accounts() {
        tracing::warn!("--use-service-account-credentials has no effect: a shadow asks for no tokens");
    }
    cli.connection.warn_of_idle_flags();
}

/// Returns the teams' tasks. Until the process is told to stop, each ends only with an error.
fn start(
    cli: &Cli,
    families: Vec<Family>,
    scheduling: Option<&scheduler::Configuration>,
    contexts: &Contexts,
) -> Result<JoinSet<Result<()>>> {
    use storage_migration::{migrator, version_gc};

    let (identity, mut teams) = (election::identity(), JoinSet::new());
    let elections = families.iter().any(|family| family.election.is_some()).then(runtime::for_elections).transpose()?;
    for Family { controllers, election } in families {
        let elect = |membership| Election::new(&contexts.lease_client(controllers[0]), &identity, membership);
        let mut team = Team::new(election.map(elect).transpose()?.zip(elections.clone()), cli.shadow);
        for &controller in &controllers {
            team.start(controller, contexts.of(controller), |context| {
                Ok(match controller {
                    Controller::Scheduler => {
                        scheduler::start(context, scheduling.context("it has no configuration")?)?.boxed()
                    }
                    Controller::GarbageCollector => garbage_collector::start(context, &cli.garbage_collector)?.boxed(),
                    Controller::AttachDetach => {
                        attach_detach::start(context, &cli.attach_detach, cli.election.namespace())?.boxed()
                    }
                    Controller::NodeTtl => ttl::node::start(context).boxed(),
                    Controller::TtlAfterFinished => ttl::finished::start(context, &cli.ttl_after_finished).boxed(),
                    Controller::ReplicaSet => cli.replica_set.start(context).boxed(),
                    Controller::ReplicationController => cli.replication_controller.start(context).boxed(),
                    Controller::Migrator => migrator::start(context, &cli.migrator)?.boxed(),
                    Controller::StorageVersionGc => version_gc::start(context, &cli.storage_version_gc)?.boxed(),
                })
            })?;
        }
        teams.spawn(team.run(identity.clone()));
    }
    Ok(teams)
}

async fn stop(teams: JoinSet<Result<()>>, contexts: &Contexts) -> Result<()> {
    contexts.shared.stop();
    let outcomes = teams.join_all().await;
    if tokio::time::timeout(FLUSH_TIME, contexts.flush_events()).await.is_err() {
        tracing::warn!("some events were not written");
    }
    outcomes.into_iter().collect()
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
