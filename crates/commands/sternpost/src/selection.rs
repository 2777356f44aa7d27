//! Which controllers `--controllers` turns on.

use std::str::FromStr;

use anyhow::{bail, ensure};
use features::Features;

use crate::{
    component::Component,
    controllers::{CONTROLLERS, named},
    descriptor::{Controller, SelectedBy, StockDefault},
    upstream,
};

/// One line for each controller.
pub(crate) fn catalogue() -> String {
    let line = |controller: Controller| {
        let alias = controller.alias.map(|alias| format!(" ({alias})")).unwrap_or_default();
        let note = if controller.selected_by == SelectedBy::Wildcard { "" } else { ", not in *" };
        format!("  {controller}{alias}{note}")
    };
    Vec::from_iter(CONTROLLERS.iter().map(line)).join("\n")
}

/// One item of `--controllers`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Choice {
    Wildcard,
    On(Controller),
    Off(Controller),
    /// Asks for nothing: a stray comma, or a controller of Kubernetes' that has no work or is turned off.
    Blank,
}

impl FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(item: &str) -> anyhow::Result<Self> {
        let item = item.trim();
        let name = item.strip_prefix('-').unwrap_or(item);
        Ok(match (item, named(name)) {
            ("", _) => Self::Blank,
            ("*", _) => Self::Wildcard,
            (_, Some(controller)) if item == name => Self::On(controller),
            (_, Some(controller)) => Self::Off(controller),
            (_, None) if upstream::CLOUD_CONTROLLERS.contains(&name) => Self::Blank,
            (_, None) if upstream::LACKING_CONTROLLERS.contains(&name) && item != name => Self::Blank,
            (_, None) => bail!("sternpost has no controller {name:?}. It has:\n{}", catalogue()),
        })
    }
}

pub(crate) const EXAMPLES: &str = "  sternpost --shadow --secure-port=0
  sternpost --controllers=scheduler --config=scheduler.yaml --kubeconfig=admin.conf
  sternpost --controllers=garbagecollector,ttl,ttl-after-finished --kubeconfig=admin.conf
  sternpost '--controllers=*,attachdetach,-scheduler' --kubeconfig=admin.conf
  sternpost kube-controller-manager '--controllers=*,scheduler' --kubeconfig=admin.conf";

/// The controllers that run under any of the `possible` rules. The first choice that names one decides it, and `*`
/// decides the rest.
pub(crate) fn select(
    component: Component,
    choices: &[Choice],
    possible: &[Features],
    shadow: bool,
) -> anyhow::Result<Vec<Controller>> {
    let is_harmless = |controller: Controller| {
        controller.named_with.is_none_or(|feature| possible.iter().any(|features| !features.has(feature)))
    };
    if shadow && choices.is_empty() {
        return Ok(CONTROLLERS.iter().filter(|controller| controller.selected_by != SelectedBy::NameOnly).collect());
    }
    ensure!(
        !choices.is_empty(),
        "--controllers is required, since Kubernetes' own controllers are probably running. \
         Turn off those that sternpost is to replace, then name them:\n{EXAMPLES}\nThe controllers are:\n{}",
        catalogue()
    );
    let is_on = |controller: &Controller| match choices
        .iter()
        .find(|choice| [Choice::On(controller), Choice::Off(controller)].contains(choice))
    {
        Some(choice) => *choice == Choice::On(controller),
        None if !choices.contains(&Choice::Wildcard) => false,
        None if component == Component::ControllerManager => match controller.stock_default {
            StockDefault::Gated(feature) => possible.iter().any(|features| features.has(feature)),
            default => default == StockDefault::On,
        },
        None => controller.selected_by == SelectedBy::Wildcard && is_harmless(controller),
    };
    let selected: Vec<_> = CONTROLLERS.iter().filter(is_on).collect();
    ensure!(!selected.is_empty(), "--controllers turns nothing on; to run all but some, start with *, as in *,-ttl");
    ensure!(
        component != Component::Scheduler || selected.iter().all(|it| it.is_scheduler()),
        "kube-scheduler runs no controllers; for one process, use kube-controller-manager '--controllers=*,scheduler'"
    );
    Ok(selected)
}

/// Beside Kubernetes, says which controllers a user may have expected of `*`.
pub(crate) fn log_left_out(choices: &[Choice], selected: &[Controller]) {
    let is_expected = |it: &Controller| it.selected_by != SelectedBy::NameOnly && !choices.contains(&Choice::Off(it));
    if choices.contains(&Choice::Wildcard) {
        for controller in CONTROLLERS.iter().filter(is_expected).filter(|it| !selected.contains(it)) {
            tracing::info!("* leaves out {controller}; name it once kube-controller-manager's is off");
        }
    }
}

#[cfg(test)]
mod tests {
    use features::{NEWEST, OLDEST, Overrides};

    use super::*;

    fn parse<T: FromStr>(flag: &str) -> Result<Vec<T>, T::Err> {
        flag.split(',').map(str::parse).collect()
    }

    #[test]
    fn in_the_managers_place_the_wildcard_is_kubernetes_default_set() {
        let has = |flag, gates, name| {
            let features = Overrides::new(None, &parse(gates).unwrap()).features(OLDEST);
            let selected = select(Component::ControllerManager, &parse(flag).unwrap(), &[features], false);
            selected.unwrap().contains(&named(name).unwrap())
        };
        assert!(has("*,route,-selinux-warning-controller", "", "deployment") && has("*", "", "attachdetach"));
        assert!(!has("*", "", "scheduler") && has("*,scheduler", "", "scheduler"));
        assert!(!has("*", "", "svm") && has("*", "StorageVersionMigrator=true", "svm"));
    }

    #[test]
    fn where_kubernetes_runs_a_migrator_the_wildcard_has_one_only_in_its_place() {
        let has = |component, flag| {
            let selected = select(component, &parse(flag).unwrap(), &[Features::of(NEWEST)], false);
            selected.unwrap().contains(&named("svm").unwrap())
        };
        assert!(has(Component::ControllerManager, "*") && has(Component::Sternpost, "*,svm"));
        assert!(!has(Component::Sternpost, "*"));
    }

    fn selected(flag: &str) -> anyhow::Result<String> {
        let selected = select(Component::Sternpost, &parse(flag)?, &[Features::default()], false)?;
        Ok(Vec::from_iter(selected.iter().map(|it| it.alias.unwrap_or(it.name))).join(" "))
    }

    #[test]
    fn the_first_mention_decides_and_the_wildcard_takes_the_rest() {
        for (flag, expected) in [
            ("*", "scheduler garbagecollector ttl ttl-after-finished svm storage-version-gc"),
            (
                "*,attachdetach,-scheduler",
                "garbagecollector attachdetach ttl ttl-after-finished svm storage-version-gc",
            ),
            ("-ttl,ttl-controller,*", "scheduler garbagecollector ttl-after-finished svm storage-version-gc"),
            ("ttl-controller,-ttl", "ttl"),
            ("svm, replicaset,garbagecollector,", "garbagecollector svm replicaset"),
        ] {
            assert_eq!(selected(flag).unwrap(), expected);
        }
        assert_eq!(select(Component::Sternpost, &[], &[], true).unwrap().len(), 7);
    }

    #[test]
    fn nothing_to_run_is_an_error() {
        for flag in ["", "-ttl", "-*", "route", "*,selinux-warning-controller"] {
            assert!(selected(flag).is_err(), "{flag}");
        }
    }
}
