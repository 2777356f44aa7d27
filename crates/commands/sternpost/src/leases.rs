//! The election's flags, and which Lease each controller needs.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use election::{LeaseName, Membership, Timings};
use model::parse_go_duration;
use scheduler::LeaderElection;

use crate::{
    CONTROLLERS,
    component::Component,
    descriptor::{Controller, SelectedBy},
};

const DEFAULT_NAMESPACE: &str = "kube-system";
const STOCK_PROFILE: &str = "default-scheduler";
const STOCK_SCHEDULER: &str = Component::Scheduler.name();
const STOCK_MANAGER: &str = Component::ControllerManager.name();

/// Each overrides the scheduler's file.
#[derive(clap::Args, Debug, Default)]
#[group(skip)]
pub(crate) struct Options {
    /// Act only while holding a Lease, so that replicas can stand by [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) leader_elect: Option<bool>,

    /// How long standbys wait for a silent leader [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_go_duration)]
    leader_elect_lease_duration: Option<Duration>,

    /// How long a leader that cannot renew goes on before it exits [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_go_duration)]
    leader_elect_renew_deadline: Option<Duration>,

    /// How often a leader renews [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_go_duration)]
    leader_elect_retry_period: Option<Duration>,

    /// The name of the scheduler's Lease [default: kube-scheduler for the profile default-scheduler, else sternpost-PROFILE for each profile]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,

    /// The namespace of the Leases [default: kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_resource_namespace: Option<String>,

    #[arg(long, hide = true)]
    leader_elect_resource_lock: Option<String>,

    #[arg(skip)]
    pub(crate) component: Component,
}

/// Controllers that lead together.
#[derive(Debug)]
pub(crate) struct Members {
    pub(crate) controllers: Vec<Controller>,
    /// `None` without an election.
    pub(crate) election: Option<Membership>,
}

impl Options {
    /// Where every Lease but the scheduler's is kept.
    pub(crate) fn namespace(&self) -> &str {
        self.leader_elect_resource_namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_NAMESPACE)
    }

    /// Lays the flags and the defaults over the scheduler's file.
    pub(crate) fn complete(&self, configuration: &mut scheduler::Configuration) {
        self.complete_for(has_stock_profile(configuration), &mut configuration.election);
    }

    fn complete_for(&self, replaces_stock: bool, settings: &mut LeaderElection) {
        let filed_name = settings.resource_name.clone();
        self.overlay(settings);
        if self.component == Component::ControllerManager {
            settings.resource_name = filed_name;
        }
        if (replaces_stock || self.component == Component::Scheduler) && settings.resource_name.is_empty() {
            settings.resource_name = STOCK_SCHEDULER.into();
        }
        let LeaderElection { leader_elect, resource_namespace: namespace, resource_name: name, .. } = settings;
        if *leader_elect && replaces_stock && [&**namespace, name] != [DEFAULT_NAMESPACE, STOCK_SCHEDULER] {
            tracing::warn!(
                "the Lease {namespace}/{name} does not keep a stock kube-scheduler from placing the same pods"
            );
        }
    }

    fn overlay(&self, settings: &mut LeaderElection) {
        fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
            flag.iter().for_each(|value| setting.clone_from(value));
        }
        set(&mut settings.leader_elect, &self.leader_elect);
        set(&mut settings.lease_duration, &self.leader_elect_lease_duration);
        set(&mut settings.renew_deadline, &self.leader_elect_renew_deadline);
        set(&mut settings.retry_period, &self.leader_elect_retry_period);
        set(&mut settings.resource_lock, &self.leader_elect_resource_lock);
        set(&mut settings.resource_name, &self.leader_elect_resource_name);
        set(&mut settings.resource_namespace, &self.leader_elect_resource_namespace);
        if settings.resource_namespace.is_empty() {
            settings.resource_namespace = DEFAULT_NAMESPACE.into();
        }
    }

    /// `scheduler` is the [completed](Self::complete) configuration of the scheduler, if it runs.
    pub(crate) fn groups(
        &self,
        selected: &[Controller],
        scheduler: Option<&scheduler::Configuration>,
    ) -> Result<Vec<Members>> {
        let profiles: Vec<&str> = scheduler.iter().flat_map(|file| &file.engine.profiles).map(|p| &*p.name).collect();
        self.groups_for(selected, scheduler.map(|file| &file.election), &profiles)
    }

    fn groups_for(
        &self,
        selected: &[Controller],
        scheduler: Option<&LeaderElection>,
        profiles: &[&str],
    ) -> Result<Vec<Members>> {
        let mut settings = LeaderElection::default();
        self.overlay(&mut settings);
        let mut groups = Vec::new();
        if let Some(settings) = scheduler {
            let group = scheduler_group(settings, profiles, selected);
            groups.push(group.context("the scheduler's election (--leader-elect-* or leaderElection)")?);
        } else if self.component == Component::Sternpost {
            ensure!(
                !settings.leader_elect || settings.resource_name.is_empty(),
                "--leader-elect-resource-name names only the scheduler's Lease, and the scheduler is off"
            );
        }
        if self.component == Component::ControllerManager {
            let lease = if settings.resource_name.is_empty() { STOCK_MANAGER } else { &settings.resource_name };
            let running: Vec<_> = selected.iter().copied().filter(|it| !it.is_scheduler()).collect();
            if !running.is_empty() {
                groups.push(group(&settings, &[lease.into()], running, &[]).context("--leader-elect-*")?);
            }
            return Ok(groups);
        }
        for lease in BTreeSet::from_iter(selected.iter().filter_map(|controller| controller.lease())) {
            let members = CONTROLLERS.iter().filter(|member| member.lease().as_ref() == Some(&lease));
            let (running, absent): (Vec<_>, Vec<_>) = members.partition(|member| selected.contains(member));
            groups.push(group(&settings, &[lease], running, &absent).context("--leader-elect-*")?);
        }
        Ok(groups)
    }
}

