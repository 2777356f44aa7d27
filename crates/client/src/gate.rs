//! Whether a client may write just now. The check is one clock read and a few atomic operations.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::ErrorKind;

/// What the API server allows a request that names no timeout.
const SERVER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long writes in flight may delay the exit when no successor depends on their end.
const UNLEASED_DRAIN: Duration = Duration::from_secs(5);

/// Time on a clock that goes on while the process is stopped or the machine suspended, which `Instant` does not.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
    clock_gettime(CLOCK).expect("the system has this clock").into()
}

/// Every write of a [`Client`](crate::Client) passes its gate after all waiting, just before it is sent. Clones share
/// one gate.
#[derive(Clone)]
pub struct WriteGate(Arc<State>);

struct State {
    mode: Mode,
    /// In nanoseconds of [`uptime`], as is `doubt_until`.
    open_until: AtomicU64,
    /// Until when a write that got no answer may still land.
    doubt_until: AtomicU64,
    in_flight: AtomicUsize,
    closed: AtomicBool,
    changed: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Open,
    Shadow,
    Leased { margin: Duration },
}

/// One write in flight. Unless it is [settled](Self::settle), it is taken to be alive for the whole margin.
#[must_use]
pub struct Permit<'a> {
    state: &'a State,
    dead_at: u64,
}

impl WriteGate {
    /// Lets every write through, until it is closed.
    pub fn open() -> Self {
        Self::new(Mode::Open, u64::MAX)
    }

    /// Refuses every write with [`ErrorKind::Shadow`].
    pub fn shadow() -> Self {
        Self::new(Mode::Shadow, 0)
    }

    /// Refuses writes with [`ErrorKind::NotLeading`] unless it is kept open. Each write ends within `margin`.
    pub fn leased(margin: Duration) -> Self {
        Self::new(Mode::Leased { margin }, 0)
    }

    fn new(mode: Mode, open_until: u64) -> Self {
        Self(Arc::new(State {
            mode,
            open_until: open_until.into(),
            doubt_until: AtomicU64::default(),
            in_flight: AtomicUsize::default(),
            closed: AtomicBool::default(),
            changed: Notify::new(),
        }))
    }

    pub fn is_shadow(&self) -> bool {
        self.0.mode == Mode::Shadow
    }

    /// How long the server may work on a write.
    pub fn write_timeout(&self) -> Duration {
        // The rest of the margin is for the way there, and for clocks that differ in speed.
        self.margin().map_or(SERVER_TIMEOUT, |margin| SERVER_TIMEOUT.min(margin * 4 / 5))
    }

    pub(crate) fn margin(&self) -> Option<Duration> {
        match self.0.mode {
            Mode::Leased { margin } => Some(margin),
            Mode::Open | Mode::Shadow => None,
        }
    }

    /// Lets writes start until this [`uptime`].
    pub fn open_until(&self, deadline: Duration) {
        self.0.open_until.store(nanos(deadline), SeqCst);
        self.0.changed.notify_waiters();
    }

    /// Whether a write could start now. After a pause, this knows before the elector does that the Lease is lost.
    pub fn is_open(&self) -> bool {
        !self.0.closed.load(SeqCst) && nanos(uptime()) < self.0.open_until.load(SeqCst)
    }

    /// Resolves once a leased gate has been opened, and at once for any other.
    pub async fn opened(&self) {
        self.until(|state| self.margin().is_none() || state.open_until.load(SeqCst) > 0).await;
    }

