//! Whether a client may write just now, and which of its writes may still be alive.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};
use tokio::{sync::Notify, time::timeout};

use crate::{ErrorKind, lock};

/// The server gives a write 34 s for admission and storage, after up to 15 s in flow control's queue.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(50);
/// A slow write foretells others for this many times as long as it took.
const SLOWNESS_LASTS: u32 = 3;
/// How long writes in flight may delay the exit when no successor depends on their end.
const UNLEASED_DRAIN: Duration = Duration::from_secs(5);
/// Leaves time for the release within a pod's default grace period.
const LEASED_DRAIN: Duration = Duration::from_secs(20);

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
pub struct WriteGate(Arc<Shared>);

struct Shared {
    mode: Mode,
    state: Mutex<State>,
    changed: Notify,
}

/// Times are on the clock of [`uptime`].
#[derive(Default)]
struct State {
    /// Until when each Lease lets writes start.
    deadlines: Vec<Duration>,
    /// When each write was sent, oldest first.
    in_flight: BTreeMap<u64, Duration>,
    admitted: u64,
    /// Until when a write that got no answer may still land.
    doubt_until: Duration,
    /// How long the slowest recent write took, and until when it counts as recent.
    slowest: (Duration, Duration),
    closed: bool,
}

impl State {
    fn open_until(&self) -> Duration {
        self.deadlines.iter().copied().min().unwrap_or(Duration::MAX)
    }

    fn end_write(&mut self, number: u64, now: Duration) {
        let took = now.saturating_sub(self.in_flight.remove(&number).unwrap_or(now));
        if took >= self.slowest.0 || now >= self.slowest.1 {
            self.slowest = (took, now + took * SLOWNESS_LASTS);
        }
    }

    fn expected_write(&self, now: Duration) -> Duration {
        let oldest = self.in_flight.values().next().map(|sent_at| now.saturating_sub(*sent_at));
        let recent = (now < self.slowest.1).then_some(self.slowest.0);
        (oldest.max(recent).unwrap_or_default() * 2).min(WRITE_TIMEOUT)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Open,
    Shadow,
    Leased { margin: Duration },
}

/// One write in flight. Unless it is [settled](Self::settle), it is taken to be alive for the margin after it ends:
/// the server drops a request whose client has gone, but a proxy may be late to tell it.
#[must_use]
pub struct Permit<'a> {
    gate: &'a WriteGate,
    number: u64,
    is_settled: bool,
}

impl WriteGate {
    /// Lets every write through, until it is closed.
    pub fn open() -> Self {
        Self::new(Mode::Open, 0)
    }

    /// Refuses every write with [`ErrorKind::Shadow`].
    pub fn shadow() -> Self {
        Self::new(Mode::Shadow, 1)
    }

    /// Refuses writes with [`ErrorKind::NotLeading`] unless each of so many Leases keeps it open. `margin` is the time
    /// from the last moment that a write may start until another replica may lead.
    pub fn leased(margin: Duration, leases: usize) -> Self {
        Self::new(Mode::Leased { margin }, leases)
    }

    fn new(mode: Mode, leases: usize) -> Self {
        let state = State { deadlines: vec![Duration::ZERO; leases], ..State::default() };
        Self(Arc::new(Shared { mode, state: Mutex::new(state), changed: Notify::new() }))
    }

    pub fn is_shadow(&self) -> bool {
        self.0.mode == Mode::Shadow
    }

    /// The longest that the server works on a write.
    pub fn write_timeout(&self) -> Duration {
        WRITE_TIMEOUT
    }

    fn margin(&self) -> Option<Duration> {
        match self.0.mode {
            Mode::Leased { margin } => Some(margin),
            Mode::Open | Mode::Shadow => None,
        }
    }

    /// As far as this Lease goes, lets writes start until this [`uptime`].
    pub fn open_until(&self, lease: usize, deadline: Duration) {
        if let Some(slot) = lock(&self.0.state).deadlines.get_mut(lease) {
            *slot = deadline;
        }
        self.0.changed.notify_waiters();
    }

    /// Whether a write could start now. After a pause, this knows before the elector does that the Lease is lost.
    pub fn is_open(&self) -> bool {
        let state = lock(&self.0.state);
        !state.closed && uptime() < state.open_until()
    }

    /// Resolves once a leased gate has been opened, and at once for any other.
    pub async fn opened(&self) {
        self.until(|state| self.margin().is_none() || !state.open_until().is_zero()).await;
    }

