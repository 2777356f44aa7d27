//! However a test ends, it leaves nothing behind.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use nix::sys::signal::killpg;
use nix::unistd::{Pid, getpgid};
use testbed::{ControlPlane, Process, Sandbox, Signal, until};

const FATE: &str = "TESTBED_VICTIM_FATE";

/// The test that the others run in a process of its own. Without a fate it checks an ordinary drop.
#[tokio::test]
async fn victim() {
    let fate = env::var(FATE).unwrap_or_default();
    let _plane = if fate == "plane" { Some(ControlPlane::start().await) } else { None };
    // A stopped child with a child of its own is the hardest to be rid of.
    let child = Process::run("sh", ["-c", "sleep 600 & echo last words; wait"]);
    child.until_logged("last words").await;
    child.signal(Signal::SIGSTOP);
    match &*fate {
        "" => {
            let (log, pid) = (child.log_file().to_owned(), child.pid());
            drop(child);
            assert!(!log.parent().unwrap().exists() && !Path::new(&format!("/proc/{pid}")).exists());
        }
        "panic" => panic!("on purpose"),
        _ => {
            println!("waiting for the end");
            std::future::pending().await
        }
    }
}

struct Victim {
    process: Process,
    /// The victim's `TMPDIR`, which also marks the processes that descend from it.
    temp: Sandbox,
}

impl Victim {
    fn start(fate: &str) -> Self {
        let temp = Sandbox::new().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "cleanup::victim", "--nocapture"]).env(FATE, fate).env("TMPDIR", temp.dir());
        Self { process: Process::spawn(command), temp }
    }

    /// The names of its files and processes.
    fn traces(&self) -> Vec<String> {
        let mark = format!("TMPDIR={}\0", self.temp.dir().display());
        let entries = |dir| fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path());
        let processes = entries(Path::new("/proc")).filter_map(|process| {
            let marked = String::from_utf8_lossy(&fs::read(process.join("environ")).ok()?).contains(&mark);
            Some(fs::read_to_string(process.join("comm")).ok().filter(|_| marked)?.trim().to_owned())
        });
        entries(self.temp.dir()).map(|file| file.display().to_string()).chain(processes).collect()
    }

    async fn until_it_has(&self, processes: &[&str]) {
        self.process.until_logged("waiting for the end").await;
        until(&format!("{processes:?} run"), async || {
            let traces = self.traces();
            processes.iter().all(|name| traces.iter().any(|trace| trace == name))
        })
        .await;
    }

    async fn until_nothing_is_left(&self) {
        assert!(!self.process.exited().await.success());
        until("nothing is left", async || match self.traces() {
            traces if traces.is_empty() => Ok(()),
            traces => Err(traces.join(", ")),
        })
        .await;
    }
}

#[tokio::test]
async fn after_sigkill() {
    let victim = Victim::start("plane");
    victim.until_it_has(&["etcd", "kube-apiserver", "sleep"]).await;
    victim.process.signal(Signal::SIGKILL);
    victim.until_nothing_is_left().await;
}

#[tokio::test]
async fn after_ctrl_c() {
    let victim = Victim::start("wait");
    victim.until_it_has(&["sleep"]).await;
    // A terminal signals the whole group. The victim's is that of its own sandbox.
    let group = getpgid(Some(Pid::from_raw(victim.process.pid().cast_signed()))).unwrap();
    assert_ne!(group, getpgid(None).unwrap());
    killpg(group, Signal::SIGINT).unwrap();
    // A shell makes its background jobs ignore SIGINT, and the victim inherits that if the tests run in one.
    killpg(group, Signal::SIGTERM).unwrap();
    victim.until_nothing_is_left().await;
}

#[tokio::test]
async fn after_a_panic_which_shows_the_log() {
    let victim = Victim::start("panic");
    victim.until_nothing_is_left().await;
    assert!(victim.process.log().contains("log of sh (still running) ----\nlast words"), "{}", victim.process.log());
}
