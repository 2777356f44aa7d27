//! Records of `resource.k8s.io/v1` objects.
//!
//! These decode JSON themselves. k8s-openapi's types drop the fields of later releases unseen, and an object that sets
//! one must not be allocated as if it did not. Such an object, or a malformed one, gets a *flaw*: a phrase that follows
//! its name in the message of each pod that it holds up.

mod capacity;
mod claim;
mod class;
mod device;
mod flaws;
mod slice;
mod status;
mod taint;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::{DecodeError, Decoded, Encoding, Meta, Name, Resource, Shared, Text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) use self::capacity::{Amounts, spell};
pub use self::claim::ResourceClaim;
pub(crate) use self::claim::{
    Alternative, Amount, ClaimSpec, EXTENDED_ANNOTATION, FINALIZER, MAX_CONSUMERS, MAX_DEVICES, Relation, Request,
};
pub(crate) use self::class::ClassSpec;
pub use self::class::DeviceClass;
pub(crate) use self::device::{Counter, Device};
pub(crate) use self::slice::Reach;
pub use self::slice::ResourceSlice;
pub(crate) use self::status::{Binding, Grant, Share};
pub use self::taint::DeviceTaintRule;
pub(crate) use self::taint::{Taint, Toleration};
use crate::selector::Expression;
pub(crate) use crate::selector::{Attribute, Profile, QualifiedName};

pub(crate) type Flaw = Text;
pub(crate) type Selectors = Shared<Vec<Shared<Expression>>>;

const fn resource(plural: &'static str) -> Resource {
    Resource { group: "resource.k8s.io", version: "v1", plural }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PoolId {
    pub driver: Text,
    pub name: Text,
}

impl std::fmt::Display for PoolId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.driver, self.name)
    }
}

/// Configuration that is passed on to a driver unread.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    /// The requests that it is for. Empty means all.
    pub requests: Vec<Text>,
    pub opaque: Value,
}

#[derive(Deserialize)]
struct WireObject<'a> {
    #[serde(default)]
    metadata: ObjectMeta,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

impl<'a> WireObject<'a> {
    fn parse(encoding: Encoding, bytes: &'a [u8]) -> Result<Self, DecodeError> {
        match encoding {
            Encoding::Json => Ok(serde_json::from_slice(bytes)?),
            Encoding::Protobuf => Err(DecodeError::Invalid("expected JSON, got protobuf".into())),
        }
    }

    fn meta(&self) -> Meta {
        Meta::from(&self.metadata)
    }

    fn resource_version(&self) -> Name {
        self.metadata.resource_version.as_deref().unwrap_or_default().into()
    }

    fn decoded<R>(&self, record: R) -> Decoded<R> {
        Decoded { record, resource_version: self.resource_version() }
    }
}

/// Parses `spec` or `status`.
fn part<T: DeserializeOwned>(raw: Option<&RawValue>) -> serde_json::Result<T> {
    serde_json::from_str(raw.map_or("{}", RawValue::get))
}

fn unreadable(error: impl std::fmt::Display) -> Flaw {
    format!("cannot be read: {error}").into()
}

fn unsupported(field: impl std::fmt::Display) -> Flaw {
    format!("sets {field}, which sternpost does not support").into()
}

/// The fields that a wire struct does not name.
#[derive(Default, Deserialize)]
struct OtherFields(BTreeMap<String, Value>);

impl OtherFields {
    fn refuse(&self, path: &str, fields: &[&str]) -> Result<(), Flaw> {
        let is_set = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        };
        match fields.iter().find(|field| self.0.get(**field).is_some_and(is_set)) {
            Some(field) => Err(unsupported(format_args!("{path}.{field}"))),
            None => Ok(()),
        }
    }

    /// The flaw of a one-of whose member we do not know.
    fn unknown_member(&self, path: &str) -> Flaw {
        match self.0.keys().next() {
            Some(field) => unsupported(format_args!("{path}.{field}")),
            None => unreadable(format_args!("{path} is empty")),
        }
    }
}

#[derive(Deserialize)]
struct WireSelector {
    cel: Option<WireExpression>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
struct WireExpression {
    expression: String,
}

fn selectors(wire: Option<Vec<WireSelector>>, path: &str) -> Result<Selectors, Flaw> {
    let expression = |selector: WireSelector| match selector.cel {
        Some(cel) => Ok(Shared::new(Expression::new(&cel.expression))),
        None => Err(selector.other.unknown_member(&format!("{path}.selectors[]"))),
    };
    wire.into_iter().flatten().map(expression).collect()
}

#[derive(Deserialize)]
struct WireConfig {
    requests: Option<Vec<Text>>,
    opaque: Option<Value>,
    #[serde(flatten)]
    other: OtherFields,
}

fn configs(wire: Option<Vec<WireConfig>>, path: &str) -> Result<Vec<Config>, Flaw> {
    let config = |config: WireConfig| match config.opaque {
        Some(opaque) => Ok(Config { requests: config.requests.unwrap_or_default(), opaque }),
        None => Err(config.other.unknown_member(&format!("{path}.config[]"))),
    };
    wire.into_iter().flatten().map(config).collect()
}
