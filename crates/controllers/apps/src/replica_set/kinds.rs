//! The two kinds that keep replicas, which differ only in their names.

use std::num::NonZeroUsize;

use controller::Context;
use features::{Feature, Features};
use model::{Owner, ReplicaSet, Replication, ReplicationController};

pub(super) trait Replicated: Owner {
    const NAME: &'static str;
    const QUEUE: &'static str;
    const COMPONENT: &'static str;
    const STOCK_NAMES: &'static [&'static str];

    fn replication(&self) -> Option<&Replication>;
}

macro_rules! replicated {
    ($kind:ident, $name:literal, queue $queue:literal, events from $component:literal) => {
        impl Replicated for $kind {
            const NAME: &'static str = $name;
            const QUEUE: &'static str = $queue;
            const COMPONENT: &'static str = $component;
            const STOCK_NAMES: &'static [&'static str] = &[concat!($name, "-controller"), $name];

            fn replication(&self) -> Option<&Replication> {
                self.replication.as_deref()
            }
        }
    };
}

replicated!(ReplicaSet, "replicaset", queue "replicaset", events from "replicaset-controller");
replicated!(ReplicationController, "replicationcontroller", queue "replicationmanager", events from "replication-controller");

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct ReplicaSetOptions {
    /// How many ReplicaSets are synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_replicaset_syncs: NonZeroUsize,
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct ReplicationControllerOptions {
    /// How many ReplicationControllers are synced at once
    #[arg(long, alias = "concurrent_rc_syncs", value_name = "N", default_value = "5")]
    pub concurrent_rc_syncs: NonZeroUsize,
}

impl ReplicaSetOptions {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let counts_terminating = features.has(Feature::DeploymentReplicaSetTerminatingReplicas);
        super::start::<ReplicaSet>(context, self.concurrent_replicaset_syncs.get(), counts_terminating)
    }
}

impl ReplicationControllerOptions {
    pub fn start(&self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        super::start::<ReplicationController>(context, self.concurrent_rc_syncs.get(), false)
    }
}
