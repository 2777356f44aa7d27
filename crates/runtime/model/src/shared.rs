//! Interned values: one copy of each, freed with its last user.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use compact_str::CompactString;

use crate::pool::{self, Value};

/// A string that does not repeat across objects. Up to 24 bytes are stored inline.
pub type Name = CompactString;

/// An interned value. Cloning, equality and hashing cost the same whatever it holds.
pub struct Shared<T: Value>(Arc<T>);

impl<T: Value> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(pool::intern(value))
    }
}

impl<T: Value> Drop for Shared<T> {
    fn drop(&mut self) {
        pool::release(&self.0);
    }
}

impl<T: Value> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Value> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: Value> Eq for Shared<T> {}

impl<T: Value> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T: Value> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Value> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Value> FromIterator<T> for Shared<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        // Collecting may reuse the far larger buffer that the items were decoded into.
        let mut items = Vec::from_iter(items);
        items.shrink_to_fit();
        Self::new(items)
    }
}

impl<T: Value + Default> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Value + fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// An interned string. It compares and hashes by identity, and sorts by content.
#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Text(Shared<Name>);

impl Text {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// How many handles share this text, for tests that look for leaks.
    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.0.0) - 1
    }
}

/// The value under `key` in a list that is sorted by key.
#[inline]
pub(crate) fn look_up<'a, T>(sorted: &'a [(Text, T)], key: &Text) -> Option<&'a T> {
    // Equality is one pointer comparison, so a scan beats a search by content until the list is long.
    if sorted.len() <= 64 {
        return sorted.iter().find_map(|(candidate, value)| (candidate == key).then_some(value));
    }
    sorted.binary_search_by(|(candidate, _)| candidate.cmp(key)).ok().map(|index| &sorted[index].1)
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(Shared(pool::intern_text(text)))
    }
}

impl From<&String> for Text {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(Shared::new(text.into()))
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.as_str().cmp(other) }
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl serde::Serialize for Text {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Text {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Name::deserialize(deserializer).map(|name| Self(Shared::new(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_the_same_however_it_was_made() {
        for text in ["", "short", "long enough not to be stored inline"] {
            let (borrowed, owned) = (Text::from(text), Text::from(text.to_owned()));
            assert_eq!(borrowed, owned);
        }
    }

    #[test]
    fn short_and_long_lists_find_the_same_keys() {
        for length in [3, 300] {
            let list: Vec<_> = (0..length).map(|n| (Text::from(format!("{n:03}")), n)).collect();
            assert!(list.iter().all(|(key, value)| look_up(&list, key) == Some(value)));
            assert_eq!(look_up(&list, &"0015".into()), None);
        }
    }

    #[test]
    fn a_collected_list_keeps_no_spare_room() {
        let firsts: Shared<Vec<u32>> = vec![[7; 40]; 4].into_iter().take(1).map(|wide| wide[0]).collect();
        assert_eq!(firsts.capacity(), 1);
    }

    #[test]
    fn text_is_one_word_and_sorts_by_content() {
        assert_eq!(size_of::<Option<Text>>(), size_of::<usize>());
        let mut texts = ["b", "c", "a"].map(Text::from);
        texts.sort();
        assert_eq!(texts, ["a", "b", "c"]);
    }
}
