//! One family of controllers and its Lease, from standing by to the release.
//!
//! Teams do not wait for each other, so replicas may each lead some and stand by for the rest.

use anyhow::{Context as _, Result, ensure};
use client::{Event, WriteGate};
use election::Elector;
use futures::future::select_all;
use informer::Context;
use tokio::task::JoinSet;

use crate::selection::Controller;

pub(crate) struct Team {
    election: Option<Elector>,
    gate: WriteGate,
    members: Vec<Context>,
    running: JoinSet<Result<()>>,
}

impl Team {
    pub(crate) fn new(election: Option<Elector>, shadow: bool) -> Self {
        let gate = match &election {
            Some(elector) => elector.gate().clone(),
            None if shadow => WriteGate::shadow(),
            None => WriteGate::open(),
        };
        Self { election, gate, members: Vec::new(), running: JoinSet::new() }
    }

    /// Starts a controller on a context whose writes depend on this team's Lease.
    pub(crate) fn start<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        controller: Controller,
        context: &Context,
        start: impl FnOnce(&Context) -> Result<F>,
    ) -> Result<()> {
        let context = context.for_controller(&self.gate);
        let work = start(&context).with_context(|| format!("cannot start {controller}"))?;
        self.members.push(context.clone());
        self.running.spawn(async move {
            work.await.with_context(|| format!("{controller} failed"))?;
            ensure!(context.is_stopping(), "{controller} stopped");
            Ok(())
        });
        tracing::info!(%controller, "started");
        Ok(())
    }

    /// Ends when the process stops, or with an error that must end the process at once.
    pub(crate) async fn run(mut self) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            () = self.members[0].stopping() => Ok(()),
            lost = lead(self.election.as_mut(), &self.members) => return Err(lost),
            Some(ended) = self.running.join_next() => ended?,
        };
        // The controllers go on meanwhile, since it is they who read the replies to their last writes.
        match self.election {
            Some(elector) => elector.release().await,
            None => self.gate.close().await,
        }
        self.running.shutdown().await;
        outcome
    }
}

/// Returns only if the Lease is won and then lost.
async fn lead(election: Option<&mut Elector>, members: &[Context]) -> anyhow::Error {
    let Some(elector) = election else { return std::future::pending().await };
    // A replica that cannot work yet must not take the Lease from one that can.
    select_all(members.iter().map(|member| Box::pin(member.synced()))).await;
    elector.acquire().await;
    let news = format!("{} became leader", elector.identity());
    members[0].recorder().core("sternpost", Event::normal(elector.reference(), "LeaderElection", news));
    elector.hold().await
}
