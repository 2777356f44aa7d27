//! Reads, watches and writes one Lease.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use client::{Call, Change, Client, ErrorKind, ObjectRef, WriteGate, uptime};
use jiff::Timestamp;
use metrics::LogLimiter;
use model::Format;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{LeaseName, Timings, candidate::Candidate, lease::Lease, timings::JITTER};

/// A watch that has died unnoticed is replaced after this long, if the Lease does not seem to expire first.
const WATCH_SECONDS: u64 = 300;
const REMIND_EVERY: Duration = Duration::from_secs(60);
/// How long the release may delay the exit.
const RELEASE_TIME: Duration = Duration::from_secs(3);

static LEADING: LazyLock<metrics::Gauges<1>> = LazyLock::new(|| {
    metrics::gauges("leader_election_master_status", "1 while this process holds the Lease, else 0", ["name"])
});
static SLOW_RENEWALS: LazyLock<metrics::Counters<1>> = LazyLock::new(|| {
    metrics::counters("leader_election_slowpath_total", "Renewals that had to read the Lease first", ["name"])
});

/// A name that no other process has, in client-go's form: the host's name and a random UUID.
pub fn identity() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let [a, b, c, d] = [(); 4].map(|()| fastrand::u16(..));
    let (first, last) = (fastrand::u32(..), fastrand::u32(..));
    let (version, variant) = (b & 0x0fff | 0x4000, c & 0x3fff | 0x8000);
    format!("{}_{first:08x}-{a:04x}-{version:04x}-{variant:04x}-{d:04x}{last:08x}", host.to_string_lossy())
}

