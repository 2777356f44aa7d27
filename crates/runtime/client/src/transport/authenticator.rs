//! Keeps an exec plugin's credential for the whole process, since each run may be a login or a one-time code.
//!
//! A run has a thread of its own, so those who wait for it depend on no runtime but theirs.

use std::{
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::exec::{self, ExecCredential};
use crate::{config::Plugin, lock};

const RUN_AT_MOST_EVERY: Duration = Duration::from_secs(5);
/// How long before its expiry a credential is replaced, if that is less than half its life.
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(60);
/// After a run has taken this long, requests go with the old credential.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60);
/// A run that hangs would prevent every later one. The first has no limit.
const MAX_RUN: Duration = Duration::from_secs(300);

static ALL: Mutex<Vec<Weak<Authenticator>>> = Mutex::new(Vec::new());

pub(super) struct Authenticator {
    plugin: Plugin,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    credential: Option<Arc<ExecCredential>>,
    renew_at: Option<Timestamp>,
    /// The server has refused the credential, and the run that is to replace it has not ended.
    refused: bool,
    running: bool,
    started_at: Option<Instant>,
    /// Why the last run failed.
    failure: Option<String>,
}

impl State {
    fn is_valid(&self) -> bool {
        let is_unexpired = |it: &Arc<ExecCredential>| it.expiry.is_none_or(|expiry| Timestamp::now() < expiry);
        !self.refused && self.credential.as_ref().is_some_and(is_unexpired)
    }

    fn is_due(&self) -> bool {
        (self.credential.is_none() || self.renew_at.is_some_and(|at| Timestamp::now() >= at))
            && self.started_at.is_none_or(|at| at.elapsed() >= RUN_AT_MOST_EVERY)
    }
}

impl Authenticator {
    pub(super) fn of(plugin: &Plugin) -> Arc<Self> {
        let mut all = lock(&ALL);
        all.retain(|known| known.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).find(|known| known.plugin == *plugin).unwrap_or_else(|| {
            let new = Arc::new(Self { plugin: plugin.clone(), state: watch::Sender::default() });
            all.push(Arc::downgrade(&new));
            new
        })
    }

    /// Waits for as long as a person takes to log in.
    pub(super) async fn first_credential(self: &Arc<Self>) -> Result<Arc<ExecCredential>> {
        self.start_if(None, |state| state.credential.is_none());
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| state.credential.is_some() || !state.running).await?;
        state.credential.clone().with_context(|| state.failure.clone().unwrap_or_default())
    }

    /// Starts a run when one is due, and waits for it only if the present credential is no longer valid.
    pub(super) async fn credential(self: &Arc<Self>) -> Option<Arc<ExecCredential>> {
        self.start_if(Some(MAX_RUN), |state| state.is_due());
        let mut states = self.state.subscribe();
        let started_at = states.borrow().started_at?;
        let _ = timeout_at(started_at + MAX_WAIT, states.wait_for(|state| state.is_valid() || !state.running)).await;
        states.borrow().credential.clone()
    }

    /// The server has refused `credential`, which another client may have had replaced already.
    pub(super) fn replace(self: &Arc<Self>, credential: &Arc<ExecCredential>) {
        self.start_if(Some(MAX_RUN), |state| {
            state.refused |= state.credential.as_ref().is_some_and(|current| Arc::ptr_eq(current, credential));
            state.refused
        });
    }

    fn start_if(self: &Arc<Self>, limit: Option<Duration>, is_wanted: impl FnOnce(&mut State) -> bool) {
        let starts = self.state.send_if_modified(|state| {
            let starts = is_wanted(state) && !state.running;
            if starts {
                (state.running, state.started_at) = (true, Some(Instant::now()));
            }
            starts
        });
        if !starts {
            return;
        }
        let this = self.clone();
        let run = move || {
            let outcome = this.run(limit);
            // The failure of a first run is its caller's error.
            if let (Err(error), Some(_)) = (&outcome, limit) {
                tracing::warn!("cannot renew the credentials: {error:#}");
            }
            this.finish(outcome);
        };
        if let Err(error) = thread::Builder::new().name("exec-plugin".into()).spawn(run) {
            self.finish(Err(error).context("cannot start a thread for the exec plugin"));
        }
    }

    fn run(&self, limit: Option<Duration>) -> Result<ExecCredential> {
        let (runtime, limit) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, limit.unwrap_or(Duration::MAX));
        let outcome = runtime.block_on(async { timeout(limit, exec::run(&self.plugin)).await });
        outcome.unwrap_or_else(|_| {
            Err(anyhow!("the exec plugin {} was stopped after {limit:?}", self.plugin.command.display()))
        })
    }

    /// After a failure the old credential stays: it may well be valid, and the server will say if it is not.
    fn finish(&self, outcome: Result<ExecCredential>) {
        self.state.send_modify(|state| {
            (state.running, state.refused) = (false, false);
            match outcome {
                Ok(credential) => {
                    state.renew_at = credential.expiry.map(renewal_time);
                    state.credential = Some(credential.into());
                }
                Err(error) => state.failure = Some(format!("{error:#}")),
            }
        });
    }
}

fn renewal_time(expiry: Timestamp) -> Timestamp {
    let ahead = (expiry.duration_since(Timestamp::now()) / 2).clamp(SignedDuration::ZERO, RENEW_AHEAD);
    expiry.checked_sub(ahead).unwrap_or(expiry)
}
