//! Stands aside while kube-controller-manager runs the same controller.
//!
//! | Evidence | The controller stands aside |
//! |---|---|
//! | The command line of the manager's pod | Until the pod is gone |
//! | An earlier write by the manager that still leads | Until it no longer leads |
//! | A write that the controller reports through [`TwinWrites`] | Until the operator removes the mark on its Lease |
//! | An event in the twin's name | In that namespace, whose editors could have forged it, until a long silence |
//! | Events in `kube-system`, or in several namespaces while a manager leads | Everywhere, until a long silence |
//!
//! A controller with [`TwinWrites`] does not stand aside for events. It gives the twin a head start.

mod stop_mark;
#[cfg(test)]
mod tests;
mod writes;

use std::{sync::Mutex, time::Duration};

use client::{Flow, lock};
use futures::future::OptionFuture;
use hashbrown::HashMap;
use informer::Context;
use metrics::LogLimiter;
use model::Meta;
use stock_manager::{ManagerPods, PodsSay, StockController, StockEvents};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

pub use self::stop_mark::SECOND_CONTROLLER;
use self::writes::HeadStart;
pub use self::writes::TwinWrites;
use crate::Key;

const RECHECK: Duration = Duration::from_secs(2);
/// How long an event counts. Nothing tells when a hidden twin has stopped.
const SILENCE: Duration = Duration::from_secs(600);
/// Events in this many namespaces are taken to come from more than one tenant.
const SEVERAL: usize = 3;

pub(crate) struct StockTwin {
    context: Context,
    controller: StockController,
    pods: ManagerPods,
    writes: Option<TwinWrites>,
    /// Until when an event counts in each namespace.
    namespaces: Mutex<HashMap<Flow, Instant>>,
}

impl StockTwin {
    pub(crate) fn new(context: &Context, controller: StockController, writes: Option<TwinWrites>) -> Self {
        let pods = ManagerPods::new(context, controller);
        Self { context: context.clone(), controller, pods, writes, namespaces: Mutex::default() }
    }

    /// How long the key's namespace is left to the twin, if it is.
    pub(crate) fn stands_aside_for(&self, key: &impl Key) -> Option<Duration> {
        let namespaces = lock(&self.namespaces);
        if namespaces.is_empty() || self.writes.is_some() {
            return None;
        }
        namespaces.get(&key.flow())?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }

