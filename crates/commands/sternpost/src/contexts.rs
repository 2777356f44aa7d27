//! Which credentials and which rate each controller uses.

use anyhow::{Context as _, Result, ensure};
use client::{Client, Config, WriteGate};
use informer::Context;

use crate::{
    cli::Cli,
    connect::{connect, connect_as},
    descriptor::Controller,
};

/// All have the same watches.
pub(crate) struct Contexts {
    /// With the credentials of the process.
    pub(crate) shared: Context,
    own: Vec<(Controller, Context)>,
    leases: Client,
    schedulers_lease: Client,
}

impl Contexts {
    pub(crate) async fn connect(
        cli: &Cli,
        selected: &[Controller],
        scheduling: Option<&scheduler::Configuration>,
    ) -> Result<Self> {
        let is_alone = matches!(selected, [only] if only.is_scheduler());
        let (shared, scheduler) = shared_and_scheduler(cli, scheduling, is_alone).await?;
        let (leases, schedulers_lease) = (shared.client().dedicated(), scheduler.client().dedicated());
        let mut own = Vec::new();
        for &controller in selected {
            let Some(account) = controller.service_account else {
                own.push((controller, if controller.is_scheduler() { &scheduler } else { &shared }.clone()));
                continue;
            };
            let mut context = shared.clone();
            // Asking for a token is a write.
            if cli.connection.uses_service_accounts() && !cli.shadow {
                let server = shared.client().server();
                ensure!(
                    server.starts_with("https://"),
                    "--use-service-account-credentials would send tokens to {server} in clear"
                );
                context = shared.with_client(connect_as(shared.client(), account).await);
            }
            let (qps_by, burst_by) = controller.rate_factors;
            own.push((controller, context.with_rate(cli.connection.rate().map(|rate| rate.scaled(qps_by, burst_by)))));
        }
        Ok(Self { shared, own, leases, schedulers_lease })
    }

    pub(crate) fn of(&self, controller: Controller) -> &Context {
        self.own.iter().find(|(owner, _)| *owner == controller).map_or(&self.shared, |(_, context)| context)
    }

    pub(crate) fn lease_client(&self, controller: Controller) -> Client {
        if controller.is_scheduler() { &self.schedulers_lease } else { &self.leases }.clone()
    }

    pub(crate) async fn flush_events(&self) {
        futures::future::join_all(self.own.iter().map(|(_, context)| context.recorder().flush())).await;
    }
}

/// The two differ if the scheduler's file gives it credentials or a rate of its own.
async fn shared_and_scheduler(
    cli: &Cli,
    scheduling: Option<&scheduler::Configuration>,
    alone: bool,
) -> Result<(Context, Context)> {
    let flags = &cli.connection;
    let connect = async |config: &Config, rate| {
        let client = connect(config, rate).await?;
        anyhow::Ok(if cli.shadow { client.with_gate(WriteGate::shadow()) } else { client })
    };
    let file = scheduling.map(|configuration| &configuration.connection);
    let rate = file.and_then(|file| flags.rate_with(file.qps, file.burst));
    let Some(kubeconfig) = file.and_then(|file| file.kubeconfig.as_deref()) else {
        let config = flags.load(cli.shadow)?;
        let shared = Context::new(connect(&config, if alone { rate } else { flags.rate() }).await?);
        return Ok((shared.clone(), shared.with_rate(rate)));
    };

    let own = flags.load_file(kubeconfig).context("the scheduler's clientConnection")?;
    if !alone || flags.kubeconfig().is_some() {
        let config = if flags.name_a_cluster() { flags.load(cli.shadow)? } else { own.clone() };
        ensure!(
            config.server() == own.server(),
            "one process serves one cluster, but the scheduler's clientConnection names {} and the flags {}",
            own.server(),
            config.server(),
        );
        if !alone {
            let shared = Context::new(connect(&config, flags.rate()).await?);
            return Ok((shared.clone(), shared.with_client(connect(&own, rate).await?)));
        }
    }
    let shared = Context::new(connect(&own, rate).await?);
    Ok((shared.clone(), shared))
}
