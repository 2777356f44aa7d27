//! What `sternpost status` needs to know of this binary.

use anyhow::{Error, Result};
use clap::{ArgMatches, FromArgMatches};
use status::{Checked, CommandLine, Product};

use crate::{
    CONTROLLERS,
    cli::Cli,
    component::Component,
    controllers::named,
    leases,
    plan::Plan,
    release::OLDEST_SUPPORTED,
    selection::{self, Choice},
    upstream,
};

/// The check of this flag reads a directory.
const FLEX_VOLUME_DIRECTORY: &str = "--flex-volume-plugin-dir";

pub(crate) fn describe() -> Product {
    let controllers = CONTROLLERS.iter().map(|it| status::Controller { name: it.name, lease: it.lease() }).collect();
    Product { controllers, oldest_supported: OLDEST_SUPPORTED, check, permissions }
}

fn permissions(controller: &str, features: features::Features, is_beside: bool) -> Vec<status::Permission> {
    named(controller).into_iter().flat_map(|it| it.needs(features, is_beside)).collect()
}

fn check(line: &CommandLine) -> Checked {
    let component = match line.component {
        Some(status::Component::Scheduler) => Component::Scheduler,
        Some(status::Component::ControllerManager) => Component::ControllerManager,
        None => Component::Sternpost,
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
    let unread = Vec::from_iter(file_flags().filter(|id| !line.reads_files && flags.contains_id(id.as_str())));
    checked.has_unread_files |= !unread.is_empty();
    let options = scheduler::Options::from_arg_matches(&flags)?;
    let mut plan = Plan::new(cli, flags, &unread, || load_scheduling(options, line, checked))?;
    let features = plan.narrow(line.release)?;
    for error in std::mem::take(&mut plan.refusals) {
        match is_unread(&error) {
            true => checked.has_unread_files = true,
            false => refuse(checked, error),
        }
    }
    if cli.shadow {
        return Ok(());
    }

    let by_default = match cli.component {
        Component::Scheduler => plan.selected.clone(),
        component => selection::select(component, &[Choice::Wildcard], &[features], false)?,
    };
    checked.controllers = plan.selected.iter().map(|it| it.name).collect();
    checked.by_default = by_default.into_iter().filter(|it| plan.is_enabled(it)).map(|it| it.name).collect();
    checked.uses_service_accounts = cli.connection.uses_service_accounts();
    checked.writes =
        plan.selected.iter().flat_map(|it| it.needs(features, false)).filter(|it| !it.only_reads).collect();
    // A stock component goes on with an election that is refused, and `None` would say that it has none.
    checked.lease = Some(format!("{}/{}", cli.election.namespace(), cli.component.name()));
    let mut groups = plan.groups()?;
    let is_second = plan.settings.scheduling.as_ref().is_some_and(|it| !leases::has_stock_profile(it));
    let unelected = groups.iter().filter(|group| group.election.is_none()).flat_map(|group| &group.controllers);
    checked.unelected = unelected.filter(|it| !(is_second && it.is_scheduler())).map(|it| it.name).collect();
    // Where one process has both, the manager's group follows the scheduler's.
    checked.lease = groups.pop().and_then(|group| Some(group.election?.leases.first()?.to_string()));
    Ok(())
}

/// Gives the default configuration in place of one that is refused or cannot be read.
fn load_scheduling(
    mut options: scheduler::Options,
    line: &CommandLine,
    checked: &mut Checked,
) -> Result<scheduler::Configuration> {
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

    fn checked(component: impl Into<Option<status::Component>>, flags: &str, reads_files: bool) -> Checked {
        let flags = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
        check(&CommandLine {
            component: component.into(),
            flags: &flags,
            release: features::OLDEST,
            reads_files,
            scheduler_config: None,
        })
    }

    #[test]
    fn every_refusal_is_named_and_the_other_flags_still_count() {
        let flags = "--unheard-of --enable-leader-migration --controllers=* --controllers=-ttl --controllers=unknown \
                     --feature-gates=JobManagedBy=false --feature-gates=CoordinatedLeaderElection=true \
                     --tls-sni-cert-key=a,b --allocate-node-cidrs --leader-elect-resource-name=mine";
        let Checked { refusals, controllers, by_default, lease, .. } = checked(ControllerManager, flags, false);
        let causes =
            ["unheard-of", "leader-migration", "unknown", "Coordinated", "sni", "cluster-cidr", "JobManagedBy"];
        assert_eq!(refusals.len(), causes.len(), "{refusals:#?}");
        assert!(refusals.iter().zip(causes).all(|(refusal, cause)| refusal.contains(cause)), "{refusals:#?}");
        assert!(by_default.contains(&"ttl-controller") && !controllers.contains(&"ttl-controller"));
        assert_eq!(lease.as_deref(), Some("kube-system/mine"));
    }

    #[test]
    fn a_gate_that_turns_a_controller_off_in_kubernetes_does_so_here() {
        let has_migrator = |flags| {
            let Checked { refusals, controllers, .. } = checked(ControllerManager, flags, false);
            assert_eq!(refusals, [""; 0], "{flags}");
            controllers.contains(&"storage-version-migrator-controller")
        };
        assert!(has_migrator("--feature-gates=StorageVersionMigrator=true"));
        assert!(!has_migrator("--feature-gates=InformerResourceVersion=false"));
        assert!(!has_migrator("--feature-gates=StorageVersionMigrator=true,InformerResourceVersion=false"));
        assert!(!has_migrator("--controllers=*,svm --feature-gates=StorageVersionMigrator=false"));
    }

    #[test]
    fn what_acts_without_a_lease_is_told_from_a_shadow_and_a_second_scheduler() {
        let unelected = |flags: &str| checked(None, &format!("--controllers=scheduler,ttl {flags}"), true).unelected;
        assert_eq!(unelected("--leader-elect=false"), ["scheduler", "ttl-controller"]);
        assert!(unelected("").is_empty() && unelected("--leader-elect=false --shadow").is_empty());
        let file = tempfile::NamedTempFile::new().unwrap();
        let kind = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration";
        std::fs::write(&file, format!("{kind}\nprofiles: [{{schedulerName: second}}]")).unwrap();
        assert_eq!(unelected(&format!("--leader-elect=false --config={}", file.path().display())), ["ttl-controller"]);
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
