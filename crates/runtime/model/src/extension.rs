//! Parts of shared records that a controller's own crate defines, so that adding a controller changes no record.

use std::{
    any::{Any, TypeId},
    fmt,
    sync::{Arc, PoisonError, RwLock},
};

use crate::{Encoding, Parts, Record};

/// What one controller reads of a record that others read too. Watch with [`Parts::of`], and read with
/// [`Extensions::get`]. A change to it wakes only its readers.
pub trait Extension: PartialEq + fmt::Debug + Send + Sync + Sized + 'static {
    /// It must have [`Extensions`].
    type Of: Record;

    /// `None`, which costs no memory, if it does not apply to the object or cannot be read. `record` may be salvaged.
    fn decode(record: &Self::Of, encoding: Encoding, bytes: &[u8]) -> Option<Self>;
}

trait Value: Any + fmt::Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<E: Extension> Value for E {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// An extension and the rest of its record's. Most records have one, which then takes one allocation.
#[derive(Debug)]
struct Link<V: ?Sized> {
    part: Parts,
    rest: Extensions,
    value: V,
}

/// Puts the extension, if it applies, before the others.
type Decode = fn(&dyn Any, Encoding, &[u8], Parts, Extensions) -> Extensions;

/// Every extension that a watch has asked for. Its place here gives it its bit in [`Parts`].
static KNOWN: RwLock<Vec<(TypeId, Decode)>> = RwLock::new(Vec::new());

impl Parts {
    pub fn of<E: Extension>() -> Self {
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        let place = known.iter().position(|(id, _)| *id == TypeId::of::<E>()).unwrap_or_else(|| {
            known.push((TypeId::of::<E>(), |record, encoding, bytes, part, rest| {
                match record.downcast_ref().and_then(|record| E::decode(record, encoding, bytes)) {
                    Some(value) => Extensions(Some(Arc::new(Link { part, rest, value }))),
                    None => rest,
                }
            }));
            known.len() - 1
        });
        Self::extension(place)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Extensions(Option<Arc<Link<dyn Value>>>);

impl Extensions {
    pub(crate) const NONE: &Self = &Self(None);

    pub fn get<E: Extension>(&self) -> Option<&E> {
        self.among(Parts::EXTENSIONS).find_map(|value| (value as &dyn Any).downcast_ref())
    }

    pub(crate) fn decode(record: &dyn Any, encoding: Encoding, bytes: &[u8], parts: Parts) -> Self {
        let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
        let all = known.iter().enumerate().map(|(place, (_, decode))| (Parts::extension(place), decode));
        let wanted = all.filter(|(part, _)| parts.contains(*part));
        wanted.fold(Self(None), |rest, (part, decode)| decode(record, encoding, bytes, part, rest))
    }

    pub(crate) fn differ_in(&self, other: &Self, parts: Parts) -> bool {
        let mut others = other.among(parts);
        !self.among(parts).all(|value| others.next().is_some_and(|other| value.equals(other)))
            || others.next().is_some()
    }

    fn among(&self, parts: Parts) -> impl Iterator<Item = &dyn Value> {
        let links = std::iter::successors(self.0.as_deref(), |link| link.rest.0.as_deref());
        links.filter(move |link| parts.contains(link.part)).map(|link| &link.value)
    }
}

impl PartialEq for Extensions {
    fn eq(&self, other: &Self) -> bool {
        !self.differ_in(other, Parts::EXTENSIONS)
    }
}

/// The methods of a [`Record`] that has an `extensions` field. With `no_other_parts`, that includes `differs_in`.
#[macro_export]
macro_rules! extensible {
    () => {
        fn extensions(&self) -> &$crate::Extensions {
            &self.extensions
        }

        fn extensions_mut(&mut self) -> Option<&mut $crate::Extensions> {
            Some(&mut self.extensions)
        }
    };
    (no_other_parts) => {
        $crate::extensible!();

        fn differs_in(&self, other: &Self, _: $crate::Parts) -> bool {
            self.extensions == other.extensions
                || Self { extensions: other.extensions.clone(), ..self.clone() } != *other
        }
    };
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Node;

    #[derive(Debug, PartialEq)]
    struct Provider(String);

    impl Extension for Provider {
        type Of = Node;

        fn decode(_: &Node, _: Encoding, bytes: &[u8]) -> Option<Self> {
            Some(Self(serde_json::from_slice::<Value>(bytes).ok()?["spec"]["providerID"].as_str()?.into()))
        }
    }

    #[test]
    fn an_extension_is_decoded_for_its_readers_and_wakes_no_other() {
        let parts = Parts::of::<Provider>();
        let node = |spec: Value, parts| {
            Node::decode_for(Encoding::Json, json!({"spec": spec}).to_string().as_bytes(), parts).unwrap().record
        };
        let (plain, placed) = (node(json!({}), parts), node(json!({"providerID": "a"}), parts));
        assert_eq!(placed.extensions.get(), Some(&Provider("a".into())));
        assert_eq!(node(json!({"providerID": "a"}), Parts::DEFAULT), plain);
        assert!(plain.differs_for(&placed, parts) && placed.differs_for(&plain, parts));
        assert!(!plain.differs_for(&placed, Parts::DEFAULT));
        assert!(node(json!({"unschedulable": true}), parts).differs_for(&placed, Parts::DEFAULT));
    }
}