    /// Keeps `is_alone` up to date, from when the pod watch has caught up.
    pub(crate) async fn watch(&self, is_alone: &watch::Sender<Option<bool>>) {
        let tell = |alone: bool| {
            self.writes.iter().for_each(|writes| _ = writes.0.stopped.set((!alone).into()));
            is_alone.send_if_modified(|told| told.replace(alone) != Some(alone));
        };
        let (controller, mut reported) = (self.controller.names[0], None);
        loop {
            let earlier = self.writes.as_ref().and_then(|writes| lock(&writes.0.seen).earlier);
            let obstacle = self.obstacle(earlier).await;
            if let Some(obstacle) = obstacle.unwrap_or_else(|error| Some(format!("cannot look for its twin: {error}")))
            {
                tell(false);
                if reported.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
                    tracing::error!(controller, "standing aside: {obstacle}");
                }
                sleep(RECHECK).await;
                continue;
            }
            reported = None;
            let events = StockEvents::from_now(self.context.process_client(), &self.controller).await;
            tokio::select! {
                biased;
                () = self.until_written(earlier) => {}
                () = self.until_a_pod_runs_it() => {}
                () = self.follow(events, tell) => {}
            }
            tell(false);
            self.record_write().await;
        }
    }

    async fn obstacle(&self, earlier: Option<jiff::Timestamp>) -> client::Result<Option<String>> {
        if let Some(writes) = &self.writes
            && let Some(reason) = writes.0.mark.read().await?
        {
            return Ok(Some(reason));
        }
        if let PodsSay::Runs(pod) = self.pods.say().await? {
            return Ok(Some(format!("the --controllers of pod {pod} do not turn it off")));
        }
        let Some(earlier) = earlier else { return Ok(None) };
        let leader = stock_manager::leader_since(self.context.process_client(), earlier).await?;
        Ok(leader.map(|leader| format!("{leader} ran it at {earlier}, and still leads")))
    }

    async fn until_a_pod_runs_it(&self) {
        loop {
            match self.pods.say().await {
                Ok(PodsSay::Runs(_)) => return,
                Ok(_) => self.pods.changed().await,
                Err(error) => {
                    tracing::warn!(%error, "cannot read the command line of a kube-controller-manager");
                    sleep(RECHECK).await;
                }
            }
        }
    }

    /// Resolves when the controller reports a write, other than the `earlier` one.
    async fn until_written(&self, earlier: Option<jiff::Timestamp>) {
        let Some(TwinWrites(writes)) = &self.writes else { return std::future::pending().await };
        let is_news = || {
            let seen = lock(&writes.seen);
            seen.write.is_some() || seen.earlier != earlier
        };
        while !is_news() {
            writes.changed.notified().await;
        }
    }

    async fn record_write(&self) {
        let Some(TwinWrites(writes)) = &self.writes else { return };
        let write = lock(&writes.seen).write.clone();
        if let Some(write) = write {
            writes.mark.set(&write).await;
            let seen = &mut *lock(&writes.seen);
            (seen.write, seen.head_start) = (None, HeadStart::None);
            // A twin that comes back deserves a head start wherever it shows.
            lock(&self.namespaces).clear();
        }
    }

    /// Weighs events for ever.
    async fn follow(&self, mut events: StockEvents, tell: impl Fn(bool)) {
        let (controller, ignored) = (self.controller.names[0], LogLimiter::<()>::default());
        let (mut everywhere_until, mut next_look) = (None, Instant::now());
        loop {
            tell(everywhere_until.is_none());
            let event = tokio::select! {
                event = events.next() => event,
                Some(()) = OptionFuture::from(everywhere_until.map(sleep_until)) => {
                    tracing::info!(controller, "resuming: kube-controller-manager has been silent for {SILENCE:?}");
                    everywhere_until = None;
                    continue;
                }
            };
            let pods = self.pods.say().await.unwrap_or(PodsSay::Unclear);
            if pods == PodsSay::AllOff {
                if ignored.allows(()) {
                    tracing::warn!(controller, %event, "ignoring an event in the name of a twin that is turned off");
                }
                continue;
            }
            let (namespaces, now) = (self.note(&event), Instant::now());
            if self.writes.is_some() {
                continue;
            }
            let mut is_everywhere = event.namespace == "kube-system";
            // A flood of events shares one read of the Lease.
            if !is_everywhere && namespaces >= SEVERAL && now >= next_look {
                next_look = now + RECHECK;
                let client = self.context.process_client();
                is_everywhere = pods != PodsSay::NoneVisible || stock_manager::has_leader(client).await.unwrap_or(true);
            }
            if is_everywhere && everywhere_until.replace(now + SILENCE).is_none() {
                tracing::error!(controller, "standing aside: kube-controller-manager runs it, and recorded {event}");
            }
        }
    }

    /// Returns the number of namespaces in which an event counts.
    fn note(&self, event: &Meta) -> usize {
        let (controller, now) = (self.controller.names[0], Instant::now());
        let (namespace, namespaces) = (Flow::of(event.namespace.as_str()), &mut *lock(&self.namespaces));
        namespaces.retain(|_, until| *until > now);
        match &self.writes {
            // One head start for each namespace in that time is all that a forger gets.
            Some(_) if namespaces.contains_key(&namespace) => {}
            Some(writes) => {
                tracing::warn!(controller, %event, "kube-controller-manager may run it, and gets a head start");
                namespaces.insert(namespace, now + SILENCE);
                writes.saw_event();
            }
            None => {
                if namespaces.insert(namespace, now + SILENCE).is_none() {
                    tracing::error!(
                        controller,
                        "standing aside in one namespace: kube-controller-manager recorded {event}"
                    );
                }
            }
        }
        namespaces.len()
    }
}
