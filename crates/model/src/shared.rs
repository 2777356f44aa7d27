//! Interned values: one copy of each, freed with its last user.

use std::cmp::Ordering;
use std::fmt;
use std::hash::Hash;
use std::ops::Deref;

use compact_str::CompactString;
use internment::ArcIntern;

/// A string that does not repeat across objects. Up to 24 bytes are stored inline.
pub type Name = CompactString;

/// An interned value. Cloning, equality and hashing cost the same whatever it holds.
#[derive(PartialEq, Eq, Hash)]
pub struct Shared<T: Eq + Hash + Send + Sync + 'static>(ArcIntern<T>);

impl<T: Eq + Hash + Send + Sync> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(ArcIntern::new(value))
    }
}

impl<T: Eq + Hash + Send + Sync> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Eq + Hash + Send + Sync> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Eq + Hash + Send + Sync> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Eq + Hash + Send + Sync> FromIterator<T> for Shared<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::new(items.into_iter().collect())
    }
}

impl<T: Eq + Hash + Send + Sync + Default> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Eq + Hash + Send + Sync + fmt::Debug> fmt::Debug for Shared<T> {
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
        self.0.0.refcount()
    }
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
        Self(Shared::new(Name::new(text)))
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
    fn a_value_is_stored_once_and_freed_with_its_last_user() {
        #[derive(PartialEq, Eq, Hash)]
        struct Probe(u8);
        let stored = ArcIntern::<Probe>::num_objects_interned;
        let (first, second) = (Shared::new(Probe(1)), Shared::new(Probe(1)));
        assert_eq!(stored(), 1);
        drop(first);
        assert_eq!(stored(), 1);
        drop(second);
        assert_eq!(stored(), 0);
    }

    #[test]
    fn text_is_one_word_and_sorts_by_content() {
        assert_eq!(size_of::<Option<Text>>(), size_of::<usize>());
        let mut texts = ["b", "c", "a"].map(Text::from);
        texts.sort();
        assert_eq!(texts, ["a", "b", "c"]);
    }
}
