//! The election of a group of controllers, which may take more than one Lease.
//!
//! - A group with several Leases, one for each scheduler profile, leads only while it holds them all.
//! - A holder that does not run some of the group's controllers names them on the Lease. From then on each of those is
//!   elected through a Lease of its own, so that a replica which does run it is not left idle.

use std::sync::{Arc, OnceLock};

use client::{Client, ObjectRef, WriteGate};
use futures::{
    FutureExt,
    future::{join_all, select_all},
};
use tokio::sync::watch;

use crate::{LeaseName, Timings, elector::Elector};

/// Which Leases a group needs, and which of its controllers this process runs.
#[derive(Clone, Debug)]
pub struct Membership {
    pub leases: Vec<LeaseName>,
    pub timings: Timings,
    pub running: Vec<&'static str>,
    pub absent: Vec<&'static str>,
}

/// One replica's part in a group's election: [`lead`](Self::lead), cancelled for [`release`](Self::release).
pub struct Election {
    electors: Vec<Elector>,
    /// For each running controller: its name, its gate, and the elector of its own Lease.
    controllers: Vec<(&'static str, WriteGate, Elector)>,
}

impl Election {
    /// `client` should be [dedicated](Client::dedicated), so that no load delays a renewal. Once `description` is set,
    /// renewals put it in the annotation [`HOLDER`](crate::HOLDER).
    pub fn new(
        client: &Client,
        identity: &str,
        membership: Membership,
        description: Arc<OnceLock<String>>,
    ) -> anyhow::Result<Self> {
        let Membership { mut leases, timings, running, absent } = membership;
        // Every replica takes them in the same order, so two cannot each hold a part.
        leases.sort();
        leases.dedup();
        let gates: Vec<_> =
            running.iter().map(|name| (*name, WriteGate::leased(timings.margin(), leases.len()))).collect();
        let elector = |name, index, gates| {
            Elector::new(client.clone(), name, identity, timings, index, gates).announcing(&description)
        };
        let first = leases.first().ok_or_else(|| anyhow::anyhow!("an election needs a Lease"))?;
        let mut controllers = Vec::new();
        for (name, gate) in &gates {
            let own = elector(first.of_controller(name)?, 0, vec![(name, gate.clone())]);
            controllers.push((*name, gate.clone(), own));
        }
        let electors = leases.into_iter().enumerate().map(|(index, name)| elector(name, index, gates.clone()));
        Ok(Self { electors: electors.map(|elector| elector.leaving_out(&absent)).collect(), controllers })
    }

    /// In the order of [`Membership::running`]. Each is open while this replica leads that controller.
    pub fn gates(&self) -> impl Iterator<Item = &WriteGate> {
        self.controllers.iter().map(|(_, gate, _)| gate)
    }

    /// Stands by, leads, and returns only when a Lease is lost. `won` hears of each Lease that is taken.
    pub async fn lead(&mut self, won: impl Fn(ObjectRef) + Sync) -> anyhow::Error {
        let (held, separate) = (watch::Sender::new(0), self.electors[0].separate_controllers());
        let (held, won) = (&held, &won);
        let shared = self.electors.iter_mut().enumerate().map(|(index, elector)| {
            async move {
                let _ = held.subscribe().wait_for(|held| *held == index).await;
                elector.acquire().await;
                held.send_replace(index + 1);
                won(elector.reference());
                elector.hold().await
            }
            .boxed()
        });
        let own = self.controllers.iter_mut().map(|(name, _, elector)| {
            let mut separate = separate.clone();
            async move {
                let _ = separate.wait_for(|separate| separate.contains(*name)).await;
                elector.acquire().await;
                won(elector.reference());
                elector.hold().await
            }
            .boxed()
        });
        select_all(shared.chain(own)).await.0
    }

    /// Closes the gates, gives the writes in flight a while, and hands on each Lease that is ours.
    pub async fn release(self) {
        join_all(self.gates().map(WriteGate::close)).await;
        let own = self.controllers.into_iter().map(|(_, _, elector)| elector);
        join_all(self.electors.into_iter().chain(own).map(Elector::release)).await;
    }
}
