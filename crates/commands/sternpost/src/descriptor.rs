//! All that the process knows of one controller. Selection, `--help`, Leases, credentials, `/configz`, the manifests
//! and the manual's tables come from this.

use std::fmt;

use anyhow::Result;
use clap::{ArgMatches, Command, FromArgMatches};
use features::{Feature, Features};
use futures::future::BoxFuture;
use informer::Context;
use serde::Serialize;
use serving::Routes;

/// An entry of [`CONTROLLERS`](crate::CONTROLLERS).
pub(crate) type Controller = &'static Descriptor;

/// A controller at work. It ends only with an error.
pub type Work = BoxFuture<'static, Result<()>>;

pub struct Descriptor {
    /// As in kube-controller-manager, and so is the alias.
    pub name: &'static str,
    pub alias: Option<&'static str>,
    /// The name of its checks in `/livez` and `/readyz`.
    pub probe: &'static str,
    /// Heads its flags in `--help`.
    pub title: &'static str,
    /// Its folder in `deploy/components`, and the comment that opens the manifest there.
    pub component: (&'static str, &'static str),
    pub selected_by: SelectedBy,
    /// With this feature it is not harmless beside its stock twin, so it must be named.
    pub named_with: Option<Feature>,
    /// What `*` does in kube-controller-manager's place.
    pub stock_default: StockDefault,
    /// Its Lease is `sternpost-GROUP`. The scheduler has none, since its Leases follow its profiles.
    pub lease_group: Option<&'static str>,
    /// The account in kube-system that Kubernetes has a role for. Without one, it acts as the process does.
    pub service_account: Option<&'static str>,
    /// kube-controller-manager gives some controllers a multiple of `--kube-api-qps` and of `--kube-api-burst`.
    pub rate_factors: (u32, u32),
    /// Besides those on its Leases.
    pub permissions: &'static [Permission],
    pub flags: fn(Command) -> Command,
    /// False if the flags leave it nothing to do. It is then not started, and takes no Lease.
    pub is_enabled: fn(&Settings) -> bool,
    /// Refuses flags and files that are wrong, before the process connects.
    pub check: fn(&Settings) -> Result<()>,
    /// Registers its own metrics, which are then served from the start and listed in the manual.
    pub metrics: fn(),
    pub pages: fn(&Settings, &mut Routes),
    /// Subscribes at once, and works when the future is polled.
    pub start: fn(&Context, &Settings) -> Result<Work>,
}

/// What turns a controller on, besides its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SelectedBy {
    /// `*`, or `--shadow` alone. It must be harmless beside its stock twin.
    Wildcard,
    /// `--shadow` alone.
    Shadow,
    NameOnly,
}

/// Whether kube-controller-manager's `*` has a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum StockDefault {
    On,
    Off,
    /// On if this feature is.
    Gated(Feature),
}

impl Descriptor {
    /// What an entry need not say. A new controller runs only when it is named.
    pub(crate) const DEFAULTS: Self = Self {
        name: "",
        alias: None,
        probe: "",
        title: "",
        component: ("", ""),
        selected_by: SelectedBy::NameOnly,
        named_with: None,
        stock_default: StockDefault::On,
        lease_group: None,
        service_account: None,
        rate_factors: (1, 1),
        permissions: &[],
        flags: |command| command,
        is_enabled: |_| true,
        check: |_| Ok(()),
        metrics: || (),
        pages: |_, _| (),
        start: |_, _| anyhow::bail!("its descriptor does not say how"),
    };

    pub fn lease(&self) -> Option<String> {
        self.lease_group.map(|group| format!("sternpost-{group}"))
    }

    /// What its roles must allow it, beside Kubernetes or in a stock component's place.
    pub(crate) fn needs(&self, features: Features, is_beside: bool) -> impl Iterator<Item = status::Permission> {
        let is_needed =
            move |it: &&Permission| (is_beside || !it.only_beside) && it.only_with.is_none_or(|it| features.has(it));
        self.permissions.iter().filter(is_needed).filter_map(|it| {
            let &Permission { only_reads, in_kube_system, only_in, group, resources, names, verbs, .. } = it;
            let namespace = if in_kube_system { "kube-system" } else { only_in };
            let service_account = self.service_account.filter(|_| !it.by_process);
            Some(status::Permission { service_account, only_reads, namespace, group: group?, resources, names, verbs })
        })
    }

    pub(crate) fn is_scheduler(&self) -> bool {
        self.lease_group.is_none()
    }
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// What controllers start from.
#[derive(Default)]
pub struct Settings {
    pub flags: ArgMatches,
    /// The rules of the server's release. They are known only in `start`.
    pub features: Features,
    pub lease_namespace: String,
    pub portworx_unregistered: bool,
    /// Present if the scheduler runs.
    pub scheduling: Option<scheduler::Configuration>,
    /// Joins the garbage collector to its page.
    pub graph_viewer: garbage_collector::Viewer,
}

impl Settings {
    pub(crate) fn options<O: FromArgMatches>(&self) -> Result<O> {
        Ok(O::from_arg_matches(&self.flags)?)
    }
}

/// One RBAC rule. Lists have spaces between their items.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    /// Whether a shadow gets it too.
    only_reads: bool,
    in_kube_system: bool,
    #[serde(skip)]
    by_process: bool,
    #[serde(skip)]
    only_beside: bool,
    #[serde(skip)]
    pub(crate) only_with: Option<Feature>,
    #[serde(skip)]
    only_in: &'static str,
    /// `None` for a path that is no resource.
    group: Option<&'static str>,
    resources: &'static str,
    names: &'static str,
    verbs: &'static str,
    why: &'static str,
}

impl Permission {
    pub(crate) const fn read(group: &'static str, resources: &'static str, verbs: &'static str) -> Self {
        Self {
            only_reads: true,
            in_kube_system: false,
            by_process: false,
            only_beside: false,
            only_with: None,
            only_in: "",
            group: Some(group),
            resources,
            names: "",
            verbs,
            why: "",
        }
    }

    pub(crate) const fn write(group: &'static str, resources: &'static str, verbs: &'static str) -> Self {
        Self { only_reads: false, ..Self::read(group, resources, verbs) }
    }

    pub(crate) const fn get_path(path: &'static str) -> Self {
        Self { group: None, ..Self::read("", path, "get") }
    }

    pub(crate) const fn in_kube_system(self) -> Self {
        Self { in_kube_system: true, ..self }
    }

    /// One object in kube-system.
    pub(crate) const fn named(self, names: &'static str) -> Self {
        Self { names, ..self.in_kube_system() }
    }

    /// Objects of these names in any namespace, or in none.
    pub(crate) const fn named_anywhere(self, names: &'static str) -> Self {
        Self { names, ..self }
    }

    /// The process uses it for the controller, so the role of its service account may lack it.
    pub(crate) const fn by_process(self) -> Self {
        Self { by_process: true, ..self }
    }

    /// In a stock component's place it is not needed, so the stock role may lack it.
    pub(crate) const fn only_beside(self) -> Self {
        Self { only_beside: true, ..self }
    }

    /// Without this feature it is not needed, so the stock role may lack it.
    pub(crate) const fn only_with(self, feature: Feature) -> Self {
        Self { only_with: Some(feature), ..self }
    }

    /// It is used in this one namespace, so the stock role may be confined to that.
    pub(crate) const fn only_in(self, namespace: &'static str) -> Self {
        Self { only_in: namespace, ..self }
    }

    pub(crate) const fn because(self, why: &'static str) -> Self {
        Self { why, ..self }
    }
}
