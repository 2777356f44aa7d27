//! No volume is released while its claim exists.

use anyhow::{Result, ensure};
use testbed::objects::text;

use super::Step;
use crate::chaos::world::VOLUMES;

pub(super) fn step(step: &Step) -> Result<()> {
    if let Some(volume) = step.new.filter(|new| step.resource == VOLUMES && new["status"]["phase"] == "Released") {
        let claim = text(&volume["spec"]["claimRef"]["uid"]);
        ensure!(step.before.by_uid(claim).is_none(), "it was released while its claim exists");
    }
    Ok(())
}
