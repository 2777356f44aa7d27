//! The life of the process, in this order:
//!
//! 1. Check every flag and file, so that a mistake costs no Lease.
//! 2. Serve the probes, which must answer while the API server is away.
//! 3. Connect, learn the server's release, and let every controller subscribe before any task runs, so each shared
//!    watch knows all its users.
//! 4. Each [`LeaseGroup`] stands by until it leads.
//! 5. On a signal, groups end their writes and release their Leases. Only then are the queued events written.
//!
//! If the server's history is rewound or its release changes, the process stops as on a signal and then starts afresh.
//!
//! A group that loses its Lease, or whose controller fails, ends the process without waiting for the other tasks.

use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, FromArgMatches};
use election::Election;
use metrics::Readiness;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};

use crate::{
    cli::Cli,
    component::Component,
    contexts::{Contexts, shared_and_scheduler},
    descriptor::Settings,
    endpoints,
    holder::Description,
    lease_group::LeaseGroup,
    leases::Members,
    plan::Plan,
    release, runtime, selection, upstream,
};

/// How long queued events may delay the exit.
const FLUSH_TIME: Duration = Duration::from_secs(2);

pub(crate) enum Ending {
    Stopped,
    /// The server has lost changes that this process saw, or follows other rules now. Nothing remembered can be trusted.
    Outdated,
}

pub(crate) async fn run(cli: Cli, flags: ArgMatches) -> Result<Ending> {
    runtime::exit_on_panic();
    upstream::check_flags(&flags)?;
    let scheduler = scheduler::Options::from_arg_matches(&flags)?;
    if let Some(path) = &scheduler.write_config_to {
        let mut configuration = scheduler.load()?;
        cli.election.complete(&mut configuration);
        return configuration.write_to(path).map(|()| Ending::Stopped);
    }

    let mut plan = Plan::new(&cli, flags, &[], || scheduler.load())?;
    plan.fail_if_refused()?;
    plan.gates.warn_of_idle_ones();
    warn_of_idle_flags(&cli, plan.settings.scheduling.is_none() && scheduler.config.is_some());

    let mut signals = Signals::listen()?;
    let running = Readiness::new("running");
    let in_force = endpoints::InForce::default();
    let routes = endpoints::routes(&plan.selected, &in_force, &plan.settings, &cli);
    let opening = async {
        let server = serving::start(&cli.serving, routes).await?;
        let (shared, scheduler) = shared_and_scheduler(&cli, &plan.selected, plan.settings.scheduling.as_ref()).await?;
        let features = plan.narrow(release::assumed(release::of_server(shared.client()).await, &plan.overrides))?;
        plan.fail_if_refused()?;
        tracing::info!("deciding as Kubernetes {} does", features.release());
        anyhow::Ok((server, Contexts::new(&cli, &plan.selected, shared, scheduler).await?))
    };
    let (_server, mut contexts) = tokio::select! {
        opened = opening => opened?,
        () = signals.next() => return Ok(Ending::Stopped),
    };
    let mut groups = plan.groups()?;
    let Plan { overrides, gates, selected, settings, .. } = plan;
    in_force.get_or_init(|| (selected.clone(), settings.features));
    if cli.component == Component::Sternpost {
        selection::log_left_out(&cli.controllers, &selected);
    }
    selected.iter().for_each(|controller| (controller.metrics)());
    groups.iter_mut().for_each(|group| drop(group.election.take_if(|_| cli.shadow)));
    if !gates.streaming_lists() {
        contexts.shared.disable_streaming_lists();
    }
    let identity = election::identity() + stock_manager::STERNPOST_SUFFIX;
    if cli.component == Component::ControllerManager && !cli.shadow {
        contexts.give_way_to_other_replicas(&settings.lease_namespace);
    }
    let mut tasks = start(groups, &identity, &settings, &contexts, &cli)?;
    running.set(true);
    let ending = tokio::select! {
        Some(failure) = tasks.join_next() => return failure?.map(|()| Ending::Stopped),
        evidence = contexts.shared.rewound() => {
            tracing::warn!("starting afresh, as the server's history may have been rewound: {evidence}");
            Ending::Outdated
        }
        release = release::changed(contexts.shared.client(), &overrides, settings.features) => {
            tracing::info!("starting afresh, as the API server is now Kubernetes {release}");
            Ending::Outdated
        }
        () = signals.next() => Ending::Stopped,
    };

    tracing::info!("stopping");
    running.set(false);
    let outcome = tokio::select! {
        outcome = stop(tasks, &contexts) => outcome.map(|()| ending),
        () = signals.next() => Ok(Ending::Stopped),
    };
    if cli.shadow {
        shadow::log_summary();
    }
    outcome
}

fn warn_of_idle_flags(cli: &Cli, has_idle_config: bool) {
    if has_idle_config {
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

/// Returns the groups' tasks. Until the process is told to stop, each ends only with an error.
fn start(
    groups: Vec<Members>,
    identity: &str,
    settings: &Settings,
    contexts: &Contexts,
    cli: &Cli,
) -> Result<JoinSet<Result<()>>> {
    let mut tasks = JoinSet::new();
    let elections = groups.iter().any(|group| group.election.is_some()).then(runtime::for_elections).transpose()?;
    for Members { controllers, election } in groups {
        let client = contexts.lease_client(controllers[0]);
        let description = Description::new(&client, &controllers, settings.features, cli);
        let elect = |membership| Election::new(&client, identity, membership, description.text());
        let mut group = LeaseGroup::new(election.map(elect).transpose()?.zip(elections.clone()), cli.shadow);
        for &controller in &controllers {
            group.start(controller, contexts.of(controller), settings)?;
        }
        tasks.spawn(group.run(identity.into(), description));
    }
    Ok(tasks)
}

async fn stop(tasks: JoinSet<Result<()>>, contexts: &Contexts) -> Result<()> {
    contexts.shared.stop();
    let outcomes = tasks.join_all().await;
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
