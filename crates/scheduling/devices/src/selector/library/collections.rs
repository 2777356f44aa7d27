//! Lists, sets and optionals, and the helpers of comprehensions over two variables.

use std::cmp::Ordering;
use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelList, CelMap, CelOptional, INT_TYPE};
use cel::common::value::{CowVal, Val};

use super::{ANY, Declared, LIST, Library};
use crate::selector::meter::{Meter, weight};
use crate::selector::values::{Arguments, Outcome, boolean, failure, int};

/// `@pairs(range)`: a list's `[index, element]`s, or a map's `[key, value]`s.
pub(in crate::selector) const PAIRS: &str = "@pairs";
/// `@merge(maps)`: one map with the entries of all.
pub(in crate::selector) const MERGE: &str = "@merge";

type Items<'v> = [Box<dyn Val + 'v>];

pub(super) fn declare(library: &mut Library) -> Declared {
    library.function(PAIRS, &[ANY], pairs)?;
    library.function(MERGE, &[LIST], merge)?;

    library.method(LIST, "isSorted", &[], is_sorted)?;
    library.method(LIST, "sum", &[], sum)?;
    library.method(LIST, "min", &[], |a| extreme(a.list(0)?, Ordering::Less, "min"))?;
    library.method(LIST, "max", &[], |a| extreme(a.list(0)?, Ordering::Greater, "max"))?;
    library.method(LIST, "indexOf", &[ANY], |a| index(a.list(0)?.iter().position(|item| item.equals(&*a[1]))))?;
    library.method(LIST, "lastIndexOf", &[ANY], |a| index(a.list(0)?.iter().rposition(|item| item.equals(&*a[1]))))?;

    library.method(LIST, "first", &[], |a| Ok(CowVal::owned(CelOptional::from(a.list(0)?.first().cloned()))))?;
    library.method(LIST, "last", &[], |a| Ok(CowVal::owned(CelOptional::from(a.list(0)?.last().cloned()))))?;
    library.method(LIST, "unwrapOpt", &[], present_values)?;
    library.function("optional.unwrap", &[LIST], present_values)?;

    library.function("@lists.range", &[ANY, &INT_TYPE], range)?;
    library.function("@sets.contains", &[ANY, LIST, LIST], |a| compare_sets(&a, includes))?;
    library.function("@sets.equivalent", &[ANY, LIST, LIST], |a| {
        compare_sets(&a, |left, right| includes(left, right) && includes(right, left))
    })?;
    library.function("@sets.intersects", &[ANY, LIST, LIST], |a| {
        compare_sets(&a, |left, right| left.iter().any(|item| right.contains(item)))
    })
}

fn pairs<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let pair = |key, value| Box::new(CelList::from(vec![key, value])) as Box<dyn Val + 'v>;
    let mut pairs = Vec::new();
    if let Ok(items) = arguments.list(0) {
        pairs.extend((0..).zip(items).map(|(index, item)| pair(Box::new(CelInt::from(index)), item.clone())));
    } else if let Some((keys, values)) = arguments[0].as_iterable().zip(arguments[0].as_indexer()) {
        let mut keys = keys.iter();
        while let Some(key) = keys.next() {
            pairs.push(pair(key.clone_as_boxed(), values.get(key)?.into_owned()));
        }
    } else {
        return Err(failure(format!("cannot iterate over a value of type {}", arguments[0].get_type().name())));
    }
    Ok(CowVal::owned(CelList::from(pairs)))
}

fn merge<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let maps = arguments.list(0)?;
    let mut merged = HashMap::new();
    for index in 0..maps.len() {
        for (key, value) in maps.at::<CelMap>(index)?.inner() {
            if merged.insert(key.clone(), value.clone()).is_some() {
                return Err(failure("insert failed: key already exists"));
            }
        }
    }
    Ok(CowVal::owned(CelMap::from(merged)))
}

/// Its argument costs nothing, so it must ask the meter before it builds the list. The list is paid for when it is used.
fn range<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let size = arguments.int(1)?;
    let cost = u64::try_from(size).map_err(|_| failure(format!("size must be non-negative, got {size}")))?;
    Meter::of(&arguments)?.require(cost)?;
    let numbers = (0..size).map(|number| Box::new(CelInt::from(number)) as Box<dyn Val + 'v>);
    Ok(CowVal::owned(CelList::from(numbers.collect::<Vec<_>>())))
}

fn order(left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    left.as_comparer().ok_or_else(|| failure("no such overload"))?.compare(right)
}

fn is_sorted<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    for neighbours in arguments.list(0)?.windows(2) {
        if order(&*neighbours[0], &*neighbours[1])?.is_gt() {
            return boolean(false);
        }
    }
    boolean(true)
}

fn sum<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let Some((first, rest)) = arguments.list(0)?.split_first() else { return int(0) };
    let mut total = first.clone();
    for item in rest {
        // Strings and lists can be added too, but have no sum.
        let number = total.as_adder().filter(|_| total.as_sizer().is_none());
        total = number.ok_or_else(|| failure("no such overload"))?.add(&**item)?.into_owned();
    }
    Ok(CowVal::Owned(total))
}

fn extreme<'b, 'v>(items: &Items<'v>, side: Ordering, name: &str) -> Outcome<'b, 'v> {
    let (mut best, rest) = items.split_first().ok_or_else(|| failure(format!("{name} called on empty list")))?;
    for item in rest {
        if order(&**item, &**best)? == side {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}

fn index<'b, 'v>(found: Option<usize>) -> Outcome<'b, 'v> {
    found.map_or_else(|| int(-1), int)
}

fn present_values<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let optionals = arguments.list(0)?;
    let mut values = Vec::new();
    for index in 0..optionals.len() {
        values.extend(optionals.at::<CelOptional>(index)?.inner().map(|value| value.clone_as_boxed()));
    }
    Ok(CowVal::owned(CelList::from(values)))
}

fn includes<'v>(set: &Items<'v>, subset: &Items<'v>) -> bool {
    subset.iter().all(|item| set.contains(item))
}

fn compare_sets<'b, 'v>(arguments: &[CowVal<'b, 'v>], holds: fn(&Items<'v>, &Items<'v>) -> bool) -> Outcome<'b, 'v> {
    let (left, right) = (arguments.list(1)?, arguments.list(2)?);
    Meter::of(arguments)?.charge(weight(&*arguments[1]).saturating_mul(right.len() as u64))?;
    boolean(holds(left, right))
}
