//! The cost limit. Units are close to Kubernetes': one for an operation, a list element or ten bytes of text.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString, Type};
use cel::common::value::{CowVal, Val};

use super::device::Domains;
use super::library::patterns::Patterns;
use super::library::{urls::Url, versions::Version};
use super::values::{Arguments, Object, Opaque, Outcome, boolean, failure};

pub(super) const LIMIT: u64 = 1_000_000;
/// Copying, comparing and dropping a value all recurse, so its nesting is limited too.
const MAX_VALUE_DEPTH: usize = 250;

// No expression can spell a name that starts with `@`.
pub(super) const VARIABLE: &str = "@meter";
pub(super) const USE: &str = "@use";
pub(super) const PEEK: &str = "@peek";
pub(super) const AFFORD: &str = "@afford";

/// Functions of the `cel` crate whose work or result can be far larger than their arguments.
pub(super) const PAID_IN_ADVANCE: [&str; 6] = ["replace", "join", "split", "distinct", "indexOf", "lastIndexOf"];

/// The state of one evaluation.
#[derive(Debug)]
pub(super) struct Meter {
    spent: AtomicU64,
    pub patterns: Arc<Patterns>,
}

impl Meter {
    pub(super) fn new(patterns: Arc<Patterns>) -> Self {
        Self { spent: AtomicU64::new(0), patterns }
    }

    /// Fails once the limit is passed, and from then on.
    pub(super) fn charge(&self, cost: u64) -> Result<(), ExecutionError> {
        let spent = self.spent.load(Ordering::Relaxed).saturating_add(cost);
        self.spent.store(spent, Ordering::Relaxed);
        if spent > LIMIT { Err(failure("operation cancelled: actual cost limit exceeded")) } else { Ok(()) }
    }

    /// Fails as [`Meter::charge`] would, but otherwise takes nothing.
    pub(super) fn require(&self, cost: u64) -> Result<(), ExecutionError> {
        let left = LIMIT.saturating_sub(self.spent.load(Ordering::Relaxed));
        self.charge(if cost > left { cost } else { 0 })
    }

    /// The meter that a rewritten call passes as its first argument.
    pub(super) fn of<'a>(arguments: &'a [CowVal]) -> Result<&'a Self, ExecutionError> {
        arguments.object::<Arc<Self>>(0).map(Arc::as_ref)
    }
}

impl PartialEq for Meter {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Opaque for Arc<Meter> {
    const TYPE: &'static Type = &Type::new_unspecified_type(VARIABLE);
}

/// The cost of going through the whole of a value once.
pub(super) fn weight(value: &dyn Val) -> u64 {
    weigh(value, MAX_VALUE_DEPTH)
}

fn weigh(value: &dyn Val, depth_left: usize) -> u64 {
    let Some(depth_left) = depth_left.checked_sub(1) else { return LIMIT + 1 };
    let entries = |map: &CelMap| -> u64 {
        map.inner().iter().map(|(key, value)| weigh(key.inner(), depth_left) + weigh(&**value, depth_left)).sum()
    };
    1 + if let Some(text) = value.downcast_ref::<CelString>() {
        text_weight(text.inner().len())
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weigh(&**item, depth_left)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        entries(map)
    } else if let Some(domains) = value.downcast_ref::<Domains>() {
        entries(&domains.0)
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.inner().map_or(0, |inner| weigh(inner, depth_left))
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        text_weight(bytes.inner().len())
    } else if let Some(Object(version)) = value.downcast_ref::<Object<Version>>() {
        text_weight(version.size())
    } else if let Some(Object(url)) = value.downcast_ref::<Object<Url>>() {
        text_weight(url.size())
    } else {
        0
    }
}

pub(super) fn text_weight(bytes: usize) -> u64 {
    bytes as u64 / 10
}

/// `@use(meter, value)`: pays for a value that may be copied or gone through, and returns it.
pub(super) fn pay_to_use<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = arguments.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    Meter::of(&arguments)?.charge(weight(&*value))?;
    Ok(value)
}

/// `@peek(meter, value)`: pays for a value that is only indexed or sized, and returns it.
pub(super) fn pay_to_peek<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = arguments.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    // An owned value has just been built, indexing an optional copies, and sizing a string counts its characters.
    let free = value.is_borrowed() && value.as_indexer().is_some();
    Meter::of(&arguments)?.charge(if free { 1 } else { weight(&*value) })?;
    Ok(value)
}

/// `@afford(meter, function, arguments)`: pays for one of [`PAID_IN_ADVANCE`], and returns true.
pub(super) fn pay_in_advance<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let values = arguments.list(2)?;
    let length = |index| values.text(index).map_or(0, |text| text.len() as u64);
    let weight_of = |index: usize| values.get(index).map_or(1, |value| weight(&**value));
    let cost = match arguments.text(1)? {
        "replace" => (length(0) / length(1).max(1) + 1).saturating_mul(length(2)) / 10,
        "join" => values.list(0).map_or(0, |items| (items.len() as u64).saturating_mul(length(1)) / 10),
        "split" => length(0) / length(1).max(1) / 2,
        "distinct" => weight_of(0).saturating_mul(values.list(0).map_or(0, |items| items.len() as u64)),
        _ => weight_of(0).saturating_mul(weight_of(1)),
    };
    Meter::of(&arguments)?.charge(cost)?;
    boolean(true)
}
