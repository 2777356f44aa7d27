//! Liveness and readiness. A check counts for as long as its handle is held, and costs nothing until it is probed.

use std::{
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use crate::lock;

/// A loop that leaves a probe unanswered for this long has stalled.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);

static CHECKS: Mutex<Vec<Weak<Registered>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// A failure calls for a restart.
    Live,
    /// A failure calls for patience. This probe also runs the liveness checks.
    Ready,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub name: String,
    pub outcome: Result<(), String>,
}

impl Probe {
    /// Runs the checks, in the order they were registered. None of them waits. Those that share a name share a verdict.
    pub fn run(self, now: Instant) -> Vec<Verdict> {
        let checks: Vec<_> = lock(&CHECKS).iter().filter_map(Weak::upgrade).collect();
        let mut verdicts = Vec::<Verdict>::new();
        for check in checks.iter().filter(|check| self == Self::Ready || check.probe == Self::Live) {
            let outcome = (check.test)(now);
            match verdicts.iter_mut().find(|verdict| verdict.name == check.name) {
                Some(verdict) if verdict.outcome.is_ok() => verdict.outcome = outcome,
                Some(_) => {}
                None => verdicts.push(Verdict { name: check.name.clone(), outcome }),
            }
        }
        verdicts
    }
}

struct Registered {
    probe: Probe,
    name: String,
    test: Box<dyn Fn(Instant) -> Result<(), String> + Send + Sync>,
}

/// Any check. `test` is given the time, and must not block.
#[must_use = "the check ends when this is dropped"]
#[derive(Clone)]
pub struct Check {
    _registered: Arc<Registered>,
}

impl Check {
    pub fn new(probe: Probe, name: &str, test: impl Fn(Instant) -> Result<(), String> + Send + Sync + 'static) -> Self {
        let registered = Arc::new(Registered { probe, name: name.into(), test: Box::new(test) });
        let mut checks = lock(&CHECKS);
        checks.retain(|check| check.strong_count() > 0);
        checks.push(Arc::downgrade(&registered));
        Self { _registered: registered }
    }
}

/// Fails the readiness probe until it is set.
#[derive(Clone)]
pub struct Readiness {
    ready: Arc<AtomicBool>,
    _check: Check,
}

impl Readiness {
    pub fn new(name: &str) -> Self {
        let ready = Arc::new(AtomicBool::new(false));
        let seen = ready.clone();
        let test = move |_| if seen.load(Relaxed) { Ok(()) } else { Err("not ready".into()) };
        Self { ready, _check: Check::new(Probe::Ready, name, test) }
    }

    pub fn set(&self, ready: bool) {
        self.ready.store(ready, Relaxed);
    }
}

/// Fails the liveness probe when a loop stops turning. Create it just before the loop, and give
/// [`probed`](Self::probed) a branch of the loop's `select!`: the first, if that is biased.
pub struct Heartbeat {
    pulse: Arc<Pulse>,
    _check: Check,
}

#[derive(Default)]
struct Pulse {
    unanswered_since: Mutex<Option<Instant>>,
    asked: Notify,
}

impl Heartbeat {
    pub fn new(name: &str) -> Self {
        let pulse = Arc::new(Pulse::default());
        let asking = pulse.clone();
        let test = move |now: Instant| {
            let silence = now.saturating_duration_since(*lock(&asking.unanswered_since).get_or_insert(now));
            asking.asked.notify_one();
            if silence < STALL_LIMIT { Ok(()) } else { Err(format!("stalled for {} s", silence.as_secs())) }
        };
        Self { pulse, _check: Check::new(Probe::Live, name, test) }
    }

    /// Waits for a probe and answers it. Safe to cancel.
    pub async fn probed(&self) {
        self.pulse.asked.notified().await;
        self.beat();
    }

    /// Answers any probe, from a loop that is busy and not waiting.
    pub fn beat(&self) {
        *lock(&self.pulse.unanswered_since) = None;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn passes(probe: Probe, name: &str, now: Instant) -> Option<bool> {
        probe.run(now).into_iter().find(|verdict| verdict.name == name).map(|verdict| verdict.outcome.is_ok())
    }

    // One test, since every probe reaches every check in the process.
    #[test]
    fn probes_follow_the_handles() {
        let start = Instant::now();
        let heartbeat = Heartbeat::new("loop");
        assert!(heartbeat.probed().now_or_never().is_none(), "an idle loop is not woken");
        assert_eq!(passes(Probe::Live, "loop", start + STALL_LIMIT), Some(true), "nobody had asked");
        assert_eq!(passes(Probe::Live, "loop", start + STALL_LIMIT * 2), Some(false));
        assert_eq!(passes(Probe::Ready, "loop", start + STALL_LIMIT * 2), Some(false));
        assert!(heartbeat.probed().now_or_never().is_some());
        assert_eq!(passes(Probe::Live, "loop", start + STALL_LIMIT * 9), Some(true));

        let readiness = Readiness::new("caches");
        assert_eq!(passes(Probe::Live, "caches", start), None);
        assert_eq!(passes(Probe::Ready, "caches", start), Some(false));
        readiness.set(true);
        assert_eq!(passes(Probe::Ready, "caches", start), Some(true));

        let namesake = Readiness::new("loop");
        assert_eq!((passes(Probe::Ready, "loop", start), Probe::Ready.run(start).len()), (Some(false), 2));

        drop((heartbeat, readiness, namesake));
        assert_eq!(Probe::Ready.run(start), []);
    }
}
