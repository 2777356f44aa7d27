//! Recent answers of the API server.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use client::lock;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

const CAPACITY: usize = 1024;

/// Holds a digest of each question, so it keeps no token, and a long question takes no more room.
pub(super) struct Cache<V>(Mutex<HashMap<[u8; 32], Entry<V>>>);

struct Entry<V> {
    answer: V,
    stored: Instant,
    lifetime: Duration,
}

impl<V: Clone> Cache<V> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(super) fn get(&self, question: &str) -> Option<V> {
        let entries = lock(&self.0);
        let entry = entries.get(&digest(question)).filter(|entry| entry.stored.elapsed() < entry.lifetime)?;
        Some(entry.answer.clone())
    }

    pub(super) fn put(&self, question: &str, answer: V, lifetime: Duration) {
        let mut entries = lock(&self.0);
        // There are only a few real callers, and starting afresh costs each one review.
        if entries.len() >= CAPACITY {
            entries.clear();
        }
        entries.insert(digest(question), Entry { answer, stored: Instant::now(), lifetime });
    }
}

fn digest(question: &str) -> [u8; 32] {
    Sha256::digest(question).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn answers_expire_and_do_not_pile_up() {
        let (cache, second) = (Cache::new(), Duration::from_secs(1));
        cache.put("brief", 1, second);
        cache.put("never", 2, Duration::ZERO);
        assert_eq!((cache.get("brief"), cache.get("never"), cache.get("other")), (Some(1), None, None));
        tokio::time::advance(second).await;
        assert_eq!(cache.get("brief"), None);

        (0..3 * CAPACITY).for_each(|n| cache.put(&n.to_string(), n, Duration::MAX));
        assert!(lock(&cache.0).len() <= CAPACITY);
    }
}
