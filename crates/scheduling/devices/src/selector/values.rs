//! Conversions between Rust values and the evaluator's.

use std::any::Any;
use std::fmt::{Debug, Display};

use cel::ExecutionError;
use cel::common::types::{CelBool, CelInt, CelList, CelOptional, CelString, Type};
use cel::common::value::{CowVal, FromVal, StaticVal, Val};

pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// A Rust type that expressions can hold, compare for equality and pass to functions.
pub(super) trait Opaque: Clone + Debug + PartialEq + Send + Sync + 'static {
    const TYPE: &'static Type;
}

#[derive(Clone, Debug)]
pub(super) struct Object<T>(pub T);

impl<T: Opaque> Val for Object<T> {
    fn get_type(&self) -> &Type {
        T::TYPE
    }

    fn cel_type() -> &'static Type {
        T::TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| other.0 == self.0)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl<T: Opaque> StaticVal for Object<T> {}

pub(super) fn failure(message: impl Display) -> ExecutionError {
    ExecutionError::function_error("", message)
}

/// Typed access to the arguments of a call. A receiver is argument 0.
pub(super) trait Arguments<'v> {
    fn at<'a, T: FromVal<'a, 'v>>(&'a self, index: usize) -> Result<&'a T, ExecutionError>
    where
        'v: 'a;

    fn text<'a>(&'a self, index: usize) -> Result<&'a str, ExecutionError>
    where
        'v: 'a,
    {
        self.at::<CelString>(index).map(CelString::inner)
    }

    fn int(&self, index: usize) -> Result<i64, ExecutionError> {
        self.at::<CelInt>(index).map(|number| *number.inner())
    }

    fn list(&self, index: usize) -> Result<&[Box<dyn Val + 'v>], ExecutionError> {
        self.at::<CelList>(index).map(CelList::inner)
    }

    fn object<'a, T: Opaque>(&'a self, index: usize) -> Result<&'a T, ExecutionError>
    where
        'v: 'a,
    {
        self.at::<Object<T>>(index).map(|object| &object.0)
    }
}

impl<'v, A: AsRef<dyn Val + 'v>> Arguments<'v> for [A] {
    fn at<'a, T: FromVal<'a, 'v>>(&'a self, index: usize) -> Result<&'a T, ExecutionError>
    where
        'v: 'a,
    {
        self.get(index).and_then(|value| value.as_ref().downcast_ref()).ok_or_else(|| failure("no such overload"))
    }
}

pub(super) fn boolean<'b, 'v>(value: bool) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(value)))
}

pub(super) fn int<'b, 'v>(value: impl TryInto<i64>) -> Outcome<'b, 'v> {
    let value = value.try_into().map_err(|_| failure("integer overflow"))?;
    Ok(CowVal::owned(CelInt::from(value)))
}

pub(super) fn string<'b, 'v>(value: impl Into<String>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelString::from(value.into())))
}

pub(super) fn object<'b, 'v>(value: impl Opaque) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(Object(value)))
}

pub(super) fn optional<'b, 'v>(value: Option<impl Val + 'v>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(value.map_or_else(CelOptional::none, |value| CelOptional::of(Box::new(value)))))
}

pub(super) fn strings<'v>(values: impl IntoIterator<Item = impl Into<String>>) -> CelList<'v> {
    let boxed = values.into_iter().map(|value| Box::new(CelString::from(value.into())) as Box<dyn Val>);
    CelList::from(boxed.collect::<Vec<_>>())
}
