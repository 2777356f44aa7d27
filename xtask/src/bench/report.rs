//! The measurements, as a table and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub(super) struct Figures(BTreeMap<String, f64>);

impl Figures {
    pub(super) fn with(mut self, name: &str, value: f64) -> Self {
        self.0.insert(name.to_owned(), value);
        self
    }
}

impl<const N: usize> From<[(&str, f64); N]> for Figures {
    fn from(figures: [(&str, f64); N]) -> Self {
        Self(figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

/// One figure's value in each repeat, in increasing order. Never empty.
#[derive(Default, Serialize)]
pub(super) struct Samples(Vec<f64>);

impl Samples {
    pub(super) fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }
}

pub(super) fn rounded(value: f64) -> String {
    format!("{value:.*}", [100.0, 10.0].iter().filter(|bound| value < **bound).count())
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0[..] {
            [least, .., most] => f.pad(&format!("{} ({}–{})", rounded(self.median()), rounded(least), rounded(most))),
            _ => f.pad(&rounded(self.median())),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) workload: String,
    pub(super) figure: String,
    pub(super) subjects: BTreeMap<String, Samples>,
}

#[derive(Default)]
pub(super) struct Report(pub(super) Vec<Row>);

impl Report {
    /// Returns a line that tells of the run.
    pub(super) fn add(&mut self, workload: &str, subject: &str, Figures(figures): Figures) -> String {
        let told: Vec<_> = figures.iter().map(|(figure, value)| format!("{figure} {}", rounded(*value))).collect();
        for (figure, value) in figures {
            let position = self.0.iter().position(|row| row.workload == workload && row.figure == figure);
            let position = position.unwrap_or_else(|| {
                self.0.push(Row { workload: workload.to_owned(), figure, subjects: BTreeMap::new() });
                self.0.len() - 1
            });
            let Samples(samples) = self.0[position].subjects.entry(subject.to_owned()).or_default();
            samples.insert(samples.partition_point(|sample| *sample < value), value);
        }
        format!("{workload}, {subject}: {}", told.join(", "))
    }

    pub(super) fn save(&self, json: &Path) -> Result<()> {
        std::fs::write(json, serde_json::to_vec_pretty(&self.0)?)
            .with_context(|| format!("cannot write {}", json.display()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|row| row.workload.len()).max().unwrap_or(0);
        for Row { workload, figure, subjects } in &self.0 {
            write!(f, "{workload:width$}  {figure:26}")?;
            subjects.iter().try_for_each(|(subject, samples)| write!(f, "  {subject} {samples:20}"))?;
            if let [theirs, ours] = subjects.values().map(Samples::median).collect::<Vec<_>>()[..]
                && ours > 0.0
            {
                write!(f, "  {:.1}x", theirs / ours)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_each_median_its_range_and_their_ratio() {
        let mut report = Report::default();
        for (subject, seconds) in
            [("kubernetes", 30.0), ("sternpost", 4.0), ("kubernetes", 10.0), ("kubernetes", 120.0)]
        {
            report.add("plain", subject, Figures::from([("seconds", seconds)]));
        }
        let words = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(words, "plain seconds kubernetes 30.0 (10.0–120) sternpost 4.00 7.5x");
    }
}
