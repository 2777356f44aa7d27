//! What the binary tells of itself, so that none of its rules is repeated here.

use std::{fmt, path::Path};

use model::Release;

pub struct Product {
    pub controllers: Vec<Controller>,
    pub oldest_supported: Release,
    /// Makes the checks that a start would.
    pub check: fn(&CommandLine) -> Checked,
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
    pub component: Component,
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
    pub controllers: Vec<&'static str>,
    /// Those that the other flags would run without `--controllers`.
    pub by_default: Vec<&'static str>,
    /// As `NAMESPACE/NAME`. `None` without an election.
    pub lease: Option<String>,
    pub uses_service_accounts: bool,
    pub writes: Vec<Write>,
}

/// An RBAC rule that a controller needs. Lists have spaces between their items.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    /// In kube-system. Without one, the controller acts as the process does.
    pub service_account: Option<&'static str>,
    /// Empty for all of them.
    pub namespace: &'static str,
    pub group: &'static str,
    pub resources: &'static str,
    pub names: &'static str,
    pub verbs: &'static str,
}
