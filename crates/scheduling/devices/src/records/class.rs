//! DeviceClass.

use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource, Shared};
use serde::Deserialize;

use super::{Config, Flaw, Selectors, WireConfig, WireObject, WireSelector};

#[derive(Debug, PartialEq)]
pub struct DeviceClass {
    pub meta: Meta,
    pub(crate) spec: Result<Shared<ClassSpec>, Flaw>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClassSpec {
    pub selectors: Selectors,
    pub configs: Vec<Config>,
}

/// `extendedResourceName` is not read: it changes nothing for a claim that names the class.
#[derive(Deserialize)]
struct WireSpec {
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
        let spec = super::part(object.spec).map_err(super::unreadable).and_then(spec);
        Ok(object.decoded(Self { meta: object.meta(), spec }))
    }
}

impl Kind for DeviceClass {
    const RESOURCE: Resource = super::resource("deviceclasses");
}
