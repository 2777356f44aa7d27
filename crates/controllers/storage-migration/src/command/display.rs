//! What the command prints: progress on standard error, and results on standard output.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::engine::Run;
use crate::names::Target;
use crate::plan::{Failure, Migration};

const BAR: &str = "{prefix} {bar:20} {pos}/{len} {wide_msg}";
/// For when there is no total to draw a bar against.
const TEXT: &str = "{prefix}: {wide_msg}";
/// Without a terminal, a line is printed at this interval, and sooner when there is news other than the count.
const LINE_EVERY: Duration = Duration::from_secs(5);
const NEWS_EVERY: Duration = Duration::from_secs(1);

/// One migration's progress: a bar on a terminal, and lines otherwise.
pub(super) struct ProgressDisplay {
    resource: String,
    bar: ProgressBar,
    printed: Option<(Instant, String)>,
}

impl ProgressDisplay {
    /// Shows a run of `target` whenever it is called.
    pub(super) fn of(target: &Target) -> impl FnMut(&Run) + Send + use<> {
        let resource = printable(target);
        let bar = ProgressBar::new(0).with_style(style(TEXT)).with_prefix(resource.clone());
        let mut display = Self { resource, bar: bar.with_finish(ProgressFinish::AndClear), printed: None };
        move |run| if display.bar.is_hidden() { display.print(&run.migration) } else { display.draw(&run.migration) }
    }

    fn draw(&self, migration: &Migration) {
        let Some(expected) = migration.expected() else { return self.bar.set_message(printable(migration.summary())) };
        let done = migration.tally().total();
        self.bar.set_length(expected.max(done));
        self.bar.set_position(done);
        self.bar.set_style(style(BAR));
        self.bar.set_message(printable(migration.activity()));
    }

    fn print(&mut self, migration: &Migration) {
        let activity = migration.activity();
        let is_due =
            |(at, last): &(Instant, String)| at.elapsed() >= if *last == activity { LINE_EVERY } else { NEWS_EVERY };
        if self.printed.as_ref().is_none_or(is_due) {
            complain(format_args!("{}: {}", self.resource, migration.summary()));
            self.printed = Some((Instant::now(), activity));
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

/// Prints how a finished migration went, with what is known of its `key`.
pub(super) fn report(target: &Target, migration: &Migration, key: Result<Option<String>, String>, dry_run: bool) {
    let tally = migration.tally();
    let counts = if dry_run {
        format!("dry run: {} accepted, {} refused", tally.rewritten + tally.unchanged, tally.refused)
    } else {
        tally.to_string()
    };
    match migration.result() {
        Some(Err(Failure::Refused(_))) => say(format_args!("{target}: FAILED: {counts}")),
        Some(Err(failure)) if tally.total() == 0 => say(format_args!("{target}: FAILED: {failure}")),
        Some(Err(failure)) => say(format_args!("{target}: FAILED: {counts}; {failure}")),
        _ => {
            let version = migration.progress().and_then(|progress| progress.crd_version()).filter(|_| !dry_run);
            let version = version.map(|version| format!("; the only stored version is {version}")).unwrap_or_default();
            match key {
                Ok(None) => say(format_args!("{target}: {counts}{version}")),
                Ok(Some(key)) => say(format_args!("{target}: {counts}{version}; {key}")),
                Err(doubt) => say(format_args!("{target}: FAILED: {counts}{version}; {doubt}")),
            }
        }
    }
    for refusal in &tally.named {
        say(format_args!("  {}: {}", refusal.object, refusal.cause));
    }
    if tally.unnamed() > 0 {
        say(format_args!("  and {} more", tally.unnamed()));
    }
}

/// A reader that has gone away is no reason to stop migrating, so neither function reports errors.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", printable(line));
}

pub(super) fn complain(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Names and refusals come from the cluster, and must not drive the terminal.
fn printable(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}
