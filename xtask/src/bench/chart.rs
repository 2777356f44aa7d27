//! A panel for each of time, CPU and memory, with a pair of bars for each workload.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::report::{Report, Samples, rounded};

const PANELS: [(&str, &str); 3] =
    [("seconds", "Time (s)"), ("cpu_seconds", "CPU (s)"), ("peak_mib", "Peak memory (MiB)")];
const COLOURS: [RGBColor; 2] = [RGBColor(150, 158, 168), RGBColor(13, 110, 168)];
const MARGIN: i32 = 110;
const PANEL_WIDTH: i32 = 250;
const LONGEST_BAR: f64 = 190.0;
const TOP: i32 = 65;
const ROW_HEIGHT: i32 = 44;
const BAR_HEIGHT: i32 = 16;

pub(super) fn draw(report: &Report, path: &Path) -> Result<()> {
    let mut workloads: Vec<_> = report.0.iter().map(|row| &row.workload).collect();
    workloads.dedup();
    workloads.retain(|workload| report.0.iter().any(|row| row.workload == **workload && row.figure == PANELS[0].0));
    let size = (MARGIN + PANEL_WIDTH * PANELS.len() as i32, TOP + ROW_HEIGHT * workloads.len() as i32);
    let area = SVGBackend::new(path, (size.0 as u32, size.1 as u32)).into_drawing_area();
    let style = TextStyle::from(("sans-serif", 16)).pos(Pos::new(HPos::Left, VPos::Center));
    let bar = |(x, y), length: i32, colour: RGBColor, label: &str| {
        area.draw(&Rectangle::new([(x, y), (x + length, y + BAR_HEIGHT)], colour.filled()))?;
        area.draw_text(label, &style, (x + length + 5, y + BAR_HEIGHT / 2))
    };
    area.fill(&WHITE)?;
    bar((MARGIN, 10), BAR_HEIGHT, COLOURS[0], "Kubernetes")?;
    bar((MARGIN + 120, 10), BAR_HEIGHT, COLOURS[1], "sternpost")?;
    area.draw_text("Shorter is better. Each pair has its own scale.", &style, (MARGIN + PANEL_WIDTH, 18))?;
    for (workload, y) in workloads.iter().zip((TOP..).step_by(ROW_HEIGHT as usize)) {
        area.draw_text(workload, &style, (8, y + BAR_HEIGHT))?;
    }
    for ((figure, title), x) in PANELS.into_iter().zip((MARGIN..).step_by(PANEL_WIDTH as usize)) {
        area.draw_text(title, &style, (x, TOP - 16))?;
        let rows = report.0.iter().filter(|row| row.figure == figure && workloads.contains(&&row.workload));
        for (row, y) in rows.zip((TOP..).step_by(ROW_HEIGHT as usize)) {
            let most = row.subjects.values().map(Samples::median).fold(0.0, f64::max);
            // From the end, since Kubernetes may be left out.
            for (samples, (colour, y)) in
                row.subjects.values().rev().zip([(COLOURS[1], y + BAR_HEIGHT + 1), (COLOURS[0], y)])
            {
                bar((x, y), (samples.median() / most * LONGEST_BAR) as i32, colour, &rounded(samples.median()))?;
            }
        }
    }
    Ok(area.present()?)
}
