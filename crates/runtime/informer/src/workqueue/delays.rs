//! The keys that are due later. kube-runtime's scheduler keeps the time, and this adds cancelling.

use std::{
    hash::Hash,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, channel::mpsc};
use hashbrown::HashMap;
use kube_runtime::scheduler::{ScheduleRequest, Scheduler, scheduler};
use tokio::time::Instant;

/// Longer delays are cut to this, which keeps the clock from overflowing.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(100 * 86_400);

type Timer<K> = Pin<Box<Scheduler<K, mpsc::UnboundedReceiver<ScheduleRequest<K>>>>>;

pub(super) struct Delays<K> {
    due: HashMap<K, Instant>,
    /// Dropped whenever nothing is due, and with it what was cancelled.
    timer: Option<(mpsc::UnboundedSender<ScheduleRequest<K>>, Timer<K>)>,
}

impl<K> Default for Delays<K> {
    fn default() -> Self {
        Self { due: HashMap::new(), timer: None }
    }
}

impl<K: Hash + Eq + Clone> Delays<K> {
    /// Of several times for one key, the earliest counts.
    pub(super) fn insert(&mut self, key: K, delay: Duration) {
        let run_at = Instant::now() + delay.min(LONGEST_DELAY);
        if self.due.get(&key).is_none_or(|earlier| run_at < *earlier) {
            self.due.insert(key.clone(), run_at);
            let (requests, _) = self.timer.get_or_insert_with(|| {
                let (sender, receiver) = mpsc::unbounded();
                (sender, Box::pin(scheduler(receiver)))
            });
            drop(requests.unbounded_send(ScheduleRequest { message: key, run_at }));
        }
    }

    pub(super) fn cancel(&mut self, key: &K) {
        if self.due.remove(key).is_some() && self.due.is_empty() {
            *self = Self::default();
        }
    }

    /// `None` registers the task to be woken.
    pub(super) fn poll_due(&mut self, cx: &mut Context<'_>) -> Option<K> {
        loop {
            let (requests, timer) = self.timer.as_mut()?;
            let Poll::Ready(Some(key)) = timer.as_mut().poll_next(cx) else { return None };
            match self.due.get(&key) {
                // The scheduler kept a time that was cancelled, because it was the earlier one.
                Some(&run_at) if run_at > Instant::now() => {
                    drop(requests.unbounded_send(ScheduleRequest { message: key, run_at }));
                }
                Some(_) => {
                    self.cancel(&key);
                    return Some(key);
                }
                None => {}
            }
        }
    }
}
