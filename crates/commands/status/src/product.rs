//! What the binary tells of itself, so that none of its rules is repeated here.

use std::{collections::BTreeSet, fmt, path::Path};

use features::Features;
use model::Release;
use serde::{Deserialize, Serialize};

pub struct Product {
    pub controllers: Vec<Controller>,
    pub oldest_supported: Release,
    /// Makes the checks that a start would.
    pub check: fn(&CommandLine) -> Checked,
    /// What a controller needs under these rules. The last argument is true beside Kubernetes.
    pub permissions: fn(&str, Features, bool) -> Vec<Permission>,
}

pub struct Controller {
    pub name: &'static str,
    /// Its group's Lease beside Kubernetes. The scheduler has none.
    pub lease: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Scheduler,
    ControllerManager,
}

impl Component {
    pub(crate) const ALL: [Self; 2] = [Self::Scheduler, Self::ControllerManager];

    /// Also that of its program and its Lease.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy)]
pub struct CommandLine<'a> {
    /// `None` beside Kubernetes.
    pub component: Option<Component>,
    /// Each is one word, as `--name` or `--name=value`.
    pub flags: &'a [String],
    /// The server's.
    pub release: Release,
    /// Whether the files that the flags name are on this machine.
    pub reads_files: bool,
    /// Takes the place of the scheduler's `--config`.
    pub scheduler_config: Option<&'a Path>,
}

/// What sternpost makes of a command line, less the flags that it refuses.
#[derive(Clone, Debug, Default)]
pub struct Checked {
    pub refusals: Vec<String>,
    /// Whether a flag names a file that was not read, the scheduler's `--config` aside.
    pub has_unread_files: bool,
    /// Why the scheduler's `--config` was not read.
    pub unread_config: Option<String>,
    /// A shadow has none.
    pub controllers: Vec<&'static str>,
    /// Those that take no Lease, but for a scheduler that leaves the default profile to another.
    pub unelected: Vec<&'static str>,
    /// Those that the other flags would run without `--controllers`.
    pub by_default: Vec<&'static str>,
    /// As `NAMESPACE/NAME`. `None` without an election.
    pub lease: Option<String>,
    pub uses_service_accounts: bool,
    pub writes: Vec<Permission>,
}

/// What a leader says of itself on its Lease, as JSON.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holder {
    pub user: User,
    pub uses_service_accounts: bool,
    /// Of the features that a permission depends on, those that are on.
    pub features: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub groups: Vec<String>,
}

/// An RBAC rule that a controller needs. Lists have spaces between their items.
#[derive(Clone, Copy, Debug)]
pub struct Permission {
    /// In kube-system. Without one, the controller acts as the process does.
    pub service_account: Option<&'static str>,
    pub only_reads: bool,
    /// Empty for all of them.
    pub namespace: &'static str,
    pub group: &'static str,
    pub resources: &'static str,
    pub names: &'static str,
    pub verbs: &'static str,
}
