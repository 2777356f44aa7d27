//! The changes that a question asks about, and the order in which they are played.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use model::Text;
use placement::Config;
use serde_json::{Value, json};

use super::manifests::Manifest;
use super::outcome::Outcome;
use super::{Args, MAX_NODES, apply, drain, failure, headroom, nodes};
use crate::cluster::Source;
use crate::json::{merge, text};
use crate::simulation::key::{DAEMON_SETS, Key, NODES};
use crate::simulation::{self, Index, MAX_PODS, REST, Scheduler, Simulation};

pub(super) struct Scenario<'a> {
    pub(super) index: &'a Index<'a>,
    pub(super) config: Config,
    pub(super) manifests: Vec<Manifest>,
    pub(super) drained: BTreeSet<Text>,
    pub(super) failed: BTreeSet<Text>,
    /// The node of each `--like`.
    pub(super) models: Vec<Value>,
    pub(super) headroom: Option<Key>,
    pub(super) removes_nodes: bool,
    /// Nothing is asked but whether the pods that are pending now would be placed.
    pub(super) is_about_backlog: bool,
    batch_size: usize,
}

/// What a search varies.
#[derive(Clone, Default)]
pub(super) struct Plan {
    /// How many copies of each model.
    pub(super) added: Vec<usize>,
    pub(super) removed: BTreeSet<Text>,
    /// Why each node that the search has judged cannot be removed.
    pub(super) kept: BTreeMap<Text, Text>,
    /// That fills the cluster, so it comes after any search.
    pub(super) measures_headroom: bool,
}

impl<'a> Scenario<'a> {
    pub(super) fn new(
        args: &Args,
        source: &Source,
        index: &'a Index<'a>,
        config: Config,
        mut manifests: Vec<Manifest>,
    ) -> Result<Self> {
        let (snapshot, nodes) = (index.snapshot, &index.snapshot.nodes);
        let models = args.like.iter().map(|name| nodes::model(name, &manifests, index)).collect::<Result<Vec<_>>>()?;
        // A model that the cluster lacks is only a model.
        let is_model = |key: &Key| models.iter().any(|model| Key::of_object(NODES, model) == *key);
        manifests.retain(|manifest| !is_model(&manifest.key) || index.get(&manifest.key).is_some());
        super::manifests::check_limits(&manifests, snapshot.nodes.len())?;
        let target = |text: &String| headroom::target(text, source, index, &manifests);
        let this = Self {
            index,
            config,
            drained: nodes::select("--drain", &args.drain, nodes)?,
            failed: nodes::select("--fail", &args.fail, nodes)?,
            headroom: args.headroom.first().map(target).transpose()?,
            removes_nodes: args.remove_nodes.is_some(),
            is_about_backlog: args.apply.is_empty()
                && [&args.drain, &args.fail].iter().all(|nodes| nodes.is_empty())
                && args.remove_nodes.is_none()
                && args.headroom.is_empty(),
            batch_size: args.batch_size,
            manifests,
            models,
        };
        ensure!(this.drained.is_disjoint(&this.failed), "a node cannot both be drained and fail");
        Ok(this)
    }

    /// How many nodes can be added before their DaemonSet and static pods take the new pods past the limit.
    pub(super) fn most_added_nodes(&self) -> usize {
        let applied: usize = self.manifests.iter().map(|it| it.size(self.index.snapshot.nodes.len())).sum();
        let daemon_sets = self.manifests.iter().filter(|it| it.key.resource == DAEMON_SETS).count();
        let own = |model: &Value| nodes::own_pods(self.index, text(&model["metadata"]["name"])).count();
        let on_each = daemon_sets + self.models.iter().map(own).max().unwrap_or(0);
        MAX_PODS.saturating_sub(applied).checked_div(on_each).map_or(MAX_NODES, |nodes| nodes.min(MAX_NODES))
    }

    /// Also returns the scheduler as it was left.
    pub(super) fn play(&self, plan: &Plan) -> Result<(Outcome, Scheduler<'a>)> {
        simulation::run(async || {
            let mut simulation = Simulation::new(self.index, Some(&self.config))?;
            let cordoned = &self.drained | &plan.removed;
            let mut applied = Vec::new();
            for (turn, manifests) in apply::in_turn(&self.manifests).iter().enumerate() {
                applied.extend(apply::apply(&mut simulation, manifests)?);
                if turn == 0 {
                    nodes::add(&mut simulation, &self.models, &plan.added);
                    cordoned.iter().for_each(|name| cordon(&mut simulation, &Key::node(name)));
                }
                simulation.settle(REST).await?;
                apply::finish_hooks(&mut simulation, manifests).await?;
            }
            let drain = drain::drain(&mut simulation, &cordoned, self.batch_size).await?;
            failure::fail(&mut simulation, &self.failed, self.batch_size).await?;
            let mut outcome = Outcome::of(&mut simulation, &applied, drain, &cordoned)?;
            if let Some(target) = self.headroom.as_ref().filter(|_| plan.measures_headroom) {
                outcome.headroom = Some(headroom::measure(&mut simulation, target, &cordoned).await?);
            }
            outcome.warnings = simulation.warnings();
            Ok((outcome, simulation.into_scheduler()?))
        })
    }
}

fn cordon(simulation: &mut Simulation<'_>, node: &Key) {
    simulation.load_key(node);
    simulation.edit(node, |node| merge(node, json!({"spec": {"unschedulable": true}})));
}
