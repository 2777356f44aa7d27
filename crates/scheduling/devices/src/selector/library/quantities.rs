//! Resource quantities.

use cel::ExecutionError;
use cel::common::types::{CelDouble, INT_TYPE, Type};
use cel::common::value::CowVal;
use model::Quantity;

use super::{Declared, Library, STRING};
use crate::selector::values::{Arguments, Opaque, boolean, failure, int, object};

const QUANTITY: &Type = Quantity::TYPE;

impl Opaque for Quantity {
    const TYPE: &'static Type = &Type::new_unspecified_type("kubernetes.Quantity");
}

pub(super) fn declare(library: &mut Library) -> Declared {
    library.function("quantity", &[STRING], |a| object(a.text(0)?.parse::<Quantity>().map_err(failure)?))?;
    library.function("isQuantity", &[STRING], |a| boolean(a.text(0)?.parse::<Quantity>().is_ok()))?;
    // Kubernetes documents `sign` as a method and declares it as a function.
    library.function("sign", &[QUANTITY], |a| int(quantity(&a, 0)?.nanos().signum()))?;
    library.method(QUANTITY, "sign", &[], |a| int(quantity(&a, 0)?.nanos().signum()))?;
    library.method(QUANTITY, "isInteger", &[], |a| boolean(integer(quantity(&a, 0)?).is_some()))?;
    library.method(QUANTITY, "asInteger", &[], |a| {
        int(integer(quantity(&a, 0)?).ok_or_else(|| failure("cannot convert value to integer"))?)
    })?;
    library.method(QUANTITY, "asApproximateFloat", &[], |a| {
        Ok(CowVal::owned(CelDouble::from(quantity(&a, 0)?.nanos() as f64 / 1e9)))
    })?;
    for operand in [QUANTITY, &INT_TYPE] {
        library.method(QUANTITY, "add", &[operand], |a| object(quantity(&a, 0)? + quantity(&a, 1)?))?;
        library.method(QUANTITY, "sub", &[operand], |a| object(quantity(&a, 0)? - quantity(&a, 1)?))?;
    }
    library.comparisons::<Quantity>()
}

/// An argument that is a quantity or an integer.
fn quantity(arguments: &[CowVal], index: usize) -> Result<Quantity, ExecutionError> {
    arguments.int(index).map(Quantity::from_units).or_else(|_| arguments.object(index).copied())
}

fn integer(quantity: Quantity) -> Option<i64> {
    Some(quantity.units()).filter(|units| Quantity::from_units(*units) == quantity)
}
