//! A subscriber's queue. Unlike a channel, it can be drained in one step and gives its memory back.

use std::{
    collections::VecDeque,
    sync::Mutex,
    task::{Context, Poll, Waker, ready},
};

use client::lock;

const KEPT_CAPACITY: usize = 64;
/// Events that are no news still hold old records, so only this many are left waiting.
const MAX_UNANNOUNCED: usize = 64;

pub(crate) struct Mailbox<E>(Mutex<Inner<E>>);

struct Inner<E> {
    queue: VecDeque<E>,
    waker: Option<Waker>,
}

impl<E> Default for Mailbox<E> {
    fn default() -> Self {
        Self(Mutex::new(Inner { queue: VecDeque::new(), waker: None }))
    }
}

impl<E> Mailbox<E> {
    pub(crate) fn push(&self, event: E) {
        self.push_waking_if(true, event);
    }

    /// An event that is no news waits for the next one that is.
    pub(crate) fn push_waking_if(&self, is_news: bool, event: E) {
        let mut inner = lock(&self.0);
        inner.queue.push_back(event);
        let is_due = is_news || inner.queue.len() >= MAX_UNANNOUNCED;
        if let Some(waker) = inner.waker.take_if(|_| is_due) {
            waker.wake();
        }
    }

    pub(crate) fn pop(&self) -> Option<E> {
        self.take(VecDeque::pop_front)
    }

    pub(crate) fn pop_many(&self, limit: usize) -> Vec<E> {
        self.take(|queue| queue.drain(..limit.min(queue.len())).collect())
    }

    pub(crate) fn retain(&self, keep: impl FnMut(&E) -> bool) {
        self.take(|queue| queue.retain(keep));
    }

    /// Ready when something is queued. It spends tokio's task budget, so a loop over a long queue yields.
    pub(crate) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let mut inner = lock(&self.0);
        if inner.queue.is_empty() {
            inner.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(())
    }

    pub(crate) fn poll_pop(&self, cx: &mut Context<'_>) -> Poll<E> {
        loop {
            ready!(self.poll_ready(cx));
            if let Some(event) = self.pop() {
                return Poll::Ready(event);
            }
        }
    }

    fn take<R>(&self, take: impl FnOnce(&mut VecDeque<E>) -> R) -> R {
        let queue = &mut lock(&self.0).queue;
        let taken = take(queue);
        if queue.is_empty() {
            queue.shrink_to(KEPT_CAPACITY);
        }
        taken
    }
}
