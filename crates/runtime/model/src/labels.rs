//! An object's labels.

use std::collections::BTreeMap;

use crate::shared::look_up;
use crate::{Shared, Text};

/// An interned set of labels, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Shared<Vec<(Text, Text)>>);

impl Labels {
    pub fn get(&self, key: &Text) -> Option<&Text> {
        look_up(&self.0, key)
    }

    /// Slower than [`Labels::get`], but needs no interned key.
    pub fn get_str(&self, key: &str) -> Option<&Text> {
        self.iter().find_map(|(candidate, value)| (candidate == key).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<S: AsRef<str>> From<&BTreeMap<S, S>> for Labels {
    fn from(labels: &BTreeMap<S, S>) -> Self {
        Self(labels.iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())).collect())
    }
}

/// The last value of a repeated key wins.
impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let sorted: BTreeMap<Text, Text> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self(sorted.into_iter().collect())
    }
}
