use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Sandbox, lock, until};

const TAIL_LINES: usize = 60;

/// A child process with its output in a log. Dropping it kills it, and shows the log's end if the test is failing.
pub struct Process {
    name: String,
    log: PathBuf,
    shows_log_on_panic: bool,
    current: Mutex<Run>,
    sandbox: Arc<Sandbox>,
}

struct Run {
    command: Command,
    child: Child,
    /// Where in the log this run's output starts.
    log_offset: usize,
}

impl Process {
    pub fn run(program: impl AsRef<OsStr>, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut command = Command::new(program);
        command.args(args);
        Self::spawn(command)
    }

    /// Like [`Process::run`], for a command that needs an environment or a working directory.
    pub fn spawn(command: Command) -> Self {
        let process = Sandbox::new().and_then(|sandbox| Self::start(Arc::new(sandbox), command, true));
        process.unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Starts a part of the control plane. Its log is noise to a failing test, unless it died.
    pub(crate) fn background(sandbox: &Arc<Sandbox>, command: Command) -> Result<Self> {
        Self::start(sandbox.clone(), command, false)
    }

    fn start(sandbox: Arc<Sandbox>, mut command: Command, shows_log_on_panic: bool) -> Result<Self> {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        let (_, log) = tempfile::Builder::new().prefix(&name).suffix(".log").tempfile_in(sandbox.dir())?.keep()?;
        let output = File::options().append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = sandbox.spawn(&mut command)?;
        Ok(Self { name, log, shows_log_on_panic, current: Mutex::new(Run { command, child, log_offset: 0 }), sandbox })
    }

    pub fn pid(&self) -> u32 {
        self.current().child.id()
    }

    pub fn log_file(&self) -> &Path {
        &self.log
    }

    /// Standard output and error since the last start.
    pub fn log(&self) -> String {
        let offset = self.current().log_offset;
        String::from_utf8_lossy(&self.whole_log()[offset..]).into_owned()
    }

    /// Waits for a line of [`Process::log`] that contains `text`, and returns it.
    pub async fn until_logged(&self, text: &str) -> String {
        until(&format!("{} logs {text:?}", self.name), async || {
            let status = self.status();
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            if let (None, Some(status)) = (&line, status) {
                panic!("{} ended ({status}) without logging {text:?}", self.name);
            }
            line
        })
        .await
    }

    /// How the process ended, or `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.current().child.try_wait().expect("cannot wait for a child")
    }

    #[track_caller]
    pub fn assert_running(&self) {
        self.check_running().unwrap_or_else(|error| panic!("{error}"));
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        match self.status() {
            None => Ok(()),
            Some(status) => anyhow::bail!("{} ended ({status}):\n{}", self.name, self.tail()),
        }
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        // The lock keeps the child from being reaped, so the id is still its own.
        let mut current = self.current();
        if matches!(current.child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(current.child.id().cast_signed()), signal).expect("cannot signal a child");
        }
    }

    /// Waits for the process to end by itself.
    pub async fn exited(&self) -> ExitStatus {
        until(&format!("{} exits", self.name), async || self.status()).await
    }

    /// Sends SIGTERM and waits for the process to end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    /// Sends SIGKILL and waits for the process to end.
    pub fn kill(&self) {
        let child = &mut self.current().child;
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Kills the process if it still runs, and starts the same command again.
    pub fn restart(&self) {
        self.kill();
        let mut current = self.current();
        current.log_offset = self.whole_log().len();
        current.child = self.sandbox.spawn(&mut current.command).unwrap_or_else(|error| panic!("{error:#}"));
    }

    /// The last lines of the log, across restarts.
    pub(crate) fn tail(&self) -> String {
        let log = self.whole_log();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }

    fn whole_log(&self) -> Vec<u8> {
        fs::read(&self.log).unwrap_or_default()
    }

    fn current(&self) -> MutexGuard<'_, Run> {
        lock(&self.current)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.status();
        self.kill();
        if std::thread::panicking() && (self.shows_log_on_panic || status.is_some()) {
            let state = status.map_or("still running".to_owned(), |status| status.to_string());
            eprintln!("---- end of the log of {} ({state}) ----\n{}\n", self.name, self.tail());
        }
    }
}
