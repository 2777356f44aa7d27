//! Running a command, and reading its answer.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use testbed::ControlPlane;

use crate::harness::Fixture;
use crate::support::BINARY;

pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Run {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("exit {}: {}{}", self.code, self.out, self.err))
    }
}

/// Runs the binary in `directory`, on a command line that is split at spaces.
pub(crate) fn run(directory: &Path, line: &str) -> Run {
    finish(Command::new(BINARY).current_dir(directory), line)
}

pub(crate) fn finish(command: &mut Command, line: &str) -> Run {
    let output = command.env_remove("CLICOLOR_FORCE").args(line.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

/// One field of each entry of a list, sorted.
pub(crate) fn column(list: &Value, field: &str) -> Vec<String> {
    let mut values: Vec<_> = list.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().into()).collect();
    values.sort();
    values
}

/// A cluster with the user `reader`, who may list everything and do nothing else.
pub(crate) struct Cluster(pub(crate) ControlPlane);

impl Fixture for Cluster {
    async fn set_up(plane: ControlPlane) -> Self {
        plane.grant("reader", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}])).await;
        Self(plane)
    }
}

pub(crate) fn ask(plane: &ControlPlane, user: &str, line: &str) -> Run {
    run(plane.sandbox().dir(), &format!("{line} -o json --kubeconfig={}", plane.kubeconfig_for(user).display()))
}
