//! The types of CEL expressions.

use std::{fmt, rc::Rc};

use super::schema::Object;

/// Variables can build a type of any depth out of each other. What lies deeper than this is dynamic.
const MAX_DEPTH: usize = 6;

#[derive(Clone)]
pub(super) enum Type<'a> {
    /// Anything. No use of it is reported.
    Dyn,
    /// The elements of an empty list, which take the type of whatever joins them.
    Unset,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    List(Rc<Self>),
    Map(Rc<Self>, Rc<Self>),
    Optional(Rc<Self>),
    Object(Object<'a>),
}

impl Type<'_> {
    pub(super) fn list(element: Self) -> Self {
        Self::List(element.nested())
    }

    pub(super) fn map(key: Self, value: Self) -> Self {
        Self::Map(key.nested(), value.nested())
    }

    pub(super) fn optional(value: Self) -> Self {
        if let Self::Optional(_) = value { value } else { Self::Optional(value.nested()) }
    }

    pub(super) fn is_unknown(&self) -> bool {
        matches!(self, Self::Dyn | Self::Unset)
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Uint | Self::Double)
    }

    pub(super) fn fits(&self, other: &Self) -> bool {
        self.join(other).is_some()
    }

    /// The type of a value that is one or the other. `None` if no value can be both.
    pub(super) fn join(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Unset, known) | (known, Self::Unset) => known.clone(),
            (Self::Dyn, _) | (_, Self::Dyn) => Self::Dyn,
            (Self::List(a), Self::List(b)) => Self::list(a.join(b)?),
            (Self::Optional(a), Self::Optional(b)) => Self::optional(a.join(b)?),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                Self::map(key.join(other_key)?, value.join(other_value)?)
            }
            (Self::Object(a), Self::Object(b)) if a.is(*b) => self.clone(),
            // When a policy runs, objects are maps.
            (Self::Object(_) | Self::Map(..), Self::Object(_) | Self::Map(..)) => Self::Dyn,
            _ if std::mem::discriminant(self) == std::mem::discriminant(other) => self.clone(),
            _ => return None,
        })
    }

    fn nested(self) -> Rc<Self> {
        Rc::new(if self.depth() < MAX_DEPTH { self } else { Self::Dyn })
    }

    fn depth(&self) -> usize {
        match self {
            Self::List(inner) | Self::Optional(inner) => 1 + inner.depth(),
            Self::Map(key, value) => 1 + key.depth().max(value.depth()),
            _ => 0,
        }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dyn | Self::Unset => "dyn",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Object(_) => "object",
            Self::List(element) => return write!(f, "list({element})"),
            Self::Map(key, value) => return write!(f, "map({key}, {value})"),
            Self::Optional(value) => return write!(f, "optional({value})"),
        })
    }
}
