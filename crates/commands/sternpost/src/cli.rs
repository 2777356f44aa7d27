//! The command line.

use std::{ffi::OsString, io::Write};

use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, builder::BoolishValueParser};
use client::ConnectionFlags;
use features::{EmulatedVersion, Gate};

use crate::{
    CONTROLLERS,
    component::Component,
    connect, leases, logging,
    selection::{Choice, EXAMPLES, catalogue},
    upstream,
};

/// A small, fast scheduler and controller manager for Kubernetes.
#[derive(clap::Parser)]
#[command(name = "sternpost", version, args_override_self = true, args_conflicts_with_subcommands = true)]
#[command(max_term_width = 110, disable_help_subcommand = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,

    #[arg(skip)]
    pub(crate) component: Component,

    /// What to run: NAME turns a controller on, -NAME turns it off, and * turns on those that are harmless beside their stock twins
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    pub(crate) controllers: Vec<Choice>,

    /// Kubernetes feature gates. Each one works, is reported as having no effect, or is refused
    #[arg(long, value_name = "NAME=BOOL,...", value_delimiter = ',')]
    pub(crate) feature_gates: Vec<Gate>,

    /// Decide as this release of Kubernetes does [default: the API server's]
    #[arg(long, value_name = "RELEASE")]
    pub(crate) emulated_version: Option<EmulatedVersion>,

    /// Decide beside the real controllers and compare, taking no Lease and writing nothing. Alone, it runs * and attachdetach
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(action = ArgAction::Set, default_value_t = false, hide_default_value = true)]
    pub(crate) shadow: bool,

    #[command(flatten, next_help_heading = "Connection")]
    pub(crate) connection: connect::Options,

    #[command(flatten, next_help_heading = "Leader election")]
    pub(crate) election: leases::Options,

    #[command(flatten)]
    pub(crate) serving: serving::Options,

    #[command(flatten, next_help_heading = "Logging")]
    pub(crate) logging: logging::Options,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Ask(explain::Command),
    Status(status::Args),
    Migrate(storage_migration::command::Args),
    /// Print a script that completes the flags in a shell
    Completion {
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    DescribeControllers,
}

impl Cli {
    /// Exits on a usage error. The matches also hold the upstream flags that have no field here.
    pub(crate) fn parse_with_matches() -> (Self, ArgMatches) {
        let mut args: Vec<_> = std::env::args_os().collect();
        let program = std::path::PathBuf::from(args.first().cloned().unwrap_or_default());
        let (component, command) = match program.file_stem().is_some_and(|name| name == "kubectl-sternpost") {
            true => (Component::Sternpost, as_kubectl_plugin(command())),
            false => {
                let component = Component::invoked_by(&mut args);
                (component, component.adapt(command()))
            }
        };
        let matches = command.get_matches_from(subcommand_first(args));
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        (cli.component, cli.election.component) = (component, component);
        (cli, matches)
    }

    /// Parses flags as the component would.
    pub(crate) fn parse_as(component: Component, flags: &[&str]) -> anyhow::Result<(Self, ArgMatches)> {
        let matches = component.adapt(command()).no_binary_name(true).try_get_matches_from(flags)?;
        let mut cli = Self::from_arg_matches(&matches)?;
        (cli.component, cli.election.component) = (component, component);
        Ok((cli, matches))
    }
}

pub(crate) fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Component::Sternpost.adapt(command()), "sternpost", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// As with kubectl, the flags that choose a cluster may stand before the subcommand.
fn subcommand_first(mut args: Vec<OsString>) -> Vec<OsString> {
    let choosing =
        ConnectionFlags::augment_args(clap::Command::default()).arg(Arg::new("namespace").short('n').long("namespace"));
    let mut at = 1;
    while let Some(word) = args.get(at).and_then(|word| word.to_str()) {
        let Some(length) = choosing.get_arguments().find_map(|flag| words_taken(flag, word)) else {
            if <Command as clap::Subcommand>::has_subcommand(word) {
                args[1..=at].rotate_right(1);
            }
            break;
        };
        at += length;
    }
    args
}

/// How many words `flag` and its value take, if `word` is that flag.
fn words_taken(flag: &Arg, word: &str) -> Option<usize> {
    let long = flag.get_long().and_then(|long| word.strip_prefix("--")?.strip_prefix(long));
    let long = long.filter(|rest| rest.is_empty() || rest.starts_with('='));
    let rest = long.or_else(|| word.strip_prefix('-')?.strip_prefix(flag.get_short()?))?;
    Some(if rest.is_empty() && !flag.is_require_equals_set() { 2 } else { 1 })
}

/// As a kubectl plugin it offers only its subcommands, so that a bare `kubectl sternpost` never starts controllers.
fn as_kubectl_plugin(command: clap::Command) -> clap::Command {
    let plugin = command.bin_name("kubectl sternpost").subcommand_required(true).arg_required_else_help(true);
    plugin.mut_args(|arg| arg.hide(true)).override_usage("kubectl sternpost <COMMAND>").after_help(None::<&str>)
}

pub(crate) fn command() -> clap::Command {
    let after_help = format!("Controllers:\n{}\n\nExamples:\n{EXAMPLES}", catalogue());
    // Go also spells booleans True, t and 1.
    let go_booleans = |arg: Arg| {
        let takes_bool = arg.get_value_parser().type_id() == std::any::TypeId::of::<bool>();
        if takes_bool && matches!(arg.get_action(), ArgAction::Set) {
            return arg.value_parser(BoolishValueParser::new()).hide_possible_values(true);
        }
        arg
    };
    let own = Cli::command();
    let about = own.get_about().cloned().unwrap_or_default();
    let all = CONTROLLERS
        .iter()
        .fold(own, |command, controller| (controller.flags)(command.next_help_heading(controller.title)));
    all.about(about).long_about(None).args(upstream::flags()).mut_args(go_booleans).after_help(after_help)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::named;

    #[test]
    fn flags_follow_kubernetes_habits() {
        let line = "sternpost --leader-elect --leader-elect=False -v=2 --v 3 -v4 --controllers -ttl,* --controllers=svm \
                    --kube-api-qps=1 --kube-api-qps -1 --profiling --profiling=0 --feature-gates=";
        let cli = Cli::from_arg_matches(&command().try_get_matches_from(line.split_whitespace()).unwrap()).unwrap();
        assert_eq!(cli.election.leader_elect, Some(false));
        assert_eq!(
            cli.controllers,
            [Choice::Off(named("ttl").unwrap()), Choice::Wildcard, Choice::On(named("svm").unwrap())]
        );
        assert_eq!(cli.connection.rate(), None);
    }

    #[test]
    fn connection_flags_may_stand_before_a_subcommand() {
        let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
        for flags in ["--as-group a --as=b -nteam", "--insecure-skip-tls-verify -s x --token migrate", "--user explain"]
        {
            let moved = subcommand_first(words(&format!("sternpost {flags} explain pod p")));
            assert_eq!(moved, words(&format!("sternpost explain {flags} pod p")));
            command().try_get_matches_from(moved).unwrap();
        }
        let controllers = words("sternpost --kubeconfig migrate --shadow");
        assert_eq!(subcommand_first(controllers.clone()), controllers);
    }
}
