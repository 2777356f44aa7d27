//! Everything that is printed passes through here, so that no text from a cluster or a file can control a terminal.

use std::fmt::{Display, Write as _};
use std::io::{ErrorKind, Write as _};

use anyhow::Result;
use console::{Style, Term};
use serde_json::Value;

/// How many items [`some_of`] names.
pub(crate) const NAMED: usize = 3;
const WIDTH: usize = 80;
const MAX_WARNINGS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Dot,
}

pub struct Answer {
    /// Everything fits and nothing is blocked.
    yes: bool,
    body: Body,
    /// Why this is only part of the answer. It is printed all the same, and then the command fails.
    gap: Option<String>,
}

enum Body {
    Text(String),
    Json(Value),
}

impl Answer {
    /// The JSON is built only on demand, since it lists what the page only counts.
    pub fn new(format: Format, yes: bool, page: Page, json: impl FnOnce() -> Value) -> Self {
        Self { yes, gap: None, body: if format == Format::Json { Body::Json(json()) } else { Body::Text(page.0) } }
    }

    /// The caller has made the text in it [`printable`].
    pub(crate) fn drawing(yes: bool, dot: String) -> Self {
        Self { yes, gap: None, body: Body::Text(dot) }
    }

    pub fn with_gap(self, gap: Option<String>) -> Self {
        Self { gap, ..self }
    }

    pub fn print(self, warnings: &Warnings) -> Result<bool> {
        self.write(warnings, &mut std::io::stdout())
    }

    pub(crate) fn write(self, warnings: &Warnings, out: &mut dyn std::io::Write) -> Result<bool> {
        let text = match self.body {
            Body::Text(text) => text,
            Body::Json(mut json) => {
                json["warnings"] = warnings.0.clone().into();
                // serde_json escapes only the ASCII controls.
                let escape = |text: &mut String, c: char| _ = write!(text, "\\u{:04x}", c as u32);
                escaped(&format!("{json:#}\n"), |c| c != '\n' && is_control(c), escape)
            }
        };
        match out.write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => self.gap.map_or(Ok(self.yes), |gap| Err(anyhow::Error::msg(gap))),
        }
    }
}

/// What makes an answer less sure.
#[derive(Default)]
pub struct Warnings(Vec<String>);

impl Warnings {
    pub fn add(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.0.iter().take(MAX_WARNINGS).any(|known| *known == warning) {
            self.0.push(warning);
        }
    }

    pub fn print(&self) {
        self.0.iter().take(MAX_WARNINGS).for_each(|warning| complain("warning", warning));
        if self.0.len() > MAX_WARNINGS {
            complain("warning", &format!("and {} more, which -o json lists", self.0.len() - MAX_WARNINGS));
        }
    }
}

pub fn complain(level: &str, message: &str) {
    let _ = writeln!(std::io::stderr(), "{level}: {}", printable(message));
}

/// Includes the characters that reorder text.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, needs_it: impl Fn(char) -> bool, escape: impl Fn(&mut String, char)) -> String {
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|c| if needs_it(c) { escape(&mut safe, c) } else { safe.push(c) });
    safe
}

pub(crate) fn printable(text: &str) -> String {
    escaped(text, is_control, |safe, c| safe.extend(c.escape_default()))
}

/// Text for people, wrapped to the terminal and coloured only on one.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn verdict(&mut self, yes: bool, text: impl Display) {
        let style = if yes { Style::new().green() } else { Style::new().red() };
        self.write("", "", &text.to_string(), &style.bold());
    }

    pub fn heading(&mut self, text: impl Display) {
        self.0.push('\n');
        self.write("", "", &text.to_string(), &Style::new().bold());
    }

    pub fn line(&mut self, depth: usize, text: impl Display) {
        let indent = "  ".repeat(depth);
        self.hanging(&indent, &format!("{indent}  "), text);
    }

    /// `first` starts the line, and `rest` each line that it wraps onto.
    pub fn hanging(&mut self, first: &str, rest: &str, text: impl Display) {
        self.write(first, rest, &text.to_string(), &Style::new());
    }

    /// Says how many items of a list were left out.
    pub fn more(&mut self, depth: usize, total: usize, shown: usize) {
        if total > shown {
            self.line(depth, format_args!("and {} more; -o json lists them all", total - shown));
        }
    }

    /// Columns are padded to their widest cell. All but the first are aligned to the right.
    pub(crate) fn table(&mut self, rows: &[Vec<String>]) {
        let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
        for row in &rows {
            for (column, cell) in row.iter().enumerate() {
                let width = width(column).unwrap_or(0);
                let _ =
                    if column == 0 { write!(self.0, "  {cell:width$}") } else { write!(self.0, "  {cell:>width$}") };
            }
            self.0.push('\n');
        }
    }

    fn write(&mut self, first: &str, rest: &str, text: &str, style: &Style) {
        // Tests run in terminals of any width.
        let size = Term::stdout().size_checked().filter(|_| !cfg!(test));
        let width = size.map_or(WIDTH, |(_, columns)| columns.into());
        let (mut lead, mut line) = (first, String::new());
        for word in printable(text).split(' ') {
            if !line.is_empty() && lead.chars().count() + line.chars().count() + 1 + word.chars().count() > width {
                let _ = writeln!(self.0, "{lead}{}", style.apply_to(std::mem::take(&mut line)));
                lead = rest;
            } else if !line.is_empty() {
                line.push(' ');
            }
            line.push_str(word);
        }
        let _ = writeln!(self.0, "{lead}{}", style.apply_to(line));
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `45s`, `12m`, `3h` or `2d`, as kubectl gives an age.
pub(crate) fn duration(seconds: i64) -> String {
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

/// With a capital and a full stop.
pub(crate) fn sentence(words: &str) -> String {
    let mut letters = words.trim_end_matches('.').chars();
    letters.next().iter().flat_map(|first| first.to_uppercase()).chain(letters).chain(['.']).collect()
}

/// `a, b, c and 4 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    first_of(NAMED, items)
}

pub(crate) fn first_of(named: usize, items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(named).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// An amount as the scheduler counts it, in a unit that people use. Bytes are cut to two decimals by `round`: needs go up
/// and room goes down, so that a near miss still shows as one and advice is safe to follow.
pub(crate) fn amount(resource: &str, amount: i64, round: fn(f64) -> f64) -> String {
    if resource == "cpu" {
        return (amount as f64 / 1000.0).to_string();
    }
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    let mut units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter();
    match units.find(|(shift, _)| is_bytes && amount >> shift > 0) {
        Some((shift, unit)) => format!("{}{unit}", round(amount as f64 * 100.0 / (1i64 << shift) as f64) / 100.0),
        None => amount.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_by_one_byte_shows() {
        assert_eq!(
            [amount("memory", 2 << 30, f64::ceil), amount("memory", (2 << 30) - 1, f64::floor)],
            ["2Gi", "1.99Gi"]
        );
        assert_eq!([amount("cpu", 1501, f64::floor), amount("example.test/gpu", 2048, f64::ceil)], ["1.501", "2048"]);
    }
}
