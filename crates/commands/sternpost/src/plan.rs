//! What a command line comes to, and what in it is refused. A start ends at the first refusal, and `status` names all.

use anyhow::{Error, Result};
use clap::{ArgMatches, Id};
use features::{Features, Overrides, Release};

use crate::{
    cli::Cli,
    descriptor::{Controller, Settings},
    leases::Members,
    release::OLDEST_SUPPORTED,
    selection,
    upstream::Gates,
};

pub(crate) struct Plan<'a> {
    cli: &'a Cli,
    pub(crate) overrides: Overrides,
    pub(crate) gates: Gates,
    /// Until the server's release is known, those that run on any release.
    pub(crate) selected: Vec<Controller>,
    pub(crate) settings: Settings,
    pub(crate) refusals: Vec<Error>,
}

impl<'a> Plan<'a> {
    /// Makes the checks that need no server. `unread` are the flags whose files are not on this machine.
    pub(crate) fn new(
        cli: &'a Cli,
        flags: ArgMatches,
        unread: &[Id],
        load_scheduling: impl FnOnce() -> Result<scheduler::Configuration>,
    ) -> Result<Self> {
        let overrides = Overrides::new(cli.emulated_version, &cli.feature_gates);
        let possible = Vec::from_iter(features::known_releases().map(|release| overrides.features(release)));
        let selected = selection::select(cli.component, &cli.controllers, &possible, cli.shadow)?;
        let gates = Gates::new(&overrides);
        let mut refusals = gates.refusals(&selected, overrides.release.unwrap_or(OLDEST_SUPPORTED));
        refusals.extend(cli.serving.check().err());

        let mut checkable = Settings { flags: flags.clone(), ..Settings::default() };
        for id in unread {
            checkable.flags.try_clear_id(id.as_str())?;
        }
        for controller in selected.iter().filter(|it| !gates.turn_off(it)) {
            let refusal = (controller.check)(&checkable).err();
            refusals.extend(refusal.map(|error| error.context(format!("cannot start {controller}"))));
        }

        let mut scheduling = selected.iter().any(|it| it.is_scheduler()).then(load_scheduling).transpose()?;
        scheduling.iter_mut().for_each(|configuration| cli.election.complete(configuration));
        let settings = Settings {
            flags,
            lease_namespace: cli.election.namespace().into(),
            portworx_unregistered: gates.portworx_unregistered(),
            scheduling,
            ..Settings::default()
        };
        let mut plan = Self { cli, overrides, gates, selected: Vec::new(), settings, refusals };
        for controller in selected {
            match plan.is_enabled(controller) {
                true => plan.selected.push(controller),
                false => tracing::info!(%controller, "not started: its flags leave it nothing to do"),
            }
        }
        plan.refusals.extend(plan.groups().err());
        Ok(plan)
    }

    /// Makes the checks that depend on the server's release, and keeps the controllers that run on it.
    pub(crate) fn narrow(&mut self, server: Release) -> Result<Features> {
        let (cli, features) = (self.cli, self.overrides.features(server));
        let in_this_release = selection::select(cli.component, &cli.controllers, &[features], cli.shadow)?;
        self.selected.retain(|controller| in_this_release.contains(controller));
        self.settings.features = features;
        self.refusals.extend(self.gates.refusals(&self.selected, self.overrides.release.unwrap_or(server)));
        Ok(features)
    }

    pub(crate) fn is_enabled(&self, controller: Controller) -> bool {
        !self.gates.turn_off(controller) && (controller.is_enabled)(&self.settings)
    }

    pub(crate) fn groups(&self) -> Result<Vec<Members>> {
        self.cli.election.groups(&self.selected, self.settings.scheduling.as_ref())
    }

    pub(crate) fn fail_if_refused(&mut self) -> Result<()> {
        self.refusals.drain(..).next().map_or(Ok(()), Err)
    }
}
