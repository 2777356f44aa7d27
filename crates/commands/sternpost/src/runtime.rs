//! The thread that every controller runs on, the thread of the elections, and how the process ends.

use std::{
    env,
    os::unix::process::CommandExt,
    process::Command,
    sync::{Arc, Mutex},
    time::Instant,
};

use client::lock;
use tokio::runtime::Handle;

use crate::{
    pacing::{self, Pacing},
    stderr,
};

pub(crate) fn run<T>(main: impl Future<Output = T>) -> anyhow::Result<T> {
    let pacing = Arc::new(Mutex::new(Pacing::new(Instant::now())));
    let woken = pacing.clone();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_unpark(move || lock(&woken).woke(Instant::now()))
        .on_thread_park(move || {
            std::thread::sleep(lock(&pacing).pause(Instant::now(), client::recent_latency(pacing::REST_AFTER)));
        })
        .build()?;
    let outcome = runtime.block_on(main);
    // A name look-up or an exec plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

/// A runtime on a thread of its own, so that no computation can cost a Lease.
pub(crate) fn for_elections() -> anyhow::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("election".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Replaces the process with a new run of the same command, so that no memory survives. Returns only if that fails.
pub(crate) fn start_afresh() -> anyhow::Error {
    stderr::flush();
    let mut arguments = env::args_os();
    let name = arguments.next().unwrap_or_default();
    // The file may have been replaced since, and this link still leads to the old one.
    let program = env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
    let error = Command::new(program).arg0(name).args(arguments).exec();
    anyhow::Error::new(error).context("cannot start afresh")
}

/// tokio would let the other tasks carry on, on state that may be half changed.
pub(crate) fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(backtrace = %std::backtrace::Backtrace::capture(), "{panic}");
        stderr::flush();
        std::process::exit(1);
    }));
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    const CHILD: &str = "STERNPOST_TEST_PANICS";

    /// The test runs itself again as the process that is to end.
    #[test]
    fn a_panic_in_one_task_ends_the_process() {
        if env::var_os(CHILD).is_some() {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
            super::exit_on_panic();
            return super::run(async { drop(tokio::spawn(async { panic!("half changed") }).await) }).unwrap();
        }
        let mut child = Command::new(env::current_exe().unwrap());
        let ended = child.args(["a_panic_in_one_task", "--nocapture"]).env(CHILD, "1").output().unwrap();
        let log = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.code() == Some(1) && log.contains("ERROR") && log.contains("half changed"), "{ended:?}");
    }
}
