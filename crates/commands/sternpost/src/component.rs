//! The two ways to run: beside Kubernetes' components, or in the place of one under its own command line.

use std::{ffi::OsString, path::Path};

use clap::Command;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Component {
    #[default]
    Sternpost,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub(crate) const STOCK: [Self; 2] = [Self::ControllerManager, Self::Scheduler];

    /// A stock component's name is also that of its Lease.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Sternpost => "sternpost",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// By the name of the program, or else by the first argument, which is then taken out.
    pub(crate) fn invoked_by(args: &mut Vec<OsString>) -> Self {
        let named = |word: Option<&std::ffi::OsStr>| {
            Self::STOCK.into_iter().find(|it| word.is_some_and(|word| word == it.name()))
        };
        if let Some(component) = named(args.first().and_then(|program| Path::new(program).file_name())) {
            return component;
        }
        let component = named(args.get(1).map(|word| &**word));
        component.inspect(|_| drop(args.remove(1))).unwrap_or_default()
    }

    /// Its entry in the list of commands.
    pub(crate) fn subcommand(self) -> Command {
        Command::new(self.name()).about(format!("Run in the place of {}, with its flags, port and Lease", self.name()))
    }

    /// Gives sternpost's flags this component's defaults.
    pub(crate) fn adapt(self, command: Command) -> Command {
        let about = self.subcommand().get_about().cloned().unwrap_or_default();
        let stock =
            |command: Command| command.about(about).mut_subcommands(|it| it.hide(true)).after_help(None::<&str>);
        match self {
            Self::Sternpost => command.subcommands(Self::STOCK.map(Self::subcommand)),
            Self::Scheduler => stock(command).mut_arg("controllers", |flag| flag.default_value("scheduler").hide(true)),
            Self::ControllerManager => stock(command)
                .mut_arg("secure_port", |flag| flag.default_value("10257"))
                .mut_arg("controllers", |flag| {
                    let help = "What to run: NAME turns a controller on, -NAME turns it off, and * turns on Kubernetes' \
                                default set. The scheduler can be named too";
                    flag.default_value("*").help(help)
                })
                .mut_arg("leader_elect_resource_name", |flag| {
                    flag.help("The name of the controllers' Lease [default: kube-controller-manager]")
                }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_name_or_the_first_argument_decides() {
        for (line, component, words) in [
            ("/usr/local/bin/kube-scheduler --v=2", Component::Scheduler, 2),
            ("sternpost kube-controller-manager --v=2", Component::ControllerManager, 2),
            ("sternpost --leader-elect-resource-name kube-scheduler", Component::Sternpost, 3),
        ] {
            let mut args = line.split(' ').map(OsString::from).collect();
            assert_eq!((Component::invoked_by(&mut args), args.len()), (component, words), "{line}");
        }
    }
}
