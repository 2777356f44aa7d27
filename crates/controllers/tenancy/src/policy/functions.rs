//! The signatures of CEL's operators, and of the functions that policies use most.

use cel::common::ast::operators as op;

use super::types::Type;

/// The result of a call whose target, if it has one, is the first argument. `None` if no overload fits.
pub(super) fn result<'a>(function: &str, arguments: &[Type<'a>]) -> Option<Type<'a>> {
    let all = |wanted: Type<'a>| arguments.iter().all(|it| it.fits(&wanted));
    match (function, arguments) {
        (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, _) => all(Type::Bool).then_some(Type::Bool),
        (op::CONDITIONAL, [condition, a, b]) => a.join(b).filter(|_| condition.fits(&Type::Bool)),
        (op::EQUALS | op::NOT_EQUALS, [a, b]) => a.fits(b).then_some(Type::Bool),
        (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [a, b]) => {
            let is_ordered = |it: &Type<'_>| it.is_unknown() || matches!(it, Type::Bool | Type::String | Type::Bytes);
            let is_numeric = |it: &Type<'_>| it.is_unknown() || it.is_number();
            ((is_numeric(a) && is_numeric(b)) || (is_ordered(a) && is_ordered(b) && a.fits(b))).then_some(Type::Bool)
        }
        (op::ADD, [a, b]) => a
            .join(b)
            .filter(|it| it.is_unknown() || it.is_number() || matches!(it, Type::String | Type::Bytes | Type::List(_))),
        (op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO, [a, b]) => {
            a.join(b).filter(|it| it.is_unknown() || it.is_number())
        }
        (op::NEGATE, [a]) => (a.is_unknown() || a.is_number()).then(|| a.clone()),
        (op::IN, [needle, Type::List(held) | Type::Map(held, _)]) => needle.fits(held).then_some(Type::Bool),
        (op::IN, [_, other]) => (other.is_unknown() || matches!(other, Type::Object(_))).then_some(Type::Bool),
        (op::INDEX, [container, key]) => index(container, key),
        (op::OPT_INDEX, [container, key]) => index(container, key).map(Type::optional),
        ("size", [it]) => (!it.is_number() && !matches!(it, Type::Bool | Type::Optional(_))).then_some(Type::Int),
        ("startsWith" | "endsWith" | "contains" | "matches", [_, _]) => all(Type::String).then_some(Type::Bool),
        ("lowerAscii" | "upperAscii" | "trim", [_]) | ("replace", [_, _, _]) => {
            all(Type::String).then_some(Type::String)
        }
        ("split", [_, _]) => all(Type::String).then(|| Type::list(Type::String)),
        ("orValue", [Type::Optional(value), default]) => value.join(default),
        ("value", [Type::Optional(value)]) => Some(Type::clone(value)),
        ("hasValue" | "bool", [_]) => Some(Type::Bool),
        ("int", [_]) => Some(Type::Int),
        ("double", [_]) => Some(Type::Double),
        ("string", [_]) => Some(Type::String),
        _ => Some(Type::Dyn),
    }
}

fn index<'a>(container: &Type<'a>, key: &Type<'a>) -> Option<Type<'a>> {
    match container {
        Type::List(element) => key.fits(&Type::Int).then(|| Type::clone(element)),
        Type::Map(held, value) => key.fits(held).then(|| Type::clone(value)),
        Type::Optional(inner) => index(inner, key).map(Type::optional),
        Type::Dyn | Type::Unset | Type::Object(_) => Some(Type::Dyn),
        _ => None,
    }
}
