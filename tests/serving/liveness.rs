//! A controller that stops turning fails `/livez`, and no other does.
//!
//! Nothing outside the binary can stall one of its controllers. So the real controllers and the real server run in this
//! process, where a controller stalls by not being polled.

use std::time::{Duration, Instant};

use clap::{Args, FromArgMatches};
use client::{Client, Config, WriteGate};
use futures::future::select_all;
use informer::Context;
use metrics::{Probe, STALL_LIMIT};
use sternpost::{CONTROLLERS, Settings, Work};
use testbed::{ControlPlane, Port, Sandbox, until};

use super::rig::{Caller, certified_by};

scenarios! {
    only_a_stalled_controller_fails_livez,
}

/// The name of its check, and its work.
type Controller = (&'static str, Work);

fn options<O: Args + FromArgMatches>(flags: &[String]) -> O {
    let command = O::augment_args(clap::Command::new("sternpost").no_binary_name(true));
    O::from_arg_matches(&command.try_get_matches_from(flags).unwrap()).unwrap()
}

fn start_all(context: &Context) -> anyhow::Result<Vec<Controller>> {
    let command = CONTROLLERS.iter().fold(clap::Command::new("sternpost"), |command, it| (it.flags)(command));
    let settings = Settings {
        flags: command.try_get_matches_from(["sternpost"])?,
        lease_namespace: "kube-system".into(),
        scheduling: Some(options::<scheduler::Options>(&[]).load()?),
        ..Settings::default()
    };
    CONTROLLERS
        .iter()
        .filter(|it| (it.is_enabled)(&settings))
        .map(|it| Ok((it.probe, (it.start)(context, &settings)?)))
        .collect()
}

/// Waits for `wait` while every controller but the `stalled` one runs.
async fn running<T>(controllers: &mut [Controller], stalled: Option<&str>, wait: impl Future<Output = T>) -> T {
    let turning = controllers.iter_mut().filter(|(name, _)| Some(*name) != stalled).map(|(_, work)| work);
    tokio::select! {
        biased;
        (ended, ..) = select_all(turning) => panic!("a controller ended: {ended:?}"),
        outcome = wait => outcome,
    }
}

async fn only_a_stalled_controller_fails_livez(plane: &ControlPlane) {
    let (port, files) = (Port::reserve(), Sandbox::new().unwrap());
    let listening = vec!["--bind-address=127.0.0.1".into(), format!("--secure-port={port}")];
    let flags = [listening, certified_by(plane.authority(), &files)].concat();
    let _server = serving::start(&options(&flags), serving::Routes::default()).await.unwrap();
    let caller = Caller::new(&port, plane.authority(), None);
    let client = Client::new(&Config::load(Some(plane.kubeconfig()), None).unwrap(), None).await.unwrap();
    let context = Context::new(client);

    let standby = WriteGate::leased(Duration::from_secs(5), 1);
    for (role, gate) in [("standby", standby), ("shadow", WriteGate::shadow()), ("leader", WriteGate::open())] {
        let mut controllers = start_all(&context.for_controller(&gate)).unwrap();
        let ready = until("all are ready", async || caller.get("/readyz").await.status == 200);
        running(&mut controllers, None, ready).await;

        let names: Vec<_> = controllers.iter().map(|(name, _)| Some(*name)).collect();
        for stalled in names.into_iter().chain([None]) {
            until(&format!("what fails on a {role} is {stalled:?}"), async || {
                running(&mut controllers, None, tokio::task::yield_now()).await;
                // A probe that is dated back spares us the wait.
                Probe::Live.run(Instant::now() - STALL_LIMIT);
                let answer = running(&mut controllers, stalled, caller.get("/livez")).await;
                let failed = answer.body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
                let is_right = failed.eq(stalled) && answer.status == if stalled.is_some() { 500 } else { 200 };
                if is_right { Ok(()) } else { Err(answer.body) }
            })
            .await;
        }
    }
}