    /// For a write that does not go through a client, such as an extender's binding. See [`Self::close`].
    pub async fn admit(&self) -> Result<Permit<'_>, ErrorKind> {
        match self.try_admit() {
            Some(verdict) => verdict,
            None => std::future::pending().await,
        }
    }

    /// `None` once the gate is closed.
    pub(crate) fn try_admit(&self) -> Option<Result<Permit<'_>, ErrorKind>> {
        // Counted before the check, so that `close` either sees this write or stops it.
        self.0.in_flight.fetch_add(1, SeqCst);
        let mut permit = Permit { state: &self.0, dead_at: 0 };
        match self.0.mode {
            Mode::Shadow => return Some(Err(ErrorKind::Shadow)),
            _ if self.0.closed.load(SeqCst) => return None,
            Mode::Open => {}
            Mode::Leased { margin } => {
                let now = uptime();
                if nanos(now) >= self.0.open_until.load(SeqCst) {
                    return Some(Err(ErrorKind::NotLeading));
                }
                permit.dead_at = nanos(now + margin);
            }
        }
        Some(Ok(permit))
    }

    /// Lets no more writes start, and resolves once none can be alive. The process is about to end, so later writes
    /// wait for ever: an error would only make controllers report failures that are none.
    pub async fn close(&self) {
        self.0.closed.store(true, SeqCst);
        let drained = self.until(|state| state.in_flight.load(SeqCst) == 0);
        // An extender's binding can outlast the margin. Only the Lease's own expiry makes the wait pointless.
        let open_until = Duration::from_nanos(self.0.open_until.load(SeqCst));
        let patience = self.margin().map_or(UNLEASED_DRAIN, |margin| (open_until + margin).saturating_sub(uptime()));
        if timeout(patience, drained).await.is_ok() {
            sleep(Duration::from_nanos(self.0.doubt_until.load(SeqCst)).saturating_sub(uptime())).await;
        }
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds(&self.0) {
                return;
            }
            changed.await;
        }
    }
}

impl Permit<'_> {
    /// The write has had its answer, or was never sent.
    pub fn settle(&mut self) {
        self.dead_at = 0;
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.dead_at > 0 {
            self.state.doubt_until.fetch_max(self.dead_at, SeqCst);
        }
        if self.state.in_flight.fetch_sub(1, SeqCst) == 1 && self.state.closed.load(SeqCst) {
            self.state.changed.notify_waiters();
        }
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;

    const MARGIN: Duration = Duration::from_secs(1000);

    fn refusal(gate: &WriteGate) -> Option<ErrorKind> {
        gate.try_admit().unwrap().map(|mut permit| permit.settle()).err()
    }

    fn leading() -> WriteGate {
        let gate = WriteGate::leased(MARGIN);
        gate.open_until(uptime() + MARGIN);
        gate
    }

    #[test]
    fn writes_pass_only_before_the_deadline() {
        let gate = WriteGate::leased(MARGIN);
        assert_eq!((refusal(&gate), gate.opened().now_or_never()), (Some(ErrorKind::NotLeading), None));
        gate.open_until(uptime() + MARGIN);
        assert_eq!((refusal(&gate), gate.opened().now_or_never()), (None, Some(())));
        assert!(gate.is_open());
        gate.open_until(uptime());
        assert_eq!((refusal(&gate), gate.is_open()), (Some(ErrorKind::NotLeading), false));
    }

    #[test]
    fn nothing_opens_a_shadow_gate() {
        let gate = WriteGate::shadow();
        gate.open_until(Duration::MAX);
        assert_eq!((refusal(&gate), gate.opened().now_or_never()), (Some(ErrorKind::Shadow), Some(())));
    }

    #[tokio::test(start_paused = true)]
    async fn closing_waits_for_writes_in_flight_and_holds_back_new_ones() {
        let (gate, start) = (leading(), Instant::now());
        let mut permit = gate.admit().await.unwrap();
        tokio::join!(gate.close(), async {
            sleep(Duration::from_secs(7)).await;
            assert!(gate.admit().now_or_never().is_none() && !gate.is_open());
            permit.settle();
            drop(permit);
        });
        assert_eq!(start.elapsed().as_secs(), 7);
    }

    #[tokio::test(start_paused = true)]
    async fn closing_waits_for_a_write_that_never_ends_until_the_lease_expires() {
        let (gate, start) = (leading(), Instant::now());
        let _permit = gate.admit().await.unwrap();
        gate.close().await;
        assert!((MARGIN * 3 / 2..MARGIN * 5 / 2).contains(&start.elapsed()));
    }

    #[tokio::test(start_paused = true)]
    async fn closing_waits_out_a_write_that_got_no_answer() {
        let (gate, start) = (leading(), Instant::now());
        drop(gate.admit().await);
        gate.close().await;
        assert!(start.elapsed() > gate.write_timeout().max(MARGIN / 2));
    }
}
