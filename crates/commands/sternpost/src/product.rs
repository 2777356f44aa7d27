//! What `sternpost status` needs to know of this binary. A command line passes through the checks that a start makes
//! in `manager.rs`, but here a refusal does not end them.

use anyhow::{Error, Result};
use clap::{ArgMatches, FromArgMatches};
use features::Overrides;
use status::{Checked, CommandLine, Product};

use crate::{
    CONTROLLERS,
    cli::Cli,
    component::Component,
    descriptor::{Controller, Settings},
    release::OLDEST_SUPPORTED,
    selection::{self, Choice},
    upstream::{self, Gates},
};

/// The check of this flag reads a directory.
const FLEX_VOLUME_DIRECTORY: &str = "--flex-volume-plugin-dir";

pub(crate) fn describe() -> Product {
    let controllers = CONTROLLERS.iter().map(|it| status::Controller { name: it.name, lease: it.lease() }).collect();
    Product { controllers, oldest_supported: OLDEST_SUPPORTED, check }
}

fn check(line: &CommandLine) -> Checked {
    let component = match line.component {
        status::Component::Scheduler => Component::Scheduler,
        status::Component::ControllerManager => Component::ControllerManager,
    };
    let (mut checked, mut accepted) = (Checked::default(), Vec::new());
    for flag in line.flags.iter().map(String::as_str) {
        if flag.starts_with(FLEX_VOLUME_DIRECTORY) && !line.reads_files {
            checked.has_unread_files = true;
            continue;
        }
        match Cli::parse_as(component, &[flag]).and_then(|(_, flags)| upstream::check_flags(&flags)) {
            Ok(()) => accepted.push(flag),
            Err(error) => refuse(&mut checked, error),
        }
    }
    let together =
        Cli::parse_as(component, &accepted).and_then(|(cli, flags)| check_all(&cli, flags, line, &mut checked));
    together.unwrap_or_else(|error| refuse(&mut checked, error));
    checked
}

fn check_all(cli: &Cli, flags: ArgMatches, line: &CommandLine, checked: &mut Checked) -> Result<()> {
    let overrides = Overrides::new(cli.emulated_version, &cli.feature_gates);
    let mut settings = Settings { flags, features: overrides.features(line.release), ..Settings::default() };
    let features = settings.features;
    let select = |choices: &[Choice]| selection::select(cli.component, choices, &[features], false);
    let mut selected = select(&cli.controllers)?;
    let by_default =
        if cli.component == Component::Scheduler { selected.clone() } else { select(&[Choice::Wildcard])? };

    for gate in std::collections::BTreeMap::from_iter(overrides.gates.clone()) {
        let alone = Overrides { gates: vec![gate], ..overrides.clone() };
        Gates::resolve(&alone, &selected).map_or_else(|error| refuse(checked, error), drop);
    }
    cli.serving.check().unwrap_or_else(|error| refuse(checked, error));
    if selected.iter().any(|it| it.is_scheduler()) {
        let mut configuration = load_scheduling(&settings, line, checked)?;
        cli.election.complete(&mut configuration);
        settings.scheduling = Some(configuration);
    }
    let mut checkable = Settings { flags: settings.flags.clone(), ..Settings::default() };
    for id in file_flags().filter(|_| !line.reads_files) {
        checked.has_unread_files |= checkable.flags.try_clear_id(id.as_str())?;
    }
    for error in selected.iter().filter_map(|controller| (controller.check)(&checkable).err()) {
        match is_unread(&error) {
            true => checked.has_unread_files = true,
            false => refuse(checked, error),
        }
    }

    let is_enabled = |it: &Controller| (it.is_enabled)(&settings);
    selected.retain(is_enabled);
    checked.controllers = selected.iter().map(|it| it.name).collect();
    checked.by_default = by_default.into_iter().filter(is_enabled).map(|it| it.name).collect();
    checked.uses_service_accounts = cli.connection.uses_service_accounts();
    checked.writes = selected.iter().flat_map(|it| it.writes_in_stock_place(features)).collect();
    // A stock component goes on with an election that is refused below, and `None` would say that it has none.
    checked.lease = Some(format!("{}/{}", cli.election.namespace(), line.component));
    // Where one process has both, the manager's group follows the scheduler's.
    let group = cli.election.groups(&selected, settings.scheduling.as_ref())?.pop();
    checked.lease = group.and_then(|group| Some(group.election?.leases.first()?.to_string()));
    Ok(())
}

