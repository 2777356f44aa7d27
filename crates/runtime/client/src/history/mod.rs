//! Notices that the server's history was rewound, as by an etcd restore, before a write can rest on what was undone.
//!
//! A restore takes the server away for a while. So after each new connection or broken watch, writes wait until the
//! server has shown that it still has the newest change that a watch had seen by then.

mod proof;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use model::Header;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::proof::Proof;
use crate::{Client, ErrorKind, Path, lock};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long a resource that is failing or warming up holds the writes, before an older change of another will do.
const PATIENCE: Duration = Duration::from_secs(60);

/// How far one watch has read. Clones share it.
#[derive(Clone, Default)]
pub struct WatchProgress(Arc<Mutex<Seen>>);

#[derive(Clone, Default)]
struct Seen {
    position: u64,
    newest: Option<SeenChange>,
}

#[derive(Clone)]
struct SeenChange {
    object: Header,
    version: u64,
    is_deletion: bool,
}

impl WatchProgress {
    /// A list begins, after which the changes so far say nothing of the records.
    pub fn reset(&self) {
        *lock(&self.0) = Seen::default();
    }

    /// A list ended, or a bookmark came, at this version.
    pub fn reached(&self, version: &str) {
        lock(&self.0).position = version.parse().unwrap_or_default();
    }

    /// A list or an event showed this object. `object` is only called for the newest so far.
    pub fn saw(&self, version: &str, is_deletion: bool, object: impl FnOnce() -> Header) {
        let seen = &mut *lock(&self.0);
        let is_newest = |version: &u64| seen.newest.as_ref().is_none_or(|newest| newest.version < *version);
        if let Some(version) = version.parse().ok().filter(is_newest) {
            seen.position = seen.position.max(version);
            seen.newest = Some(SeenChange { object: object(), version, is_deletion });
        }
    }

    /// Whether a watch has read past its newest change, over versions that cannot be checked after a restore.
    pub fn is_past_newest_change(&self) -> bool {
        let seen = lock(&self.0);
        seen.newest.as_ref().map_or(0, |newest| newest.version) < seen.position
    }
}

/// What the process knows of the server's history. Clones share it.
#[derive(Clone)]
pub struct History(watch::Sender<State>);

#[derive(Default)]
struct State {
    watches: Vec<(Path, Weak<Mutex<Seen>>)>,
    /// When the newest connection that has been used was opened.
    connected_at: Option<Instant>,
    doubts: u64,
    /// While in doubt: what each watch had seen when the doubt began, newest first.
    unproven: Vec<Unproven>,
    /// The evidence. This is final.
    rewound: Option<String>,
}

#[derive(Clone)]
struct Unproven {
    collection: Path,
    position: u64,
    change: SeenChange,
}

impl State {
    fn doubt(&mut self) {
        self.doubts += 1;
        if self.unproven.is_empty() {
            let unproven = |(collection, seen): &(Path, Weak<Mutex<Seen>>)| {
                let Seen { position, newest } = lock(&*seen.upgrade()?).clone();
                Some(Unproven { change: newest?, collection: collection.clone(), position })
            };
            self.unproven = self.watches.iter().filter_map(unproven).collect();
            self.unproven.sort_by_key(|unproven| std::cmp::Reverse(unproven.change.version));
        }
    }
}

impl History {
    /// Settles doubts through `client`, in a task of its own.
    pub fn start(client: Client) -> Self {
        let history = Self(watch::Sender::new(State::default()));
        tokio::spawn(history.clone().settle_doubts(client));
        history
    }

    /// Takes evidence from a watch of `collection`, for as long as its progress is kept.
    pub fn follow(&self, collection: Path, progress: &WatchProgress) {
        self.0.send_modify(|state| {
            state.watches.retain(|(_, seen)| seen.strong_count() > 0);
            state.watches.push((collection, Arc::downgrade(&progress.0)));
        });
    }

    /// The server may have been away.
    pub fn doubt(&self) {
        self.0.send_modify(State::doubt);
    }

    /// Resolves, with the evidence, once the history is known to be rewound or can no longer be proven whole.
    pub async fn rewound(&self) -> String {
        let mut state = self.0.subscribe();
        let state = state.wait_for(|state| state.rewound.is_some()).await;
        state.ok().and_then(|state| state.rewound.clone()).unwrap_or_default()
    }

    /// A request is about to use a connection that was opened at this time.
    pub(crate) fn using_connection(&self, opened_at: Instant) {
        self.0.send_if_modified(|state| {
            let is_new = state.connected_at < Some(opened_at);
            if is_new {
                state.connected_at = Some(opened_at);
                state.doubt();
            }
            is_new
        });
    }

    pub(crate) fn is_proven(&self) -> bool {
        self.0.borrow().unproven.is_empty()
    }

    pub(crate) async fn proven(&self) {
        let _ = self.0.subscribe().wait_for(|state| state.unproven.is_empty()).await;
    }

    async fn settle_doubts(self, client: Client) {
        // Since when the server answers for older changes only. It outlasts a doubt, so that a resource that stays
        // broken holds the writes once, not at every new connection.
        let (mut changes, mut failing_since) = (self.0.subscribe(), None);
        loop {
            let state = changes.wait_for(|state| !state.unproven.is_empty()).await;
            let Ok((doubts, unproven)) = state.map(|state| (state.doubts, state.unproven.clone())) else { return };
            let answer = newest_proof(&client, &unproven).await;
            if answer.as_ref().is_none_or(|(_, patience)| patience.is_zero()) {
                failing_since = None;
            }
            match answer {
                Some((Proof::Lost(evidence), _)) => return self.0.send_modify(|state| state.rewound = Some(evidence)),
                Some((Proof::Kept, patience))
                    if patience.is_zero() || failing_since.get_or_insert_with(Instant::now).elapsed() >= patience =>
                {
                    self.0.send_modify(|state| state.unproven.retain(|_| state.doubts != doubts));
                }
                _ => sleep(RETRY_AFTER).await,
            }
        }
    }
}

/// The answer for the first change that the server can be asked about, and how long to keep asking about newer ones.
async fn newest_proof(client: &Client, unproven: &[Unproven]) -> Option<(Proof, Duration)> {
    let mut patience = Duration::ZERO;
    for unproven in unproven {
        let error = match proof::ask(client, unproven).await {
            Ok(proof) => return Some((proof, patience)),
            Err(error) => error,
        };
        tracing::debug!("cannot check the server's history yet: {error}");
        if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unauthorized) {
            break;
        } else if error.is_transient() {
            patience = PATIENCE;
            sleep(RETRY_AFTER).await;
        } else {
            // A starting server refuses some requests for a moment.
            patience = patience.max(RETRY_AFTER);
        }
    }
    None
}
