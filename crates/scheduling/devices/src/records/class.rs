//! DeviceClass.

use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource, Shared, Text};
use serde::Deserialize;

use super::{Config, Flaw, Selectors, WireConfig, WireObject, WireSelector};

#[derive(Debug, PartialEq)]
pub struct DeviceClass {
    pub meta: Meta,
    pub(crate) spec: Result<Shared<ClassSpec>, Flaw>,
    pub(crate) extended_resource: Option<Text>,
    /// In seconds since the Unix epoch.
    pub(crate) created: i64,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClassSpec {
    pub selectors: Selectors,
    pub configs: Vec<Config>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireSpec {
    extended_resource_name: Option<Text>,
    selectors: Option<Vec<WireSelector>>,
    config: Option<Vec<WireConfig>>,
}

fn spec(wire: WireSpec) -> Result<Shared<ClassSpec>, Flaw> {
    let (selectors, configs) = (super::selectors(wire.selectors, "spec")?, super::configs(wire.config, "spec")?);
    Ok(ClassSpec { selectors, configs }.into())
}

impl Record for DeviceClass {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object = WireObject::parse(encoding, bytes)?;
        let wire = super::part::<WireSpec>(object.spec).map_err(super::unreadable);
        Ok(object.decoded(Self {
            meta: object.meta(),
            extended_resource: wire.as_ref().ok().and_then(|wire| wire.extended_resource_name.clone()),
            spec: wire.and_then(spec),
            created: object.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        }))
    }
}

impl Kind for DeviceClass {
    const RESOURCE: Resource = super::resource("deviceclasses");
}
