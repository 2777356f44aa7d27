//! A directory and a process group that cannot outlive their owner.
//!
//! Destructors do not run after SIGKILL or Ctrl-C, but the kernel always closes a dead process's pipes. So two shells
//! wait on a chain of pipes: `owner | killer | sweeper`. The killer leads the group that every child joins, and kills
//! the group, itself included, when its input ends. That ends the sweeper's input, and it removes the directory. No
//! process id is ever remembered, so none can be stale.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

const KILLER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
// A process that is still dying can add a file while the directory is being removed.
const SWEEPER: &str =
    r#"trap '' HUP INT TERM; read -r _; for _ in 1 2 3 4 5; do rm -rf -- "$1" && break; sleep 1; done"#;

/// A temporary directory and a group of processes, both gone once this is dropped or this process dies.
pub struct Sandbox {
    dir: PathBuf,
    killer: Child,
    sweeper: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("testbed-").tempdir().context("cannot make a temporary directory")?;
        let (from_killer, to_sweeper) = std::io::pipe()?;
        let killer = shell(KILLER).stdin(Stdio::piped()).stdout(to_sweeper).spawn().context("cannot run sh")?;
        let sweeper = shell(SWEEPER).arg(dir.path()).stdin(from_killer).spawn().context("cannot run sh")?;
        Ok(Self { dir: dir.keep(), killer, sweeper })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file into the directory and returns its path. A reader never sees it half written.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.join(name);
        let write = || -> Result<()> {
            let draft = tempfile::NamedTempFile::new_in(&self.dir)?;
            fs::write(&draft, contents)?;
            draft.persist(&path)?;
            Ok(())
        };
        write().unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    /// Starts a command in the process group.
    pub(crate) fn spawn(&self, command: &mut Command) -> Result<Child> {
        let child = command.process_group(self.killer.id().cast_signed()).spawn();
        child.with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the killer's input, so a drop takes the same path as a crash.
        let _ = self.killer.wait();
        let _ = self.sweeper.wait();
    }
}

/// A shell in a group of its own, out of reach of a signal sent to the owner's group.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "testbed-watchdog"]).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
