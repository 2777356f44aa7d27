//! Tests of the questions about one object, on small dumps. `UPDATE_SNAPSHOTS=1` rewrites the snapshots.

mod autoscalers;
mod objects;
mod pods;
mod services;
mod workloads;

use std::path::Path;

use clap::Parser;
use futures::FutureExt;
use serde_json::Value;

use crate::output::Warnings;

#[derive(Parser)]
struct Program {
    #[command(subcommand)]
    command: crate::Command,
}

/// What `explain` prints without colours, and whether its answer is yes.
fn ask(dump: &[Value], line: &str) -> anyhow::Result<(String, bool)> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, String::from_iter(dump.iter().map(Value::to_string)))?;
    let words = ["sternpost", "explain"].into_iter().chain(line.split(' '));
    let command = Program::try_parse_from(words.chain(["--cluster", file.path().to_str().unwrap()]))?.command;
    let (mut warnings, mut out) = (Warnings::default(), Vec::new());
    console::set_colors_enabled(false);
    let answer = crate::answer(&command, &mut warnings).now_or_never().unwrap()?;
    let yes = answer.write(&warnings, &mut out)?;
    Ok((String::from_utf8(out)?, yes))
}

fn json(dump: &[Value], line: &str) -> Value {
    serde_json::from_str(&ask(dump, &format!("{line} -o json")).unwrap().0).unwrap()
}

fn snapshot(name: &str, dump: &[Value], lines: &[&str]) {
    let mut transcript = String::new();
    for line in lines {
        let (text, yes) = ask(dump, line).unwrap();
        assert!(text.lines().all(|row| row.chars().count() <= 80), "{text}");
        let warnings = testbed::objects::items(&json(dump, line)["warnings"]).to_vec();
        let warnings = String::from_iter(warnings.iter().map(|it| format!("warning: {}\n", it.as_str().unwrap())));
        transcript += &format!("$ sternpost explain {line}\n{warnings}{text}[exit {}]\n\n", u8::from(!yes));
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/questions/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &transcript).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == transcript, "{name} now reads:\n{transcript}");
}