/// Whether it places the pods that kube-scheduler would.
pub(crate) fn has_stock_profile(configuration: &scheduler::Configuration) -> bool {
    configuration.engine.profiles.iter().any(|profile| *profile.name == *STOCK_PROFILE)
}

/// Unless a Lease is named, as kube-scheduler's is for the stock profile, each profile has one. Two replicas that
/// share a profile then never both lead, in whatever order their files list it.
fn scheduler_group(settings: &LeaderElection, profiles: &[&str], selected: &[Controller]) -> Result<Members> {
    let names = match &*settings.resource_name {
        "" => profiles.iter().map(|profile| format!("sternpost-{profile}")).collect(),
        name => vec![name.to_owned()],
    };
    for name in names.iter().filter(|_| settings.leader_elect) {
        // A profile may have had a group's name since before there was such a group.
        let mut others =
            CONTROLLERS.iter().filter(|it| it.selected_by != SelectedBy::NameOnly || selected.contains(it));
        let is_taken = name == STOCK_MANAGER || others.any(|it| it.lease().as_ref() == Some(name));
        ensure!(!is_taken, "the Lease {name} belongs to other controllers");
    }
    group(settings, &names, selected.iter().copied().filter(|it| it.is_scheduler()).collect(), &[])
}

fn group(
    settings: &LeaderElection,
    leases: &[String],
    controllers: Vec<Controller>,
    absent: &[Controller],
) -> Result<Members> {
    if !settings.leader_elect {
        return Ok(Members { controllers, election: None });
    }
    let lock = &settings.resource_lock;
    ensure!(lock.is_empty() || lock == "leases", "the resource lock is {lock:?}, but only \"leases\" is supported");
    let timings = Timings::new(settings.lease_duration, settings.renew_deadline, settings.retry_period)?;
    let leases = leases.iter().map(|name| LeaseName::new(&settings.resource_namespace, name)).collect::<Result<_>>()?;
    let [running, absent] = [&controllers, absent].map(|some| some.iter().map(|member| member.name).collect());
    Ok(Members { controllers, election: Some(Membership { leases, timings, running, absent }) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::named;

    fn leases(flags: &Options, profiles: &[&str], mut file: LeaderElection) -> Result<Vec<String>> {
        flags.complete_for(profiles.contains(&STOCK_PROFILE), &mut file);
        let groups = flags.groups_for(
            &["scheduler", "ttl", "ttl-after-finished"].map(|name| named(name).unwrap()),
            Some(&file),
            profiles,
        )?;
        let elections = groups.into_iter().filter_map(|group| group.election);
        Ok(elections.flat_map(|election| election.leases).map(|lease| lease.to_string()).collect())
    }

    #[test]
    fn the_scheduler_takes_the_stock_lease_only_for_the_stock_profile() {
        let leases = |profiles| leases(&Options::default(), profiles, LeaderElection::default());
        let [stock, ttl] = ["kube-system/kube-scheduler", "kube-system/sternpost-ttl"];
        assert_eq!(leases(&["batch", STOCK_PROFILE]).unwrap(), [stock, ttl]);
        assert_eq!(
            leases(&["batch", "web"]).unwrap(),
            ["kube-system/sternpost-batch", "kube-system/sternpost-web", ttl]
        );
        assert!(leases(&["ttl"]).is_err() && leases(&["Batch Jobs"]).is_err());
    }

    #[test]
    fn a_stock_components_place_comes_with_its_lease() {
        let leases = |component, name: &str, profile| {
            let flags = Options { component, leader_elect_resource_name: Some(name.into()), ..Options::default() };
            leases(&flags, &[profile], LeaderElection::default()).unwrap().join(" ").replace("kube-system/", "")
        };
        assert_eq!(leases(Component::ControllerManager, "", STOCK_PROFILE), "kube-scheduler kube-controller-manager");
        assert_eq!(leases(Component::ControllerManager, "other", STOCK_PROFILE), "kube-scheduler other");
        assert!(leases(Component::Scheduler, "", "batch").starts_with("kube-scheduler "));
    }

    #[test]
    fn the_file_governs_only_the_scheduler_and_flags_override_it() {
        let file = || LeaderElection { leader_elect: false, resource_name: "filed".into(), ..Default::default() };
        assert_eq!(leases(&Options::default(), &["batch"], file()).unwrap(), ["kube-system/sternpost-ttl"]);
        let namespace = Some("ops".into());
        let flags =
            Options { leader_elect: Some(true), leader_elect_resource_namespace: namespace, ..Default::default() };
        assert_eq!(leases(&flags, &["batch"], file()).unwrap(), ["ops/filed", "ops/sternpost-ttl"]);
    }
}
