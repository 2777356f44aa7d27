//! The controllers that share an election, from standing by to the release.
//!
//! Groups do not wait for each other, so replicas may each lead some and stand by for the rest.

use anyhow::{Context as _, Result, ensure};
use client::{Event, WriteGate};
use election::Election;
use futures::{FutureExt, future::select_all};
use informer::Context;
use metrics::ScrapeHook;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    task::JoinSet,
};

use crate::{
    descriptor::{Controller, Settings},
    holder::Description,
    leading,
};

pub(crate) struct LeaseGroup {
    /// With the runtime that it runs on, where no controller's work can delay a renewal.
    election: Option<(Election, Handle)>,
    /// The gate of every member when there is no election.
    gate: WriteGate,
    members: Vec<Context>,
    reports: Vec<ScrapeHook>,
    running: JoinSet<Result<()>>,
}

impl LeaseGroup {
    pub(crate) fn new(election: Option<(Election, Handle)>, shadow: bool) -> Self {
        let gate = if shadow { WriteGate::shadow() } else { WriteGate::open() };
        Self { election, gate, members: Vec::new(), reports: Vec::new(), running: JoinSet::new() }
    }

    /// Starts the election's next controller, on a context whose writes depend on leading it.
    pub(crate) fn start(&mut self, controller: Controller, context: &Context, settings: &Settings) -> Result<()> {
        let gate = match &self.election {
            Some((election, _)) => election.gates().nth(self.members.len()).context("it is not in its election")?,
            None => &self.gate,
        };
        let context = context.for_controller(gate);
        let work = (controller.start)(&context, settings).with_context(|| format!("cannot start {controller}"))?;
        self.members.push(context.clone());
        self.reports.push(leading::report(controller, &context));
        self.running.spawn(async move {
            work.await.with_context(|| format!("{controller} failed"))?;
            ensure!(context.is_stopping(), "{controller} stopped");
            Ok(())
        });
        tracing::info!(%controller, "started");
        Ok(())
    }

    /// Ends when the process stops, or with an error that must end the process at once.
    pub(crate) async fn run(mut self, identity: String, description: Description) -> Result<()> {
        let (stop, stopped) = oneshot::channel();
        let mut leading = match self.election {
            Some((election, runtime)) => {
                runtime.spawn(lead(election, self.members.clone(), identity, description, stopped))
            }
            None => tokio::spawn(async move {
                let _ = stopped.await;
                self.gate.close().await;
                Ok(())
            }),
        };
        let outcome = tokio::select! {
            biased;
            () = self.members[0].stopping() => Ok(()),
            lost = &mut leading => return lost?,
            Some(ended) = self.running.join_next() => ended?,
        };
        // The controllers go on meanwhile, since it is they who read the replies to their last writes.
        let _ = stop.send(());
        let released = leading.await?;
        self.running.shutdown().await;
        outcome.and(released)
    }
}

/// Fails if a Lease is won and then lost.
async fn lead(
    mut election: Election,
    members: Vec<Context>,
    identity: String,
    description: Description,
    stopped: oneshot::Receiver<()>,
) -> Result<()> {
    let has_won = Notify::new();
    let announce = |lease| {
        has_won.notify_one();
        let news = format!("{identity} became leader");
        members[0].recorder().core("sternpost", Event::normal(lease, "LeaderElection", news));
    };
    let leading = async {
        // A replica that cannot work yet must not take the Lease from one that can.
        select_all(members.iter().map(|member| Box::pin(member.synced()))).await;
        // A standby sends nothing but reads.
        let describe = has_won.notified().then(|()| description.complete());
        tokio::select! {
            lost = election.lead(announce) => lost,
            never = describe.then(|()| std::future::pending()) => never,
        }
    };
    tokio::select! {
        biased;
        _ = stopped => {}
        lost = leading => return Err(lost),
    }
    election.release().await;
    Ok(())
}
