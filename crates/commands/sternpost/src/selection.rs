//! The controllers, and which of them `--controllers` turns on.

use std::{fmt, str::FromStr};

use anyhow::{bail, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Controller {
    Scheduler,
    GarbageCollector,
    AttachDetach,
    NodeTtl,
    TtlAfterFinished,
    Migrator,
    StorageVersionGc,
    ReplicaSet,
    ReplicationController,
}

impl Controller {
    pub(crate) const ALL: [Self; 9] = [
        Self::Scheduler,
        Self::GarbageCollector,
        Self::AttachDetach,
        Self::NodeTtl,
        Self::TtlAfterFinished,
        Self::Migrator,
        Self::StorageVersionGc,
        Self::ReplicaSet,
        Self::ReplicationController,
    ];

    /// Upstream's name, and its alias.
    fn names(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Scheduler => ("scheduler", None),
            Self::GarbageCollector => ("garbage-collector-controller", Some("garbagecollector")),
            Self::AttachDetach => ("persistentvolume-attach-detach-controller", Some("attachdetach")),
            Self::NodeTtl => ("ttl-controller", Some("ttl")),
            Self::TtlAfterFinished => ("ttl-after-finished-controller", Some("ttl-after-finished")),
            Self::Migrator => ("storage-version-migrator-controller", Some("svm")),
            Self::StorageVersionGc => ("storageversion-garbage-collector-controller", Some("storage-version-gc")),
            Self::ReplicaSet => ("replicaset-controller", Some("replicaset")),
            Self::ReplicationController => ("replicationcontroller-controller", Some("replicationcontroller")),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.names().0
    }

    /// The account in kube-system that Kubernetes has a role for.
    pub(crate) fn service_account(self) -> Option<&'static str> {
        match self {
            Self::Scheduler => None,
            Self::GarbageCollector => Some("generic-garbage-collector"),
            Self::AttachDetach => Some("attachdetach-controller"),
            Self::NodeTtl => Some("ttl-controller"),
            Self::TtlAfterFinished => Some("ttl-after-finished-controller"),
            Self::Migrator => Some("storage-version-migrator-controller"),
            Self::StorageVersionGc => Some("storage-version-garbage-collector"),
            Self::ReplicaSet => Some("replicaset-controller"),
            Self::ReplicationController => Some("replication-controller"),
        }
    }

    /// Two attach-detach controllers would fight over disks, so ours must be asked for by name.
    fn is_in_wildcard(self) -> bool {
        self != Self::AttachDetach && self.is_in_bare_shadow()
    }

    /// Whether `--shadow` alone runs it.
    pub(crate) fn is_in_bare_shadow(self) -> bool {
        !matches!(self, Self::ReplicaSet | Self::ReplicationController)
    }

    /// One line for each controller.
    pub(crate) fn catalogue() -> String {
        let line = |controller: Self| match controller.names() {
            (name, Some(alias)) => format!("  {name} ({alias})"),
            (name, None) => format!("  {name}"),
        };
        Self::ALL.map(line).join("\n")
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One item of `--controllers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Wildcard,
    On(Controller),
    Off(Controller),
    /// What a stray comma leaves.
    Blank,
}

impl FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(item: &str) -> anyhow::Result<Self> {
        let item = item.trim();
        let name = item.strip_prefix('-').unwrap_or(item);
        let is_named = |controller: &Controller| controller.names().0 == name || controller.names().1 == Some(name);
        Ok(match (item, Controller::ALL.into_iter().find(is_named)) {
            ("", _) => Self::Blank,
            ("*", _) => Self::Wildcard,
            (_, Some(controller)) if item == name => Self::On(controller),
            (_, Some(controller)) => Self::Off(controller),
            (_, None) => bail!("sternpost has no controller {name:?}. It has:\n{}", Controller::catalogue()),
        })
    }
}

pub(crate) const EXAMPLES: &str = "  sternpost --shadow --secure-port=0
  sternpost --controllers=scheduler --config=scheduler.yaml
  sternpost --controllers=garbagecollector,ttl,ttl-after-finished --kubeconfig=admin.conf
  sternpost '--controllers=*,attachdetach,-scheduler'";

/// The controllers to run. The first choice that names one decides it, and `*` decides the rest.
pub(crate) fn select(choices: &[Choice]) -> anyhow::Result<Vec<Controller>> {
    ensure!(
        !choices.is_empty(),
        "--controllers is required, since Kubernetes' own controllers are probably running. \
         Turn off those that sternpost is to replace, then name them:\n{EXAMPLES}\nThe controllers are:\n{}",
        Controller::catalogue()
    );
    let is_on = |controller: &Controller| match choices
        .iter()
        .find(|choice| [Choice::On(*controller), Choice::Off(*controller)].contains(choice))
    {
        Some(choice) => *choice == Choice::On(*controller),
        None if !choices.contains(&Choice::Wildcard) => false,
        None if controller.is_in_wildcard() => true,
        None if !controller.is_in_bare_shadow() => false,
        None => {
            tracing::info!("* leaves out {controller}; name it once kube-controller-manager's is off");
            false
        }
    };
    let selected: Vec<_> = Controller::ALL.into_iter().filter(is_on).collect();
    ensure!(!selected.is_empty(), "--controllers turns nothing on; to run all but some, start with *, as in *,-ttl");
    Ok(selected)
}

#[cfg(test)]
mod tests {
    use super::{Controller::*, *};

    fn selected(flag: &str) -> anyhow::Result<Vec<Controller>> {
        select(&flag.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?)
    }

    #[test]
    fn the_first_mention_decides_and_the_wildcard_takes_the_rest() {
        let all_but = |off: &[Controller]| {
            Controller::ALL.into_iter().filter(|c| c.is_in_bare_shadow() && !off.contains(c)).collect::<Vec<_>>()
        };
        assert_eq!(selected("*").unwrap(), all_but(&[AttachDetach]));
        assert_eq!(selected("*,attachdetach,-scheduler").unwrap(), all_but(&[Scheduler]));
        assert_eq!(selected("-ttl,ttl-controller,*").unwrap(), all_but(&[AttachDetach, NodeTtl]));
        assert_eq!(selected("ttl-controller,-ttl").unwrap(), [NodeTtl]);
        assert_eq!(selected("svm, garbagecollector,").unwrap(), [GarbageCollector, Migrator]);
    }

    #[test]
    fn nothing_to_run_is_an_error() {
        for flag in ["", "-ttl", "-*", "deployment"] {
            assert!(selected(flag).is_err(), "{flag}");
        }
    }
}