/// Gives the default configuration in place of one that is refused or cannot be read.
fn load_scheduling(settings: &Settings, line: &CommandLine, checked: &mut Checked) -> Result<scheduler::Configuration> {
    let mut options = scheduler::Options::from_arg_matches(&settings.flags)?;
    match (line.scheduler_config, &options.config) {
        (Some(copy), _) => options.config = Some(copy.into()),
        (None, Some(path)) if !line.reads_files => {
            checked.unread_config = Some(format!("{} is on another machine", path.display()));
            options.config = None;
        }
        _ => {}
    }
    options.load().or_else(|error| {
        match is_unread(&error) {
            true => checked.unread_config = Some(format!("{error:#}")),
            false => refuse(checked, error),
        }
        scheduler::Options { config: None, ..options }.load()
    })
}

/// The controllers' flags that name a file.
fn file_flags() -> impl Iterator<Item = clap::Id> {
    let controllers = CONTROLLERS.iter().filter(|it| !it.is_scheduler());
    let all = controllers.fold(clap::Command::new("sternpost"), |all, controller| (controller.flags)(all));
    let files = all.get_arguments().filter(|flag| flag.get_value_names().is_some_and(|names| names == ["FILE"]));
    Vec::from_iter(files.map(|flag| flag.get_id().clone())).into_iter()
}

/// The component has other rights and mounts than this process, so that is no refusal.
fn is_unread(error: &Error) -> bool {
    error.chain().any(|cause| cause.is::<std::io::Error>())
}

/// Keeps the first line, since usage notes and lists follow it.
fn refuse(checked: &mut Checked, error: Error) {
    let message = format!("{error:#}");
    let first = message.lines().next().unwrap_or_default().trim_start_matches("error: ").trim_end_matches(" It has:");
    if !checked.refusals.iter().any(|known| known == first) {
        checked.refusals.push(first.into());
    }
}

#[cfg(test)]
mod tests {
    use status::Component::{ControllerManager, Scheduler};

    use super::*;

    fn checked(component: status::Component, flags: &str, reads_files: bool) -> Checked {
        let flags = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
        check(&CommandLine { component, flags: &flags, release: features::OLDEST, reads_files, scheduler_config: None })
    }

    #[test]
    fn every_refusal_is_named_and_the_other_flags_still_count() {
        let flags = "--unheard-of --enable-leader-migration --controllers=* --controllers=-ttl --controllers=unknown \
                     --feature-gates=JobManagedBy=false --feature-gates=CoordinatedLeaderElection=true \
                     --tls-sni-cert-key=a,b --allocate-node-cidrs --leader-elect-resource-name=mine";
        let Checked { refusals, controllers, by_default, lease, .. } = checked(ControllerManager, flags, false);
        let causes =
            ["unheard-of", "leader-migration", "unknown", "Coordinated", "JobManagedBy", "sni", "cluster-cidr"];
        assert_eq!(refusals.len(), causes.len(), "{refusals:#?}");
        assert!(refusals.iter().zip(causes).all(|(refusal, cause)| refusal.contains(cause)), "{refusals:#?}");
        assert!(by_default.contains(&"ttl-controller") && !controllers.contains(&"ttl-controller"));
        assert_eq!(lease.as_deref(), Some("kube-system/mine"));
    }

    #[test]
    fn refused_timings_do_not_hide_the_election() {
        for component in [Scheduler, ControllerManager] {
            let Checked { refusals, lease, .. } = checked(component, "--leader-elect-renew-deadline=14999ms", false);
            assert_eq!((refusals.len(), lease), (1, Some(format!("kube-system/{component}"))), "{refusals:#?}");
            assert_eq!(checked(component, "--leader-elect=false", false).lease, None);
        }
    }

    #[test]
    fn a_file_is_judged_only_if_it_could_be_read() {
        let directory = tempfile::tempdir().unwrap();
        let [wrong, absent] = ["wrong", "absent"].map(|name| directory.path().join(name).display().to_string());
        std::fs::write(&wrong, "kind: Other").unwrap();
        for (file, reads_files, is_refused) in [(&wrong, true, true), (&wrong, false, false), (&absent, true, false)] {
            let manager =
                checked(ControllerManager, &format!("--service-account-private-key-file={file}"), reads_files);
            assert_eq!((manager.refusals.len() == 1, !manager.has_unread_files), (is_refused, is_refused));
            let scheduler = checked(Scheduler, &format!("--config={file}"), reads_files);
            assert_eq!((scheduler.refusals.len() == 1, scheduler.unread_config.is_none()), (is_refused, is_refused));
            assert_eq!(scheduler.controllers, ["scheduler"]);
        }
    }
}
