//! What is wrong and what could not be seen, each with the next step.

use explain::{Page, count};
use serde::Serialize;

use crate::read::Seen;

/// How many of a finding's objects the text names.
const NAMED: usize = 8;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    /// A stable name for what was checked.
    pub(crate) check: &'static str,
    pub(crate) message: String,
    pub(crate) objects: Vec<String>,
    pub(crate) next: String,
}

impl Finding {
    pub(crate) fn about(&mut self, objects: impl IntoIterator<Item = impl ToString>) {
        self.objects.extend(objects.into_iter().map(|object| object.to_string()));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) problems: Vec<Finding>,
    pub(crate) unseen: Vec<Finding>,
    /// They change no exit code.
    pub(crate) warnings: Vec<String>,
}

impl Findings {
    pub(crate) fn problem(&mut self, check: &'static str, message: impl Into<String>, next: &str) -> &mut Finding {
        add(&mut self.problems, check, message.into(), next)
    }

    pub(crate) fn not_seen(&mut self, check: &'static str, message: impl Into<String>, next: &str) -> &mut Finding {
        add(&mut self.unseen, check, message.into(), next)
    }

    /// Gives what was read, or else records why `what` was not.
    pub(crate) fn require<T>(&mut self, check: &'static str, what: &str, read: Seen<T>) -> Option<T> {
        let next = "Ask again as a user who may, or once the server answers.";
        read.map_err(|cause| _ = self.not_seen(check, format!("Cannot {what}: {cause}"), next)).ok()
    }

    pub(crate) fn is_well(&self) -> bool {
        self.problems.is_empty() && self.unseen.is_empty()
    }

    pub(crate) fn write_verdict(&self, page: &mut Page, noun: &str) {
        let (found, unseen) = (count(self.problems.len(), noun), count(self.unseen.len(), "check"));
        let verdict = match (self.problems.is_empty(), self.unseen.is_empty()) {
            (true, true) => format!("No {noun}s found."),
            (false, true) => format!("Found {found}."),
            (true, false) => format!("Cannot tell: {unseen} could not be made."),
            (false, false) => format!("Found {found}, and {unseen} could not be made."),
        };
        page.verdict(self.is_well(), verdict);
    }

    pub(crate) fn write(&self, page: &mut Page, heading: &str) {
        for (heading, findings) in [(heading, &self.problems), ("Not seen", &self.unseen)] {
            if !findings.is_empty() {
                page.heading(heading);
            }
            for Finding { message, objects, next, .. } in findings {
                page.hanging("  - ", "    ", message);
                objects.iter().take(NAMED).for_each(|object| page.line(3, object));
                page.more(3, objects.len(), NAMED);
                page.hanging("    Next: ", "    ", next);
            }
        }
    }

    /// The checks that found a problem, and those that could not be made.
    #[cfg(test)]
    pub(crate) fn checks(&self) -> [String; 2] {
        [&self.problems, &self.unseen].map(|list| Vec::from_iter(list.iter().map(|it| it.check)).join(" "))
    }
}

/// The same finding about another object joins the first.
fn add<'a>(list: &'a mut Vec<Finding>, check: &'static str, message: String, next: &str) -> &'a mut Finding {
    let at = list.iter().position(|known| known.check == check && known.message == message).unwrap_or_else(|| {
        list.push(Finding { check, message, objects: Vec::new(), next: next.to_owned() });
        list.len() - 1
    });
    &mut list[at]
}
