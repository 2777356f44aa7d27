//! Deals the blows of a plan, one after another, each amid lesser faults in the proxies.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::FutureExt;
use jiff::Timestamp;
use testbed::objects::text;
use testbed::{ControlPlane, Ending, Fault, Signal, When};
use tokio::time::sleep;

use super::check::leases;
use super::discovery;
use super::evidence::StaleWrite;
use super::plan::Blow;
use super::recorder::{Recorder, until};
use super::replicas::{Replica, Replicas, margin};
use super::stale::{self, Bait};
use super::webhook::Webhook;
use super::workload::Workload;
use super::world::{LEASES, PODS, node_of};

/// Time for work to be done between blows, and for a successor to act beside a leader that is cut off.
const LULL: Duration = Duration::from_millis(700);
const BUSY_WATCHES: [&str; 6] =
    ["*/pods", "*/nodes", "*/volumeattachments", "*/configmaps", "*/resourceclaims", "*/persistentvolumes"];
const BUSY_PATHS: [&str; 9] = [
    "*/binding",
    "*/pods/*",
    "*/nodes/*",
    "*/volumeattachments*",
    "*/configmaps/*",
    "*/resourceclaims/*",
    "*/persistentvolumes/*",
    "*/jobs/*",
    "*/widgets/*",
];

pub(super) struct Faults<'a> {
    pub(super) plane: &'a ControlPlane,
    pub(super) replicas: &'a Replicas,
    pub(super) recorder: &'a Recorder,
    pub(super) workload: &'a Workload<'a>,
    pub(super) rng: Rng,
    pub(super) lease: Duration,
    pub(super) leases: &'static [&'static str],
    pub(super) staged: Vec<StaleWrite>,
    /// The times whose writes a restore took back.
    pub(super) undone: Vec<Range<Timestamp>>,
    /// What was done, and when.
    pub(super) timeline: Vec<String>,
}

