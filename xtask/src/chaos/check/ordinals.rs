//! No ordinal of a StatefulSet runs twice, and in the end each runs once.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testbed::objects::{name, text, uid};

use super::replicating::count;
use super::rolling::unfinished;
use super::{MAX_REPLICAS, Step};
use crate::chaos::world::{PODS, STATEFUL_SETS, World, has_ended, is_owned_by_a, owners};

/// The UID of the pod whose containers run, by StatefulSet and ordinal. Only the kubelet's report ends them, so they
/// outlive a pod that is deleted by force.
#[derive(Default)]
pub(super) struct Running(BTreeMap<(String, usize), String>);

impl Running {
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        let Some(pod) = step.new.filter(|pod| step.resource == PODS && is_owned_by_a(pod, "StatefulSet")) else {
            return Ok(());
        };
        let ordinal = ordinal(pod).filter(|&it| it < MAX_REPLICAS).context("nobody asked for its ordinal")?;
        if has_ended(pod) {
            self.0.retain(|_, running| running != uid(pod));
        } else if pod["status"]["phase"] == "Running" {
            let other = self.0.insert((text(&owners(pod)[0]["name"]).to_owned(), ordinal), uid(pod).to_owned());
            ensure!(other.is_none_or(|other| other == uid(pod)), "ordinal {ordinal} runs twice");
        }
        Ok(())
    }
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let fault = |set: &Value| {
        let pods = Vec::from_iter(world.dependents(PODS, set));
        let stray = pods.iter().find(|pod| ordinal(pod).is_none_or(|it| it >= count(&set["spec"]["replicas"])));
        stray
            .map(|pod| format!("{} is beyond its StatefulSet's replicas", name(pod)))
            .or_else(|| unfinished(set, &pods))
    };
    world.all(STATEFUL_SETS).filter_map(fault).collect()
}

fn ordinal(pod: &Value) -> Option<usize> {
    name(pod).rsplit_once('-')?.1.parse().ok()
}
