//! Holds a key back until the watches show what its last sync wrote, so that no sync counts on a cache that lacks it.
//!
//! | The write | The key waits until |
//! |---|---|
//! | Was answered with a version | The watch has reached that version |
//! | Was answered without one, or its reply was lost | The watch has caught up with the server |
//! | Is one that a filtered watch never shows | The same, once the version has been waited for in vain |

use std::{collections::BTreeMap, time::Duration};

use hashbrown::HashMap;
use tokio::time::Instant;

use crate::Key;

/// How long a watch gets to reach a version by itself.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// The version that each source, by its index, must reach. `None` if it is not known.
#[derive(Default)]
pub(crate) struct Versions(BTreeMap<usize, Option<u64>>);

impl Versions {
    pub(crate) fn add(&mut self, source: usize, version: Option<u64>) {
        self.0.entry(source).and_modify(|known| *known = known.zip(version).map(|(a, b)| a.max(b))).or_insert(version);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(crate) struct OwnWrites<K> {
    by_key: HashMap<K, Awaited>,
    by_token: HashMap<u64, K>,
    last_token: u64,
}

struct Awaited {
    versions: Versions,
    /// The token that the sources were given, and when. They are asked only once the key has more work.
    asked: Option<(u64, Instant)>,
}

impl<K> Default for OwnWrites<K> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), by_token: HashMap::new(), last_token: 0 }
    }
}

impl<K: Key> OwnWrites<K> {
    pub(crate) fn wrote(&mut self, key: K, versions: Versions) {
        self.by_key.insert(key, Awaited { versions, asked: None });
    }

    /// Whether the key must wait. `ask` is given each source to ask, the version and a token, which is never 0.
    pub(crate) fn holds_back(&mut self, key: &K, mut ask: impl FnMut(usize, Option<u64>, u64)) -> bool {
        let Some(Awaited { versions, asked }) = self.by_key.get_mut(key) else { return false };
        match *asked {
            None => {
                self.last_token += 1;
                self.by_token.insert(self.last_token, key.clone());
                *asked = Some((self.last_token, Instant::now()));
                versions.0.iter().for_each(|(source, version)| ask(*source, *version, self.last_token));
            }
            Some((token, at)) if at.elapsed() >= PATIENCE => {
                for (source, version) in &mut versions.0 {
                    if version.take().is_some() {
                        ask(*source, None, token);
                    }
                }
            }
            Some(_) => {}
        }
        true
    }

    /// A source has answered. Returns the key, if it now waits for nothing.
    pub(crate) fn caught_up(&mut self, source: usize, token: u64) -> Option<K> {
        let key = self.by_token.get(&token)?;
        let versions = &mut self.by_key.get_mut(key)?.versions;
        versions.0.remove(&source);
        if !versions.is_empty() {
            return None;
        }
        self.by_key.remove(key);
        self.by_token.remove(&token)
    }
}
