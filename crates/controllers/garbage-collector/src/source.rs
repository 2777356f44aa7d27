//! Feeds the collector from the graph builder, and tells the driver how far the watches are.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use controller::{Queue, Signal, Source};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Sleep, sleep};

use crate::builder::{CatchUp, GraphUpdate};
use crate::graph::Graph;
use crate::key::Key;
use crate::ledger::list;
use crate::sync::GarbageCollector;
use crate::{Viewer, shadow};

/// How long work waits for watches that neither catch up nor fail. Going on without them deletes nothing wrongly: a
/// delete rests on live reads and preconditions, and the end of an orphan or foreground deletion on a round of its own.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH: usize = 1024;

pub(crate) struct GraphSource {
    /// The time left for the first lists.
    syncing: Option<Pin<Box<Sleep>>>,
    /// The driver's token, and the time left. The driver asks once, after the election.
    catching_up: Option<(u64, CatchUp, Pin<Box<Sleep>>)>,
    views: mpsc::Receiver<oneshot::Sender<Graph>>,
}

impl GraphSource {
    pub(crate) fn new(viewer: &Viewer) -> Self {
        Self { syncing: Some(Box::pin(sleep(SYNC_TIMEOUT))), catching_up: None, views: viewer.connect() }
    }
}

impl Source<GarbageCollector> for GraphSource {
    fn poll(&mut self, cx: &mut Context<'_>, state: &mut GarbageCollector, queue: &mut Queue<Key>) -> Poll<Signal> {
        let GarbageCollector { builder, collector, progress, .. } = state;
        while let Poll::Ready(Some(view)) = self.views.poll_recv(cx) {
            // The viewer may have given up.
            let _ = view.send(collector.graph.clone());
        }
        let mut has_run_out = |time: &mut Pin<Box<Sleep>>| time.as_mut().poll(cx).is_ready();
        if self.syncing.take_if(|time| builder.is_settled() || has_run_out(time)).is_some() {
            return Poll::Ready(Signal::Synced);
        }
        if let Some((token, call, _)) =
            self.catching_up.take_if(|(_, call, time)| builder.has_caught_up(*call) || has_run_out(time))
        {
            let behind = builder.unread(call).map_or_else(|| "discovery".to_owned(), |unread| list(&unread));
            if !behind.is_empty() {
                tracing::warn!(%behind, "leading before everything has caught up; garbage there is collected later");
            }
            return Poll::Ready(Signal::CaughtUp(token));
        }

        // A shadow must decide on each event before it sees the next, which may be the cluster's answer.
        let limit = if queue.is_active() && queue.comparison().is_some() { 1 } else { BATCH };
        let GraphUpdate { catalog, changes, progress: has_progressed } = ready!(builder.poll(cx, limit));
        catalog.into_iter().for_each(|catalog| collector.set_catalog(catalog));
        for change in changes {
            queue.comparison().into_iter().for_each(|it| shadow::observe(it, &collector.graph, &change));
            collector.apply(change);
        }
        if has_progressed {
            progress.notify_waiters();
        }
        state.enqueue_due(queue);
        Poll::Ready(Signal::Handled)
    }

    fn catch_up(&mut self, state: &mut GarbageCollector, _: Option<u64>, token: u64) {
        self.catching_up = Some((token, state.builder.catch_up(true), Box::pin(sleep(SYNC_TIMEOUT))));
    }
}
