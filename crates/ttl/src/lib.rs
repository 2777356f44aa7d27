//! Two small controllers that share only a name: one tells kubelets how long to cache, one deletes finished Jobs.

pub mod finished;
pub mod node;

use std::hash::Hash;
use std::time::Duration;

use informer::WorkQueue;

const RECHECK_AFTER: Duration = Duration::from_secs(10);

/// Releases a key, and looks at it again once the watch has had time to catch up. That look normally costs no request.
fn recheck<K: Hash + Eq + Clone>(queue: &mut WorkQueue<K>, key: K) {
    queue.succeeded(&key);
    queue.add_after(key, RECHECK_AFTER);
}

/// Releases a key whose request failed. Only the first failure in a row is worth a warning.
fn retry<K: Hash + Eq + Clone>(queue: &mut WorkQueue<K>, key: &K, error: &client::Error) {
    if error.is_not_found() {
        return queue.succeeded(key);
    }
    if queue.failures(key) == 0 && !error.is_conflict() {
        tracing::warn!("will retry: {error}");
    }
    queue.failed(key);
}
