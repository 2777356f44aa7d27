//! What keeps an object from being allocated, as a phrase that follows its name.

use super::{DeviceClass, ResourceClaim, ResourceSlice};

impl ResourceClaim {
    pub fn flaw(&self) -> Option<&str> {
        self.spec.as_ref().err().map(|flaw| flaw.as_str())
    }
}

impl DeviceClass {
    pub fn flaw(&self) -> Option<&str> {
        self.spec.as_ref().err().map(|flaw| flaw.as_str())
    }
}

impl ResourceSlice {
    /// That of the first device to have one.
    pub fn flaw(&self) -> Option<&str> {
        self.devices.iter().find_map(|device| device.flaw.as_deref())
    }
}
