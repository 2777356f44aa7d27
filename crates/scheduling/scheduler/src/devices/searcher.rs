//! Runs device searches on blocking threads, so that a slow one holds up neither the engine nor the other searches.
//!
//! Searches take turns in lanes. One that is interrupted moves to a later lane, which depends on how long it now spends
//! on a node, so a search only ever waits behind others that are about as hard as itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use devices::{Findings, Progress, Search};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// Each lane's number of threads, and the longest that a search in it spends on one node.
const LANES: [(usize, Duration); 4] =
    [(2, Duration::from_millis(50)), (1, Duration::from_millis(50)), (1, Duration::from_secs(1)), (1, Duration::MAX)];
/// A turn ends with the node that takes it past this.
const TURN: Duration = Duration::from_millis(20);

/// Clones share their threads.
#[derive(Clone)]
pub(crate) struct Searcher {
    lanes: [Arc<Semaphore>; LANES.len()],
}

impl Default for Searcher {
    fn default() -> Self {
        Self { lanes: LANES.map(|(threads, _)| Arc::new(Semaphore::new(threads))) }
    }
}

impl Searcher {
    /// `timeout` is for each node, and leaves out the time spent waiting for a thread. Dropping the future stops the
    /// search.
    pub(crate) async fn run(&self, mut search: Search, timeout: Duration) -> Findings {
        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let mut lane = 0;
        loop {
            let thread = self.lanes[lane].clone().acquire_owned().await;
            let abandoned = abandoned.clone();
            let turn = tokio::task::spawn_blocking(move || {
                let progress = take_turn(&mut search, timeout, &abandoned);
                drop(thread);
                (search, progress)
            });
            let progress;
            (search, progress) = match turn.await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(ended) => ended,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_shutting_down)) => std::future::pending().await,
            };
            match progress {
                Progress::Finished => return search.finish(),
                Progress::Unfinished => {}
                Progress::Interrupted => lane = lane.max(1),
            }
            lane = lane.max(LANES.partition_point(|(_, longest)| *longest < search.time_limit()));
        }
    }
}

fn take_turn(search: &mut Search, timeout: Duration, abandoned: &CancellationToken) -> Progress {
    let (start, time_limit) = (Instant::now(), search.time_limit());
    loop {
        let node_start = Instant::now();
        let interrupt = || abandoned.is_cancelled() || node_start.elapsed() > time_limit;
        let progress = search.step(timeout, &|| start.elapsed(), &interrupt);
        if progress != Progress::Unfinished || search.time_limit() != time_limit || start.elapsed() > TURN {
            return progress;
        }
    }
}