    /// How long to allow for a write just now: twice the slowest that is in flight or has lately ended.
    pub fn expected_write(&self) -> Duration {
        lock(&self.0.state).expected_write(uptime())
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
        let (state, now) = (&mut *lock(&self.0.state), uptime());
        if self.is_shadow() {
            Some(Err(ErrorKind::Shadow))
        } else if state.closed {
            None
        } else if now >= state.open_until() {
            Some(Err(ErrorKind::NotLeading))
        } else {
            state.admitted += 1;
            state.in_flight.insert(state.admitted, now);
            Some(Ok(Permit { gate: self, number: state.admitted, is_settled: false }))
        }
    }

    /// Lets no more writes start, and gives those in flight a while to end. The process is about to end, so later
    /// writes wait for ever: an error would only make controllers report failures that are none.
    pub async fn close(&self) {
        let patience = {
            let mut state = lock(&self.0.state);
            state.closed = true;
            self.margin().map_or(UNLEASED_DRAIN, |_| state.open_until().saturating_sub(uptime()).min(LEASED_DRAIN))
        };
        let _ = timeout(patience, self.until(|state| state.in_flight.is_empty())).await;
    }

    /// How long a successor must wait if the process ends now, which abandons the writes in flight.
    pub fn writes_alive_for(&self) -> Duration {
        let state = lock(&self.0.state);
        let in_flight = self.margin().filter(|_| !state.in_flight.is_empty()).unwrap_or_default();
        in_flight.max(state.doubt_until.saturating_sub(uptime()))
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds(&lock(&self.0.state)) {
                return;
            }
            changed.await;
        }
    }
}

impl Permit<'_> {
    /// The write has had its answer, or was never sent.
    pub fn settle(&mut self) {
        self.is_settled = true;
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let (state, now) = (&mut *lock(&self.gate.0.state), uptime());
        state.end_write(self.number, now);
        if let Some(margin) = self.gate.margin().filter(|_| !self.is_settled) {
            state.doubt_until = now + margin.min(WRITE_TIMEOUT);
        }
        if state.closed {
            self.gate.0.changed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::{Instant, sleep};

    use super::*;

    const MARGIN: Duration = Duration::from_secs(1000);

    fn refusal(gate: &WriteGate) -> Option<ErrorKind> {
        gate.try_admit().unwrap().map(|mut permit| permit.settle()).err()
    }

    fn leading() -> WriteGate {
        let gate = WriteGate::leased(MARGIN, 1);
        gate.open_until(0, uptime() + MARGIN);
        gate
    }

    #[test]
    fn writes_pass_only_before_the_deadline_of_every_lease() {
        let gate = WriteGate::leased(MARGIN, 2);
        gate.open_until(0, uptime() + MARGIN);
        assert_eq!((refusal(&gate), gate.opened().now_or_never()), (Some(ErrorKind::NotLeading), None));
        gate.open_until(1, uptime() + MARGIN);
        assert_eq!((refusal(&gate), gate.opened().now_or_never()), (None, Some(())));
        assert!(gate.is_open());
        gate.open_until(0, uptime());
        assert_eq!((refusal(&gate), gate.is_open()), (Some(ErrorKind::NotLeading), false));
    }

    #[test]
    fn nothing_opens_a_shadow_gate() {
        let gate = WriteGate::shadow();
        gate.open_until(0, Duration::MAX);
        assert_eq!((refusal(&gate), gate.opened().now_or_never()), (Some(ErrorKind::Shadow), Some(())));
    }

    #[test]
    fn a_slow_write_foretells_others_for_a_while() {
        let (mut state, at) = (State::default(), Duration::from_secs);
        state.in_flight.extend([(1, at(100)), (2, at(111))]);
        assert_eq!([104, 200].map(|now| state.expected_write(at(now))), [at(8), WRITE_TIMEOUT]);
        state.end_write(1, at(110));
        state.end_write(2, at(112));
        assert_eq!([139, 140].map(|now| state.expected_write(at(now))), [at(20), at(0)]);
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
        assert_eq!((start.elapsed().as_secs(), gate.writes_alive_for()), (7, Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_never_ends_or_gets_no_answer_is_left_for_the_successor_to_wait_out() {
        let (gate, start) = (leading(), Instant::now());
        let permit = gate.admit().await.unwrap();
        gate.close().await;
        assert_eq!((start.elapsed(), gate.writes_alive_for()), (LEASED_DRAIN, MARGIN));
        drop(permit);
        assert!(!gate.writes_alive_for().is_zero());
    }
}
