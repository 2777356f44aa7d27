//! Runs this executable again for each selected scenario.

use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use testbed::{ControlPlane, Process, STANDING_ASIDE};
use tokio::runtime::Runtime;

use super::planes::Pool;
use super::{Apis, Scenario};

/// What the runner tells a scenario's process.
const SCENARIO: &str = "STERNPOST_E2E_SCENARIO";
const PLANE: &str = "STERNPOST_E2E_PLANE";
/// The exit code of [`skip`].
const SKIPPED: i32 = 77;
/// Several times [`testbed::PATIENCE`], so that a wait that fails can first say what it waited for.
const DEADLINE: Duration = Duration::from_secs(300);

pub(crate) fn run(mut scenarios: Vec<Scenario>) -> ExitCode {
    if let Ok(name) = env::var(SCENARIO) {
        (scenarios.into_iter().find(|scenario| scenario.name == name).expect("the runner named a scenario").body)();
        return ExitCode::SUCCESS;
    }
    let mut arguments = Arguments::from_args();
    // Scenarios mostly wait, so they outnumber the cores. Each thread keeps a control plane in memory.
    arguments.test_threads.get_or_insert((2 * thread::available_parallelism().map_or(1, usize::from)).min(8));
    scenarios.sort_by_key(|scenario| scenario.apis);
    // The trials own the pool, so the control planes stop with the last of them.
    let pools = std::iter::repeat_n(Arc::new(Pool::default()), scenarios.len());
    let shows_output = arguments.nocapture || arguments.show_output;
    let trials = scenarios.into_iter().zip(pools).map(|(Scenario { name, difference, apis, .. }, pool)| {
        Trial::ignorable_test(name, move || run_alone(name, apis, &pool, shows_output))
            .with_ignored_flag(difference.is_some() && crate::scheduler::is_upstream())
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn run_alone(name: &str, apis: Option<Apis>, pool: &Pool, shows_output: bool) -> Result<Completion, Failed> {
    let shared = apis.map(|apis| pool.take(apis));
    let mut command = Command::new(env::current_exe()?);
    command.env(SCENARIO, name).envs(shared.as_ref().map(|shared| (PLANE, shared.plane.export())));
    let (process, started) = (Process::spawn(command), Instant::now());
    while process.status().is_none() && started.elapsed() < DEADLINE {
        thread::sleep(Duration::from_millis(20));
    }
    let (status, output) = (process.status(), process.log());
    drop(process);
    let completion = match status {
        Some(status) if status.success() => Completion::Completed,
        Some(status) if status.code() == Some(SKIPPED) => Completion::ignored_with(output.trim()),
        // The control plane may be the cause, so no other scenario gets it.
        Some(status) => return Err(format!("{output}{status}").into()),
        None => return Err(format!("{output}killed after {DEADLINE:?}").into()),
    };
    shared.into_iter().for_each(|shared| pool.give_back(shared));
    for line in output.lines().filter(|line| shows_output || line.starts_with(STANDING_ASIDE)) {
        println!("{name}: {line}");
    }
    if shows_output {
        println!("{name}: took {:.1?}", started.elapsed());
    }
    Ok(completion)
}

/// Ends a scenario that this release of Kubernetes cannot run. It is reported as ignored.
pub(crate) fn skip(why: &str) -> ! {
    println!("{why}");
    std::process::exit(SKIPPED)
}

pub(super) fn lent_plane() -> ControlPlane {
    ControlPlane::join(&env::var(PLANE).expect("the runner lent a control plane")).unwrap()
}

pub(super) fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
