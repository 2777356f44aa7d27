//! Starts the controllers that sternpost runs on a real cluster, with their default flags.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use apps::replica_set::{ReplicaSetOptions, ReplicationControllerOptions};
use apps::{daemon_set::DaemonSetOptions, deployment::DeploymentOptions, stateful_set::StatefulSetOptions};
use controller::Context;
use features::Features;
use futures::FutureExt;
use simulator::Cluster;
use storage::{binder::BinderOptions, ephemeral::EphemeralOptions, protection};
use tokio::sync::watch;

/// How long a node may be silent. It is this long so that the others need few heartbeats.
pub(crate) const NODE_GRACE: Duration = Duration::from_secs(3600);
/// A zone of more nodes than this is emptied however many of them are down.
pub(crate) const LARGE_ZONE: usize = 50;

/// Each is started when a question first needs it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Group {
    Storage,
    Jobs,
    /// The other owners of pods, and budgets.
    Workloads,
    Deployments,
    Autoscalers,
    NodeLifecycle,
    PodCollector,
    Namespaces,
}

pub(super) struct Controllers {
    context: Context,
    features: Features,
    started: HashSet<Group>,
    /// Tells them that they have no stock twins to look out for.
    _is_alone: watch::Sender<Option<bool>>,
}

impl Controllers {
    pub(super) fn new(cluster: &Cluster, features: Features) -> Self {
        let is_alone = watch::Sender::new(Some(true));
        let context = Context::new(cluster.client()).in_stock_place(is_alone.subscribe());
        context.disable_streaming_lists();
        Self { context, features, started: HashSet::new(), _is_alone: is_alone }
    }

    pub(super) fn start(&mut self, group: Group) -> Result<()> {
        if !self.started.insert(group) {
            return Ok(());
        }
        let (context, features) = (&self.context, self.features);
        let work = match group {
            Group::Storage => vec![
                options::<BinderOptions>(&[])?.start(context).boxed(),
                protection::claim::start(context, features).boxed(),
                protection::volume::start(context).boxed(),
                storage::resource_claim::start(context, &options(&[])?, features).boxed(),
            ],
            Group::Jobs => vec![options::<batch::job::JobOptions>(&[])?.start(context, features).boxed()],
            Group::Workloads => vec![
                options::<ReplicaSetOptions>(&[])?.start(context, features).boxed(),
                options::<ReplicationControllerOptions>(&[])?.start(context).boxed(),
                options::<StatefulSetOptions>(&[])?.start(context, features).boxed(),
                options::<DaemonSetOptions>(&[])?.start(context).boxed(),
                options::<EphemeralOptions>(&[])?.start(context).boxed(),
                disruption::start(context).boxed(),
            ],
            Group::Deployments => vec![options::<DeploymentOptions>(&[])?.start(context, features).boxed()],
            Group::Autoscalers => {
                // They find no metrics, however often they look.
                let seldom = ["--horizontal-pod-autoscaler-sync-period=5m"];
                vec![options::<autoscaling::Options>(&seldom)?.start(context, features).boxed()]
            }
            Group::NodeLifecycle => {
                // The rates only set the pace. Whether a zone is emptied at all is as by default.
                let lifecycle = nodes::lifecycle::Options {
                    node_monitor_grace_period: NODE_GRACE,
                    node_startup_grace_period: NODE_GRACE,
                    large_cluster_size_threshold: LARGE_ZONE,
                    ..options(&["--node-eviction-rate=1000", "--secondary-node-eviction-rate=1000"])?
                };
                vec![lifecycle.start(context).boxed(), nodes::eviction::start(context).boxed()]
            }
            Group::PodCollector => vec![options::<nodes::pod_collector::Options>(&[])?.start(context).boxed()],
            Group::Namespaces => vec![options::<tenancy::NamespaceOptions>(&[])?.start(context).boxed()],
        };
        work.into_iter().for_each(|controller| _ = tokio::spawn(controller));
        Ok(())
    }
}

fn options<T: clap::Args + clap::FromArgMatches>(flags: &[&str]) -> Result<T> {
    let command = T::augment_args(clap::Command::new("controller").no_binary_name(true));
    Ok(T::from_arg_matches(&command.try_get_matches_from(flags)?)?)
}