/// One replica's part in one election: [`acquire`](Self::acquire), [`hold`](Self::hold), then
/// [`release`](Self::release). The first two may be cancelled for the third.
pub(crate) struct Elector {
    client: Client,
    name: LeaseName,
    candidate: Candidate,
    /// The controllers that the Lease is for, and its place among the Leases that their gates need.
    gates: Vec<(&'static str, WriteGate)>,
    index: usize,
    /// The controllers that the Lease itself has been seen to leave out.
    separate: watch::Sender<BTreeSet<String>>,
    /// When our right to start writes ends, on the clock of [`uptime`].
    deadline: Duration,
    /// A claim was sent, so the Lease may name us whatever we have heard.
    has_claimed: bool,
    log: LogLimiter<(&'static str, ErrorKind)>,
}

impl Elector {
    pub(crate) fn new(
        client: Client,
        name: LeaseName,
        identity: &str,
        timings: Timings,
        index: usize,
        gates: Vec<(&'static str, WriteGate)>,
    ) -> Self {
        Self {
            client,
            candidate: Candidate::new(identity, &name.name, timings),
            gates,
            index,
            separate: watch::Sender::default(),
            name,
            deadline: Duration::ZERO,
            has_claimed: false,
            log: LogLimiter::every(REMIND_EVERY),
        }
    }

    /// Makes our claims leave these controllers to Leases of their own.
    pub(crate) fn leaving_out(mut self, controllers: &[&str]) -> Self {
        self.candidate.separate.extend(controllers.iter().copied().map(String::from));
        self
    }

    /// Makes our claims name the controllers of its gates, and carry this description of us.
    pub(crate) fn announcing(mut self, description: &Arc<OnceLock<String>>) -> Self {
        self.candidate.announced.extend(self.gates.iter().map(|(controller, _)| String::from(*controller)));
        self.candidate.description = description.clone();
        self
    }

    pub(crate) fn separate_controllers(&self) -> watch::Receiver<BTreeSet<String>> {
        self.separate.subscribe()
    }

    /// The Lease, as the subject of an event.
    pub(crate) fn reference(&self) -> ObjectRef {
        ObjectRef {
            api_version: "coordination.k8s.io/v1".into(),
            kind: "Lease".into(),
            namespace: self.name.namespace.as_str().into(),
            name: self.name.name.as_str().into(),
            uid: self.candidate.lease().metadata.uid.as_str().into(),
        }
    }

    /// Stands by for as long as it takes, and returns as the leader.
    pub(crate) async fn acquire(&mut self) {
        SLOW_RENEWALS.with([&self.name.name]);
        self.set_leading(false);
        let mut is_known = false;
        while uptime() >= self.deadline {
            let outcome = match is_known {
                false => self.read().await,
                true if self.candidate.wait(uptime()).is_zero() => self.claim().await,
                true => {
                    is_known = self.stand_by().await;
                    continue;
                }
            };
            is_known = outcome.is_ok();
            if let Err(error) = outcome
                && !was_outrun(&error)
            {
                self.warn("cannot take part in the election", &error);
                sleep(self.retry_pause()).await;
            }
        }
        self.gates.retain(|(controller, _)| !self.candidate.separate.contains(*controller));
        self.open_gates_until(self.deadline);
        self.set_leading(true);
        tracing::info!(lease = %self.name, identity = self.candidate.identity, "leading");
    }

    /// Renews the Lease until that fails, and returns why. The gates are shut by then.
    pub(crate) async fn hold(&mut self) -> anyhow::Error {
        let Timings { retry_period, renew_deadline, .. } = self.candidate.timings;
        let (mut pause, mut failure) = (retry_period, None);
        let cause = loop {
            sleep(pause.min(self.time_left())).await;
            if self.time_left().is_zero() {
                let cause = failure.unwrap_or_else(|| anyhow!("the process was paused, or the server did not answer"));
                break cause.context(format!("it was not renewed within {renew_deadline:?}"));
            }
            let started = Instant::now();
            match timeout(self.time_left(), self.renew(failure.is_some())).await {
                Ok(Ok(())) if !self.candidate.is_holder() => match self.candidate.holder() {
                    "" => break anyhow!("someone cleared its holder"),
                    holder => break anyhow!("{holder:?} holds it now"),
                },
                Ok(Ok(())) => {
                    self.open_gates_until(self.deadline);
                    (pause, failure) = (retry_period.saturating_sub(started.elapsed()), None);
                }
                Ok(Err(error)) => {
                    self.warn("cannot renew the Lease", &error);
                    (pause, failure) = (retry_period / 4, Some(error.into()));
                }
                Err(_) => {}
            }
        };
        self.open_gates_until(Duration::ZERO);
        self.set_leading(false);
        cause.context(format!("lost the Lease {}", self.name))
    }

    /// Gives up the Lease if it is ours. The gates must be closed.
    pub(crate) async fn release(mut self) {
        if !self.has_claimed {
            return;
        }
        self.set_leading(false);
        let outcome = timeout(RELEASE_TIME, self.give_up()).await.context("the server did not answer");
        if let Err(error) = outcome.and_then(|cleared| Ok(cleared?)) {
            tracing::warn!(lease = %self.name, "cannot release the Lease, so others must wait for it to expire: {error}");
        }
    }

    async fn give_up(&mut self) -> client::Result<()> {
        loop {
            if self.candidate.is_holder() && self.candidate.exists() {
                let alive_for = self.gates.iter().map(|(_, gate)| gate.writes_alive_for()).max().unwrap_or_default();
                match self.write(self.candidate.release(Timestamp::now(), alive_for)).await {
                    Err(error) if was_outrun(&error) => {}
                    outcome => return outcome.inspect(|()| tracing::info!(lease = %self.name, "released the Lease")),
                }
            }
            self.read().await?;
            if !self.candidate.is_holder() || !self.candidate.exists() {
                return Ok(());
            }
        }
    }

    /// Succeeds without renewing if the Lease is no longer ours.
    async fn renew(&mut self, is_in_doubt: bool) -> client::Result<()> {
        if !is_in_doubt {
            match self.claim().await {
                Err(error) if was_outrun(&error) => {}
                outcome => return outcome,
            }
        }
        SLOW_RENEWALS.with([&self.name.name]).inc();
        self.read().await?;
        if self.candidate.is_holder() { self.claim().await } else { Ok(()) }
    }

    /// Returns whether the Lease is free. If not, it must be read again.
    async fn stand_by(&mut self) -> bool {
        let poll_at = Instant::now() + self.retry_pause();
        if self.candidate.exists() {
            match self.follow().await {
                Ok(true) => return true,
                Ok(false) => {}
                // A Lease that nobody renews is soon older than the server's history.
                Err(error) if error.kind() == ErrorKind::Expired => {}
                Err(error) => self.warn("cannot watch the Lease, so a release will be noticed late", &error),
            }
        }
        sleep(poll_at.saturating_duration_since(Instant::now()).min(self.candidate.wait(uptime()))).await;
        false
    }

    /// Watches until the Lease is free, or else until the watch ends.
    async fn follow(&mut self) -> client::Result<bool> {
        // kube-scheduler's role allows a watch only on its own Lease.
        let request = (self.client.get(&self.name.collection()))
            .query("fieldSelector", format_args!("metadata.name={}", self.name.name))
            .query("resourceVersion", &self.candidate.lease().metadata.resource_version)
            .query("timeoutSeconds", WATCH_SECONDS)
            .timeout(Duration::from_secs(2 * WATCH_SECONDS))
            .without_retries();
        let Ok(watch) = timeout(self.candidate.wait(uptime()), request.watch(Format::Json)).await else {
            return Ok(self.after_silence());
        };
        let mut watch = watch?;
        while !self.candidate.wait(uptime()).is_zero() {
            let Ok(event) = timeout(self.candidate.wait(uptime()), watch.next()).await else {
                return Ok(self.after_silence());
            };
            match event?.map(|(change, object)| (change, serde_json::from_slice(&object))) {
                Some((Change::Added | Change::Modified, Ok(lease))) => self.observe(Some(lease)),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Either the holder or our connection has died. A claim will tell which.
    fn after_silence(&self) -> bool {
        self.client.reconnect();
        self.candidate.wait(uptime()).is_zero()
    }

    async fn read(&mut self) -> client::Result<()> {
        let lease = match self.send(self.client.get(&self.name.path())).await {
            Err(error) if error.is_not_found() => None,
            outcome => Some(outcome?),
        };
        self.observe(lease);
        Ok(())
    }

    async fn claim(&mut self) -> client::Result<()> {
        self.has_claimed = true;
        let sent_at = uptime();
        let longest_write = self.gates.iter().map(|(_, gate)| gate.expected_write()).max().unwrap_or_default();
        self.write(self.candidate.claim(Timestamp::now(), longest_write)).await?;
        self.deadline = self.candidate.deadline(sent_at);
        self.log.clear();
        Ok(())
    }

    async fn write(&mut self, lease: Lease) -> client::Result<()> {
        let call = match self.candidate.exists() {
            true => self.client.update(&self.name.path(), &lease),
            false => self.client.create(&self.name.collection(), &lease),
        };
        let written = self.send(call).await?;
        self.observe(Some(written));
        Ok(())
    }

    /// A request that hangs leaves time for another, on a new connection.
    async fn send(&self, call: Call) -> client::Result<Lease> {
        let limit = self.candidate.timings.renew_deadline / 2;
        let outcome = call.server_timeout(limit).timeout(limit).without_retries().json().await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NoAnswer) {
            self.client.reconnect();
        }
        outcome
    }

    fn observe(&mut self, lease: Option<Lease>) {
        let before = self.candidate.holder().to_owned();
        self.candidate.observe(lease, uptime());
        let listed = self.candidate.lease().metadata.separate_controllers();
        self.separate.send_modify(|separate| separate.extend(listed.map(String::from)));
        let holder = self.candidate.holder();
        if holder != before && !holder.is_empty() && !self.candidate.is_holder() && self.time_left().is_zero() {
            tracing::info!(lease = %self.name, holder, "standing by");
        }
    }

    fn open_gates_until(&self, deadline: Duration) {
        self.gates.iter().for_each(|(_, gate)| gate.open_until(self.index, deadline));
    }

    fn set_leading(&self, is_leading: bool) {
        LEADING.with([&self.name.name]).set(is_leading.into());
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_sub(uptime())
    }

    fn retry_pause(&self) -> Duration {
        self.candidate.timings.retry_period.mul_f64(1.0 + JITTER * fastrand::f64())
    }

    fn warn(&self, what: &'static str, error: &client::Error) {
        if self.log.allows((what, error.kind())) {
            tracing::warn!(lease = %self.name, "{what}: {error}");
        }
    }
}

/// Whether a write failed only because the Lease had changed since we saw it.
fn was_outrun(error: &client::Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists | ErrorKind::NotFound)
}
