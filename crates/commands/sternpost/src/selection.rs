//! Which controllers `--controllers` turns on.

use std::str::FromStr;

use anyhow::{bail, ensure};

use crate::{
    controllers::{CONTROLLERS, named},
    descriptor::{Controller, SelectedBy},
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
    /// What a stray comma leaves.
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
            (_, None) => bail!("sternpost has no controller {name:?}. It has:\n{}", catalogue()),
        })
    }
}

pub(crate) const EXAMPLES: &str = "  sternpost --shadow --secure-port=0
  sternpost --controllers=scheduler --config=scheduler.yaml
  sternpost --controllers=garbagecollector,ttl,ttl-after-finished --kubeconfig=admin.conf
  sternpost '--controllers=*,attachdetach,-scheduler'";

/// The controllers to run. The first choice that names one decides it, and `*` decides the rest.
pub(crate) fn select(choices: &[Choice], shadow: bool) -> anyhow::Result<Vec<Controller>> {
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
        None => {
            if controller.selected_by == SelectedBy::Shadow {
                tracing::info!("* leaves out {controller}; name it once kube-controller-manager's is off");
            }
            controller.selected_by == SelectedBy::Wildcard
        }
    };
    let selected: Vec<_> = CONTROLLERS.iter().filter(is_on).collect();
    ensure!(!selected.is_empty(), "--controllers turns nothing on; to run all but some, start with *, as in *,-ttl");
    Ok(selected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(flag: &str) -> anyhow::Result<String> {
        let selected = select(&flag.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?, false)?;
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
        assert_eq!(select(&[], true).unwrap().len(), 7);
    }

    #[test]
    fn nothing_to_run_is_an_error() {
        for flag in ["", "-ttl", "-*", "deployment"] {
            assert!(selected(flag).is_err(), "{flag}");
        }
    }
}
