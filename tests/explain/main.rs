//! `explain` and `what-if`: their words on dumps, and their predictions against what Kubernetes then does.

mod bad_input;
mod dumps;
mod kubectl;
mod offline;
mod predictions;
mod unread;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl Run {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("exit {}: {}{}", self.code, self.out, self.err))
    }
}

/// Runs the binary in `directory`, on a command line that is split at spaces.
fn run(directory: &Path, line: &str) -> Run {
    finish(Command::new(env!("CARGO_BIN_EXE_sternpost")).current_dir(directory), line)
}

fn finish(command: &mut Command, line: &str) -> Run {
    let output = command.env_remove("CLICOLOR_FORCE").args(line.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

/// One field of each entry of a list, sorted.
fn column(list: &Value, field: &str) -> Vec<String> {
    let mut values: Vec<_> = list.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().into()).collect();
    values.sort();
    values
}
