//! The cases that `engine-bench` is run on.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::report::Report;

const NODES: [usize; 3] = [5000, 50_000, 1_000_000];

fn cases() -> Vec<String> {
    let mut cases = Vec::new();
    for (shape, nodes) in
        ["plain", "served", "spread", "anti-affinity", "all-different"].iter().flat_map(|s| NODES.map(|n| (s, n)))
    {
        // The other shapes score every node for every pod, so they get fewer pods on more nodes.
        let pods = if *shape == "plain" { nodes.max(100_000) } else { (100_000_000 / nodes).min(nodes) };
        cases.push(format!("place {shape} {nodes} {pods}"));
        cases.extend((*shape == "all-different").then(|| format!("place {shape} {nodes} {pods} --uneven")));
    }
    let parked = [(10_000, 10), (100_000, 10), (10_000, 1000)];
    cases.extend(parked.map(|(pods, classes)| format!("requeue {pods} {classes}")));
    cases
}

pub(super) fn run(binary: &Path, repeats: u32, report: &mut Report) -> Result<()> {
    let cases = cases();
    let bar = super::progress(cases.len() * repeats as usize)?;
    for case in cases.iter().flat_map(|case| (0..repeats).map(move |_| case)) {
        bar.set_message(case.clone());
        let output = Command::new(binary).args(case.split(' ')).stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {}", binary.display()))?;
        ensure!(output.status.success(), "{case} failed");
        let line = report.add(case, "engine", serde_json::from_slice(&output.stdout)?);
        bar.suspend(|| eprintln!("{line}"));
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(())
}
