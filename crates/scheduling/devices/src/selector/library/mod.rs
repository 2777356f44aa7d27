//! The functions that Kubernetes adds to CEL.

mod addresses;
pub(super) mod collections;
pub(super) mod formats;
pub(super) mod patterns;
mod quantities;
pub(super) mod urls;
pub(super) mod versions;

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::types::{DYN_TYPE, LIST_TYPE, STRING_TYPE, Type};
use cel::common::value::CowVal;
use cel::{DeclarationError, Env, ExecutionError};

use super::meter;
use super::values::{Arguments, Opaque, boolean, int};

/// Functions that pay for their own work. They are declared as `@name`, with the meter before any receiver.
pub(super) const TAKE_THE_METER: [&str; 7] =
    ["matches", "find", "findAll", "lists.range", "sets.contains", "sets.equivalent", "sets.intersects"];

const ANY: &Type = &DYN_TYPE;
const LIST: &Type = &LIST_TYPE;
const STRING: &Type = &STRING_TYPE;

type Declared = Result<(), DeclarationError>;

pub(super) fn environment() -> Result<Arc<Env>, String> {
    static ENVIRONMENT: LazyLock<Result<Arc<Env>, String>> = LazyLock::new(|| {
        let mut library = Library(Env::stdlib());
        library.declare_all().map_err(|error| error.to_string())?;
        Ok(Arc::new(library.0))
    });
    ENVIRONMENT.clone()
}

struct Library(Env);

impl Library {
    fn declare_all(&mut self) -> Declared {
        self.0.add_extension(cel::extensions::strings)?;
        self.0.add_extension(cel::extensions::lists)?;
        self.function(meter::USE, &[ANY, ANY], meter::pay_to_use)?;
        self.function(meter::PEEK, &[ANY, ANY], meter::pay_to_peek)?;
        self.function(meter::AFFORD, &[ANY, STRING, LIST], meter::pay_in_advance)?;
        addresses::declare(self)?;
        collections::declare(self)?;
        formats::declare(self)?;
        patterns::declare(self)?;
        quantities::declare(self)?;
        urls::declare(self)?;
        versions::declare(self)
    }

    fn function(&mut self, name: &str, parameters: &[&Type], body: Function) -> Declared {
        self.0.add_overload(name, &signature(name, parameters), owned(parameters), body)
    }

    fn method(&mut self, receiver: &Type, name: &str, parameters: &[&Type], body: Function) -> Declared {
        let id = format!("{}.{}", receiver.name(), signature(name, parameters));
        self.0.add_member_overload(name, &id, receiver.to_owned(), owned(parameters), body)
    }

    fn comparisons<T: Opaque + Ord>(&mut self) -> Declared {
        fn order<T: Opaque + Ord>(arguments: &[CowVal]) -> Result<Ordering, ExecutionError> {
            Ok(arguments.object::<T>(0)?.cmp(arguments.object(1)?))
        }
        self.method(T::TYPE, "compareTo", &[T::TYPE], |a| int(order::<T>(&a)? as i64))?;
        self.method(T::TYPE, "isGreaterThan", &[T::TYPE], |a| boolean(order::<T>(&a)?.is_gt()))?;
        self.method(T::TYPE, "isLessThan", &[T::TYPE], |a| boolean(order::<T>(&a)?.is_lt()))
    }
}

fn signature(name: &str, parameters: &[&Type]) -> String {
    format!("{name}({})", parameters.iter().map(|parameter| parameter.name()).collect::<Vec<_>>().join(","))
}

fn owned(types: &[&Type]) -> Vec<Type> {
    types.iter().map(|&parameter| parameter.to_owned()).collect()
}
