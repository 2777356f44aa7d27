//! Keeps each ResourceQuota's status in step with what its namespace holds.
//!
//! Admission raises `used` before it stores an object, so a figure above the count may only be ahead of it. A figure is
//! therefore lowered only when something has been released, or when the excess has outlasted any write in flight.
//!
//! The rules are those of `pkg/controller/resourcequota/resource_quota_controller.go`.

mod account;
mod amount;
mod evaluators;
mod extended;
mod monitor;
mod names;
mod record;
mod status;
mod tally;
#[cfg(test)]
mod tests;
mod usage;

use std::{
    collections::{HashMap, VecDeque},
    fmt,
    num::NonZeroUsize,
    sync::Arc,
    task::{self, Poll, ready},
    time::Duration,
};

use controller::{
    Context, Controller, Flow, ObjectKey, Queue, Requeue, Result, Signal, Source, Store, SyncContext, Watch, Write,
};
use features::Features;
use model::Parts;
use tokio::time::Instant;

pub use self::account::QuotaAccount;
use self::{monitor::Monitor, names::Counted, record::ResourceQuota, status::Recount, tally::Effect};

/// Releases within this time share one write.
const RELEASE_DELAY: Duration = Duration::from_millis(100);
/// Admission has charged for a new object already, and by now the watch of quotas shows that.
const CHECK_DELAY: Duration = Duration::from_secs(1);
/// The server gives up on a request after this long.
const LONGEST_WRITE: Duration = Duration::from_secs(60);
const LONGEST_TIMER: Duration = Duration::from_secs(24 * 3600);
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct QuotaOptions {
    /// How many ResourceQuotas are synced at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_resource_quota_syncs: NonZeroUsize,
    /// How long a quota stays charged for an object that was admitted but never stored. More than 1m counts as 1m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = model::parse_go_duration)]
    pub resource_quota_sync_period: Duration,
}

struct Quotas {
    quotas: Store<ResourceQuota>,
    monitor: Monitor,
    /// From when a quota's figures may be lowered.
    lower_at: HashMap<ObjectKey, Instant>,
    excess_lifetime: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Quota(ObjectKey),
    Discovery,
}

impl QuotaOptions {
    pub fn start(
        &self,
        context: &Context,
        features: Features,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        // Zero turns off Kubernetes' periodic recount.
        let period = Some(self.resource_quota_sync_period).filter(|period| !period.is_zero());
        let excess_lifetime = period.map_or(LONGEST_WRITE, |period| period.min(LONGEST_WRITE));
        let monitor = Monitor::new(context, features);
        controller::start(context, self.concurrent_resource_quota_syncs.get(), move |watches| {
            let quotas = watches.add(Watch::new(Parts::NONE).on_change(Quotas::quota_changed));
            watches.add_source(MonitorSource { signals: [Signal::Synced].into() });
            Quotas { quotas, monitor, lower_at: HashMap::new(), excess_lifetime }
        })
    }
}

impl Controller for Quotas {
    type Key = Key;

    const NAME: &'static str = "resourcequota";
    const QUEUE: &'static str = "resourcequota_primary";
    const BACKOFF: [Duration; 2] = [Duration::from_millis(5), Duration::from_secs(60)];

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        queue.add(Key::Discovery);
        self.quotas.all().iter().for_each(|quota| self.recount(queue, (&quota.meta).into(), Duration::ZERO));
    }

    async fn sync(cx: &SyncContext<Self>, key: &Key) -> Result<Requeue> {
        match key {
            Key::Quota(key) => sync_quota(cx, key).await,
            Key::Discovery if cx.state(|state| state.monitor.needs_discovery()) => {
                cx.release_worker();
                let served = cx.discover().await?;
                cx.state(|state| state.monitor.discovered(&served));
                Ok(Requeue::After(DISCOVERY_PERIOD))
            }
            Key::Discovery => Ok(Requeue::OnChange),
        }
    }
}

