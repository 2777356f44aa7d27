//! Log lines on standard error, as text or JSON. Whatever a cluster's objects hold, an entry is one line of text.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::stderr;

/// Their debug output is about connections, and may show headers.
const QUIET_LIBRARIES: [&str; 5] = ["h2", "hyper", "kube", "rustls", "tower"];

#[derive(clap::Args, Debug)]
#[group(skip)]
pub(crate) struct Options {
    /// Verbosity: 2 adds each decision, and 5 everything
    #[arg(short, long, value_name = "LEVEL", default_value_t = 0)]
    v: u32,

    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) logging_format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// A command has its own output, and shows only the API server's warnings.
pub(crate) fn start(options: &Options, is_command: bool) -> anyhow::Result<()> {
    stderr::start()?;
    if is_command {
        let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
        let filter = Targets::new().with_target(client::WARNING_TARGET, Level::WARN);
        tracing_subscriber::registry().with(filter).with(lines.with_writer(|| Line("Warning: ".into()))).init();
        return Ok(());
    }
    let level = match options.v {
        0..=1 => Level::INFO,
        2..=4 => Level::DEBUG,
        5.. => Level::TRACE,
    };
    let filter = Targets::new().with_default(level).with_targets(QUIET_LIBRARIES.map(|name| (name, Level::WARN)));
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Line(Vec::new()));
    let registry = tracing_subscriber::registry().with(filter);
    match options.logging_format {
        Format::Text => registry.with(lines).init(),
        Format::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    Ok(())
}

/// Reports the error that ends the process.
pub(crate) fn fatal(format: Format, error: &anyhow::Error) {
    match format {
        Format::Json => tracing::error!("{error:#}"),
        Format::Text => format!("error: {error:#}").lines().for_each(|line| drop(Line(line.into()))),
    }
}

/// Collects an entry, and writes it when dropped.
struct Line(Vec<u8>);

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        stderr::write(&one_line(&String::from_utf8_lossy(&self.0)));
    }
}

/// The escapes are JSON's, so they suit both formats.
fn one_line(entry: &str) -> String {
    let mut line = String::with_capacity(entry.len() + 1);
    for character in entry.strip_suffix('\n').unwrap_or(entry).chars() {
        match character {
            '\n' => line.push_str("\\n"),
            _ if character.is_control() => drop(write!(line, "\\u{:04x}", u32::from(character))),
            _ => line.push(character),
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_stay_text() {
        assert_eq!(super::one_line("a\nb\u{1b}[2J\r\u{9b}é\n"), "a\\nb\\u001b[2J\\u000d\\u009bé\n");
    }
}
