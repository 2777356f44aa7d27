//! The life of the process: check the flags, connect, start the controllers, and stop.
//!
//! Every controller subscribes before any task runs, so each shared watch knows all its users when it first lists.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::ArgMatches;
use client::Rate;
use informer::Context;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};

use crate::{
    cli::Cli,
    connect::{self, connect},
    selection::{self, Controller},
    upstream::{self, Gates},
};

/// How long queued events may delay the exit.
const FLUSH_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn run(mut cli: Cli, matches: &ArgMatches) -> Result<()> {
    exit_on_panic();
    ensure!(
        cli.leader_elect != Some(true),
        "--leader-elect=true is not supported: run one replica, with --leader-elect=false"
    );
    ensure!(cli.secure_port.unwrap_or(0) == 0, "--secure-port must be 0: no health or metrics endpoint is served");
    upstream::check_flags(matches)?;
    if let Some(path) = &cli.scheduler.write_config_to {
        return cli.scheduler.load(cli.leader_elect)?.write_to(path);
    }

    let selected = selection::select(&cli.controllers)?;
    let gates = Gates::resolve(&cli.feature_gates, &selected)?;
    cli.attach_detach.portworx_unregistered = gates.portworx_unregistered;
    let scheduling =
        selected.contains(&Controller::Scheduler).then(|| cli.scheduler.load(cli.leader_elect)).transpose()?;
    if scheduling.is_none() && cli.scheduler.config.is_some() {
        tracing::warn!("--config has no effect: the scheduler is off");
    }
    cli.connection.warn_of_idle_flags();
    if cli.leader_elect.is_none() {
        tracing::warn!("there is no leader election, so run one replica; --leader-elect=false silences this");
    }

    let mut signals = Signals::listen()?;
    let contexts = tokio::select! {
        contexts = Contexts::connect(&cli.connection, scheduling.as_ref(), selected == [Controller::Scheduler]) => contexts?,
        () = signals.next() => return Ok(()),
    };
    if !gates.streaming_lists {
        contexts.shared.disable_streaming_lists();
    }
    let mut running = start(&cli, &selected, scheduling.as_ref(), &contexts)?;
    tokio::select! {
        Some(failure) = running.join_next() => return Err(failure?),
        () = signals.next() => {}
    }

    tracing::info!("stopping");
    running.shutdown().await;
    let flush = async { tokio::join!(contexts.shared.recorder().flush(), contexts.scheduler.recorder().flush()) };
    tokio::select! {
        _ = flush => {}
        () = tokio::time::sleep(FLUSH_TIME) => tracing::warn!("some events were not written"),
        () = signals.next() => {}
    }
    Ok(())
}

/// Returns the controllers' tasks, each of which ends only with an error.
fn start(
    cli: &Cli,
    selected: &[Controller],
    scheduling: Option<&scheduler::Configuration>,
    contexts: &Contexts,
) -> Result<JoinSet<anyhow::Error>> {
    let mut running = JoinSet::new();
    for &controller in selected {
        let context = &contexts.shared.with_rate(cli.connection.rate().map(|rate| scale_rate(controller, rate)));
        let task = Task { controller, running: &mut running };
        match controller {
            Controller::Scheduler => {
                task.spawn(scheduler::start(&contexts.scheduler, scheduling.context("it has no configuration")?))
            }
            Controller::GarbageCollector => task.spawn(garbage_collector::start(context, &cli.garbage_collector)),
            Controller::AttachDetach => task.spawn(attach_detach::start(context, &cli.attach_detach)),
            Controller::NodeTtl => task.spawn(ttl::node::start(context, &cli.node_ttl)),
            Controller::TtlAfterFinished => task.spawn(ttl::finished::start(context, &cli.ttl_after_finished)),
            Controller::Migrator => task.spawn(storage_migration::migrator::start(context, &cli.migrator)),
            Controller::StorageVersionGc => {
                task.spawn(storage_migration::version_gc::start(context, &cli.storage_version_gc))
            }
        }?;
    }
    Ok(running)
}

/// kube-controller-manager gives these two more than `--kube-api-qps`, so a value copied from it means the same here.
fn scale_rate(controller: Controller, rate: Rate) -> Rate {
    match controller {
        Controller::GarbageCollector => rate.scaled(2, 1),
        Controller::Migrator => rate.scaled(20, 100),
        _ => rate,
    }
}

struct Task<'a> {
    controller: Controller,
    running: &'a mut JoinSet<anyhow::Error>,
}

impl Task<'_> {
    fn spawn(self, started: Result<impl Future<Output = Result<()>> + Send + 'static>) -> Result<()> {
        let controller = self.controller;
        let work = started.with_context(|| format!("cannot start {controller}"))?;
        self.running.spawn(async move {
            work.await.err().unwrap_or_else(|| anyhow!("it stopped")).context(format!("{controller} failed"))
        });
        tracing::info!(%controller, "started");
        Ok(())
    }
}

/// Both have the same watches. They differ if the scheduler's file gives it credentials or a rate of its own.
struct Contexts {
    shared: Context,
    scheduler: Context,
}

impl Contexts {
    async fn connect(
        flags: &connect::Options,
        scheduling: Option<&scheduler::Configuration>,
        alone: bool,
    ) -> Result<Self> {
        let file = scheduling.map(|configuration| &configuration.connection);
        let rate = file.and_then(|file| flags.rate_with(file.qps, file.burst));
        let Some(kubeconfig) = file.and_then(|file| file.kubeconfig.as_deref()) else {
            let config = flags.load(flags.kubeconfig().as_deref()).await?;
            let shared = Context::new(connect(&config, if alone { rate } else { flags.rate() }).await?);
            return Ok(Self { scheduler: shared.with_rate(rate), shared });
        };

        let own = flags.load(Some(kubeconfig)).await.context("the scheduler's clientConnection")?;
        if !alone || flags.kubeconfig().is_some() {
            let config = flags.load(flags.kubeconfig().as_deref()).await?;
            ensure!(
                config.server() == own.server(),
                "one process serves one cluster, but the scheduler's clientConnection names {} and the flags {}",
                own.server(),
                config.server(),
            );
            if !alone {
                let shared = Context::new(connect(&config, flags.rate()).await?);
                return Ok(Self { scheduler: shared.with_client(connect(&own, rate).await?), shared });
            }
        }
        let shared = Context::new(connect(&own, rate).await?);
        Ok(Self { scheduler: shared.clone(), shared })
    }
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

/// tokio would let the other tasks carry on, on state that may be half changed.
fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(backtrace = %std::backtrace::Backtrace::capture(), "{panic}");
        std::process::exit(1);
    }));
}
