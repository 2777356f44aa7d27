//! The one copy of each interned value. Every object that is decoded comes here about twenty times.

use std::any::{Any, TypeId};
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::{Equivalent, HashSet};

use crate::Name;

/// A set for each type. One thread does nearly all the decoding, so one lock is the cheapest.
static POOLS: Mutex<Vec<(TypeId, Box<dyn Any + Send>)>> = Mutex::new(Vec::new());

/// The pool's own handle, and one user's.
const LAST_USER: usize = 2;

pub trait Value: Eq + Hash + Send + Sync + 'static {}
impl<T: Eq + Hash + Send + Sync + 'static> Value for T {}

/// `work` must not intern or drop a value, since values hold others and the lock is taken.
fn with_pool<T: Value, R>(work: impl FnOnce(&mut HashSet<Arc<T>>) -> R) -> R {
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let position = pools.iter().position(|(kind, _)| *kind == TypeId::of::<T>()).unwrap_or_else(|| {
        pools.push((TypeId::of::<T>(), Box::new(HashSet::<Arc<T>>::new())));
        pools.len() - 1
    });
    work(pools[position].1.downcast_mut().expect("a pool is kept under its type"))
}

pub(crate) fn intern<T: Value>(value: T) -> Arc<T> {
    let (interned, _spare) = with_pool(|pool: &mut HashSet<Arc<T>>| match pool.get(&value) {
        Some(known) => (known.clone(), Some(value)),
        None => (pool.get_or_insert(Arc::new(value)).clone(), None),
    });
    interned
}

/// Makes no copy of text that is already there.
pub(crate) fn intern_text(text: &str) -> Arc<Name> {
    #[derive(Hash)]
    struct Spelt<'a>(&'a str);

    impl Equivalent<Arc<Name>> for Spelt<'_> {
        fn equivalent(&self, name: &Arc<Name>) -> bool {
            self.0 == name.as_str()
        }
    }
    with_pool(|pool| pool.get_or_insert_with(&Spelt(text), |_| Arc::new(Name::new(text))).clone())
}

/// Call before dropping a handle. If two threads drop the last two at once, the value stays until its next last user.
#[inline]
pub(crate) fn release<T: Value>(handle: &Arc<T>) {
    if Arc::strong_count(handle) == LAST_USER {
        remove(handle);
    }
}

#[cold]
fn remove<T: Value>(handle: &Arc<T>) {
    with_pool(|pool: &mut HashSet<Arc<T>>| {
        if Arc::strong_count(handle) == LAST_USER {
            pool.remove(handle);
        }
        if pool.capacity() > 8 * pool.len().max(16) {
            pool.shrink_to(2 * pool.len());
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Shared;

    #[derive(PartialEq, Eq, Hash)]
    struct Chain<const TEST: u8>(u32, Option<Shared<Self>>);

    fn size<const TEST: u8>() -> (usize, usize) {
        with_pool(|pool: &mut HashSet<Arc<Chain<TEST>>>| (pool.len(), pool.capacity()))
    }

    #[test]
    fn a_value_is_stored_once_and_freed_with_its_last_user() {
        let chain = || Shared::new(Chain::<1>(1, Some(Shared::new(Chain(2, None)))));
        let (first, second) = (chain(), chain());
        assert!(first == second && size::<1>().0 == 2);
        drop(first);
        assert_eq!(size::<1>().0, 2);
        drop(second);
        assert_eq!(size::<1>().0, 0);
    }

    #[test]
    fn a_pool_gives_its_room_back() {
        drop((0..10_000).map(|number| Shared::new(Chain::<2>(number, None))).collect::<Vec<_>>());
        assert!(size::<2>().1 <= 128, "{:?}", size::<2>());
    }

    #[test]
    fn equal_values_are_one_value_whatever_other_threads_drop() {
        let value = |number: u32| Shared::new(Chain::<3>(number % 3, None));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!((0..20_000).all(|number| value(number) == value(number))));
            }
        });
    }
}