async fn sync_quota(cx: &SyncContext<Quotas>, key: &ObjectKey) -> Result<Requeue> {
    let Some(quota) = cx.state(|state| state.quotas.get(&key.namespace, &key.name)) else {
        return Ok(Requeue::OnChange);
    };
    let wait = cx.state(|state| {
        quota.counted(state.monitor.features).iter().map(|counted| state.monitor.first_list_wait(counted)).max()
    });
    if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
        return Ok(Requeue::After(wait));
    }
    let (now, clock) = (Instant::now(), cx.now().as_second());
    let lower_at = cx.state(|state| state.lower_at.remove(key));
    let may_lower = lower_at.is_some_and(|time| time <= now);
    let (recount, next) = cx.state(|state| {
        let recount = Recount::of(&quota, &state.monitor, may_lower, clock);
        let excess_ends = [lower_at, Some(now + state.excess_lifetime)].map(|it| it.filter(|_| recount.has_excess));
        let pod_ends = recount.next_end.map(|end| now + Duration::from_secs(end.abs_diff(clock)).min(LONGEST_TIMER));
        let next = excess_ends.into_iter().flatten().chain(pod_ends).min();
        state.lower_at.extend(next.map(|time| (key.clone(), time)));
        (recount, next)
    });
    if let Some(status) = recount.status {
        let object = quota.metadata.with_status(["v1", "ResourceQuota"], &status);
        if let Err(error) = cx.write(Write::update_status(&*quota, object, "update the quota's status")).await {
            cx.state(|state| {
                if may_lower && state.quotas.get(&key.namespace, &key.name).is_some() {
                    state.lower_at.insert(key.clone(), now);
                }
            });
            return Err(error);
        }
    }
    Ok(next.map_or(Requeue::OnChange, |time| Requeue::After(time.saturating_duration_since(Instant::now()))))
}

impl Quotas {
    fn quota_changed(
        &mut self,
        queue: &mut Queue<Key>,
        old: Option<&Arc<ResourceQuota>>,
        new: Option<&Arc<ResourceQuota>>,
    ) {
        let Some(key) = new.or(old).map(|quota| ObjectKey::from(&quota.meta)) else { return };
        if old.zip(new).is_some_and(|(old, new)| old.hard == new.hard && old.scopes == new.scopes) {
            return queue.add_after(Key::Quota(key), CHECK_DELAY);
        }
        let [before, after] =
            [old, new].map(|quota| quota.map(|quota| quota.counted(self.monitor.features)).unwrap_or_default());
        before.difference(&after).for_each(|counted| self.monitor.remove(counted, &key));
        for counted in after.difference(&before) {
            if self.monitor.add(counted, &key) {
                queue.add(Key::Discovery);
            }
        }
        if new.is_some() {
            self.recount(queue, key, Duration::ZERO);
        } else {
            self.lower_at.remove(&key);
            queue.forget(Key::Quota(key));
        }
    }

    fn object_changed(&mut self, queue: &mut Queue<Key>, counted: &Counted, effect: Effect) {
        let (namespace, delay) = match &effect {
            Effect::None => return,
            Effect::Failed => return queue.add_after(Key::Discovery, CHECK_DELAY),
            // A class is in no namespace, and bears on all.
            Effect::Added(_) | Effect::Changed(_) if *counted == Counted::DeviceClasses => (None, RELEASE_DELAY),
            Effect::Added(namespace) => {
                let quotas = self.monitor.quotas(counted, Some(namespace));
                return quotas.into_iter().for_each(|key| queue.add_after(Key::Quota(key), CHECK_DELAY));
            }
            Effect::Changed(namespace) => (Some(namespace), RELEASE_DELAY),
            Effect::Current => (None, Duration::ZERO),
        };
        self.monitor.quotas(counted, namespace).into_iter().for_each(|key| self.recount(queue, key, delay));
    }

    /// Enqueues a sync that may lower the quota's figures.
    fn recount(&mut self, queue: &mut Queue<Key>, key: ObjectKey, delay: Duration) {
        self.lower_at.insert(key.clone(), Instant::now());
        if delay.is_zero() { queue.add(Key::Quota(key)) } else { queue.add_after(Key::Quota(key), delay) }
    }
}

/// It answers the driver at once. Each resource catches up by itself, so that one which cannot delays no other.
struct MonitorSource {
    signals: VecDeque<Signal>,
}

impl Source<Quotas> for MonitorSource {
    fn poll(&mut self, cx: &mut task::Context<'_>, state: &mut Quotas, queue: &mut Queue<Key>) -> Poll<Signal> {
        if let Some(signal) = self.signals.pop_front() {
            return Poll::Ready(signal);
        }
        let (counted, effect) = ready!(state.monitor.poll(cx));
        state.object_changed(queue, &counted, effect);
        Poll::Ready(Signal::Handled)
    }

    fn catch_up(&mut self, state: &mut Quotas, _: Option<u64>, token: u64) {
        state.monitor.catch_up();
        self.signals.push_back(Signal::CaughtUp(token));
    }
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        match self {
            Self::Quota(key) => key.flow(),
            Self::Discovery => Flow::of(()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quota(key) => key.fmt(f),
            Self::Discovery => f.write_str("discovery"),
        }
    }
}
