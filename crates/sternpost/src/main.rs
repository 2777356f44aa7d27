//! The `sternpost` binary: flags, wiring and lifecycle. It holds no rules.

mod cli;
mod connect;
mod contexts;
mod endpoints;
mod leases;
mod logging;
mod manager;
mod runtime;
mod selection;
mod team;
mod upstream;

use std::process::ExitCode;

use cli::{Cli, Command};

fn main() -> ExitCode {
    let (mut cli, matches) = Cli::parse_with_matches();
    let format = cli.logging.logging_format;
    let outcome = match cli.command.take() {
        Some(Command::Ask(command)) => runtime::run(explain::run(command)),
        Some(Command::Migrate(args)) => runtime::run(storage_migration::command::run(args)),
        Some(Command::Completion { shell }) => cli::print_completions(shell).map(|()| ExitCode::SUCCESS),
        None => {
            logging::start(&cli.logging);
            runtime::run(manager::run(cli, &matches)).flatten().map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        logging::fatal(format, &error);
        ExitCode::FAILURE
    })
}