impl Faults<'_> {
    pub(super) async fn deal(&mut self, plan: &[Blow]) -> Result<()> {
        for &blow in plan {
            self.until_led().await?;
            self.add_noise();
            sleep(LULL).await;
            self.note(format!("{blow:?}"));
            let outcome = self.strike(blow).await;
            self.replicas.heal();
            outcome.with_context(|| format!("during {blow:?}"))?;
        }
        self.note("the faults are over".to_owned());
        Ok(())
    }

    async fn strike(&mut self, blow: Blow) -> Result<()> {
        let (replicas, recorder) = (self.replicas, self.recorder);
        // Those that can do harm on stale state come up twice as often.
        let harmful =
            self.leases.iter().filter(|it| [leases::SCHEDULER, leases::ATTACH_DETACH, leases::MANAGER].contains(it));
        let lease = self.pick(&Vec::from_iter(self.leases.iter().chain(harmful).copied()));
        until(&format!("{lease} has a holder"), || !recorder.world().holder(lease).is_empty()).await?;
        let holder = recorder.world().holder(lease).to_owned();
        let (leader, standby) = replicas.leader_and_standby(&holder);
        let succession = async {
            until(&format!("{lease} has a new holder"), || !["", &holder].contains(&recorder.world().holder(lease)))
                .await?;
            sleep(LULL).await;
            Ok(())
        };
        match blow {
            Blow::Kill => {
                leader.end(Signal::SIGKILL);
                succession.await
            }
            Blow::Terminate => {
                // The successor is elected on watches that miss the leader's last writes.
                standby.proxy.inject(When::watch(self.pick(&BUSY_WATCHES[..3])), Fault::HoldReply);
                sleep(LULL).await;
                leader.end(Signal::SIGTERM);
                succession.await
            }
            Blow::Pause => replicas.pause(leader, succession).await,
            Blow::RefuseRenewals => {
                leader.proxy.inject(When::any("*/leases/*"), Fault::Status(503));
                succession.await
            }
            Blow::StaleBinding | Blow::StaleAttachment => {
                let bait = if blow == Blow::StaleBinding { Bait::Binding } else { Bait::Attachment };
                self.staged.push(stale::stage(bait, replicas, recorder, self.workload).await?);
                Ok(())
            }
            Blow::RestartServer => {
                self.plane.server().restart().await;
                Ok(())
            }
            Blow::Compact => {
                // The watch cache would hide the compaction from watches that are merely cut.
                let lag = BUSY_WATCHES.map(When::watch);
                lag.iter().for_each(|watch| drop(leader.proxy.inject(watch.clone(), Fault::HoldReply)));
                sleep(LULL).await;
                self.plane.etcd().compact(recorder.catch_up(self.plane.etcd()).await?).await;
                for watch in &lag {
                    leader.proxy.end_watches(watch, Ending::Error(410));
                }
                Ok(())
            }
            Blow::NodeOutage => {
                self.workload.outage(&mut self.rng, 2 * LULL).await;
                Ok(())
            }
            Blow::SlowWebhook => {
                let binds = async {
                    sleep(LULL).await;
                    let pod = self.workload.create_canary().await;
                    let is_bound = || recorder.world().get(PODS, &pod).is_some_and(|pod| !node_of(pod).is_empty());
                    until("a pod is bound through the webhook", is_bound).await
                };
                Webhook::Slow(margin(self.lease) + Duration::from_secs(1)).during(self.plane.api(), binds).await
            }
            Blow::DeadWebhook => Webhook::Dead.during(self.plane.api(), sleep(2 * LULL).map(Ok)).await,
            Blow::Throttle => {
                for replica in &replicas.each {
                    BUSY_PATHS.iter().for_each(|path| drop(replica.proxy.inject(When::any(path), Fault::Status(429))));
                }
                sleep(2 * LULL).await;
                Ok(())
            }
            Blow::RestoreEtcd => self.restore_etcd(standby).await,
            Blow::EmptyDiscovery => {
                let owner = self.workload.create_gadget().await;
                sleep(LULL).await;
                discovery::omit_custom_resources(self.plane.api(), replicas).await;
                self.workload.orphan(&owner).await;
                sleep(4 * LULL).await;
                Ok(())
            }
            Blow::StallCpu => {
                replicas.heal();
                replicas.stall_controllers(leader, sleep(self.lease + LULL)).await?;
                ensure!(recorder.world().holder(lease) == holder, "a stalled thread cost {holder} the Lease {lease}");
                Ok(())
            }
        }
    }

    /// A leader exits while the server is away, so one replica is first made to stand by for everything.
    async fn restore_etcd(&mut self, survivor: &Replica) -> Result<()> {
        let restarts = survivor.restarts.get();
        survivor.end(Signal::SIGTERM);
        until("a replica has restarted", || survivor.restarts.get() > restarts).await?;
        self.until_led().await?;
        self.plane.etcd().back_up();
        let backed_up_at = Timestamp::now();
        sleep(3 * LULL).await;
        self.plane.server().stop();
        self.recorder.restore(self.plane.etcd()).await?;
        self.undone.push(backed_up_at..Timestamp::now());
        self.plane.server().restart().await;
        Ok(())
    }

    /// Waits until every Lease has been renewed since the call.
    async fn until_led(&self) -> Result<()> {
        let now = Timestamp::now();
        let is_led = |name: &&str| {
            let world = self.recorder.world();
            let renewed = world.get(LEASES, name).and_then(|lease| text(&lease["spec"]["renewTime"]).parse().ok());
            renewed > Some(now) && !world.holder(name).is_empty()
        };
        until("every controller has a leader", || self.leases.iter().all(is_led)).await
    }

    fn add_noise(&mut self) {
        for (index, replica) in self.replicas.each.iter().enumerate() {
            let proxy = &replica.proxy;
            for _ in 0..4 {
                let late = Fault::DelayReply(Duration::from_millis(self.rng.u64(100..1500)));
                let failures = [Fault::Status(429), Fault::Status(500), Fault::LoseRequest];
                let lies = [Fault::LoseReply, Fault::LoseReply, Fault::ReplaceReply(504), late.clone()];
                let (path, watch) = (self.pick(&BUSY_PATHS), self.pick(&BUSY_WATCHES));
                let (when, fault) = match self.rng.u8(..4) {
                    0 => (When::any(path).times(2), self.pick(&failures)),
                    1 => (When::watch(watch), late),
                    _ => (When::write(path).times(2), self.pick(&lies)),
                };
                self.note(format!("proxy {index}: {fault:?} on {when}"));
                proxy.inject(when, fault);
            }
            let (watch, ending) = (When::watch(self.pick(&BUSY_WATCHES)), self.pick(&[Ending::Clean, Ending::Cut]));
            self.note(format!("proxy {index}: {ending:?} end to {watch}"));
            proxy.end_watches(&watch, ending);
            if self.rng.u8(..10) == 0 {
                self.note(format!("proxy {index}: every connection is cut"));
                proxy.cut_connections();
            }
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn note(&mut self, what: String) {
        self.timeline.push(format!("{} {what}", Timestamp::now()));
    }
}
