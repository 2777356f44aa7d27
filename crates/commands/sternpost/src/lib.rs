//! The `sternpost` binary: flags, wiring and lifecycle. It holds no rules.

mod cli;
mod component;
mod connect;
mod contexts;
mod controllers;
mod describe;
mod descriptor;
mod endpoints;
mod holder;
mod leading;
mod lease_group;
mod leases;
mod logging;
mod manager;
mod other_replicas;
mod pacing;
mod plan;
mod product;
mod release;
mod runtime;
mod selection;
mod stderr;
mod upstream;

use std::process::ExitCode;

use cli::{Cli, Command};
pub use controllers::CONTROLLERS;
pub use descriptor::{Descriptor, Permission, SelectedBy, Settings, StockDefault, Work};
use manager::Ending;

pub fn main() -> ExitCode {
    let (mut cli, matches) = Cli::parse_with_matches();
    let format = cli.logging.logging_format;
    let outcome = logging::start(&cli.logging, cli.command.is_some()).and_then(|()| match cli.command.take() {
        Some(Command::Ask(command)) => runtime::run(explain::run(command)),
        Some(Command::Status(args)) => {
            // The preflight lists every resource, and the server's warnings about deprecated ones would only distract.
            let silence = tracing::subscriber::NoSubscriber::new();
            tracing::subscriber::with_default(silence, || runtime::run(status::run(args, product::describe())))
        }
        Some(Command::Migrate(args)) => runtime::run(storage_migration::command::run(args)),
        Some(Command::Completion { shell }) => cli::print_completions(shell).map(|()| ExitCode::SUCCESS),
        Some(Command::DescribeControllers) => describe::print().map(|()| ExitCode::SUCCESS),
        None => match runtime::run(manager::run(cli, matches)).flatten()? {
            Ending::Stopped => Ok(ExitCode::SUCCESS),
            Ending::Outdated => Err(runtime::start_afresh()),
        },
    });
    let status = outcome.unwrap_or_else(|error| {
        logging::fatal(format, &error);
        ExitCode::FAILURE
    });
    stderr::flush();
    status
}
