//! Which credentials and which rate each controller uses.

use anyhow::{Context as _, Result, ensure};
use client::{Client, Config, WriteGate};
use futures::future::join_all;
use informer::Context;

use crate::{cli::Cli, connect::connect_as, descriptor::Controller, other_replicas};

/// All have the same watches.
pub(crate) struct Contexts {
    /// With the credentials of the process.
    pub(crate) shared: Context,
    own: Vec<(Controller, Context)>,
    leases: Client,
    schedulers_lease: Client,
}

impl Contexts {
    /// Returns once every controller has its credentials.
    pub(crate) async fn new(cli: &Cli, selected: &[Controller], shared: Context, scheduler: Context) -> Result<Self> {
        let (leases, schedulers_lease) = (shared.client().dedicated(), scheduler.client().dedicated());
        // Asking for a token is a write.
        let uses_accounts = cli.connection.uses_service_accounts() && !cli.shadow;
        let server = shared.client().server();
        ensure!(
            !uses_accounts || is_scheduler_alone(selected) || server.starts_with("https://"),
            "--use-service-account-credentials would send tokens to {server} in clear"
        );
        let context_of = async |controller: Controller| {
            if controller.is_scheduler() {
                return (controller, scheduler.clone());
            }
            let context = match controller.service_account.filter(|_| uses_accounts) {
                Some(account) => shared.with_client(connect_as(shared.client(), account).await),
                None => shared.clone(),
            };
            let (qps_by, burst_by) = controller.rate_factors;
            (controller, context.with_rate(cli.connection.rate().map(|rate| rate.scaled(qps_by, burst_by))))
        };
        let own = join_all(selected.iter().copied().map(context_of)).await;
        Ok(Self { shared, own, leases, schedulers_lease })
    }

    /// For kube-controller-manager's place. The Leases of other replicas are in this namespace.
    pub(crate) fn give_way_to_other_replicas(&mut self, namespace: &str) {
        let own = self.own.iter_mut().filter(|(controller, _)| !controller.is_scheduler());
        let (controllers, contexts): (Vec<_>, Vec<_>) = own.map(|(controller, context)| (*controller, context)).unzip();
        for (context, (_, is_alone)) in
            contexts.into_iter().zip(other_replicas::watch(&self.shared, namespace, &controllers))
        {
            *context = context.in_stock_place(is_alone);
        }
    }

    pub(crate) fn of(&self, controller: Controller) -> &Context {
        self.own.iter().find(|(owner, _)| *owner == controller).map_or(&self.shared, |(_, context)| context)
    }

    pub(crate) fn lease_client(&self, controller: Controller) -> Client {
        if controller.is_scheduler() { &self.schedulers_lease } else { &self.leases }.clone()
    }

    pub(crate) async fn flush_events(&self) {
        join_all(self.own.iter().map(|(_, context)| context.recorder().flush())).await;
    }
}

fn is_scheduler_alone(selected: &[Controller]) -> bool {
    matches!(selected, [only] if only.is_scheduler())
}

/// The two differ if the scheduler's file gives it credentials or a rate of its own.
pub(crate) async fn shared_and_scheduler(
    cli: &Cli,
    selected: &[Controller],
    scheduling: Option<&scheduler::Configuration>,
) -> Result<(Context, Context)> {
    let (flags, alone) = (&cli.connection, is_scheduler_alone(selected));
    let connect = async |config: &Config, rate| {
        let client = Client::new(config, rate).await?;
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
