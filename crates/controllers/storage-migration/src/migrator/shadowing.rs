//! Foresees whether each migration can succeed, from how its resource is served, and sees how it ends.
//!
//! Whether the server would accept every object cannot be known without writing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use informer::Event;
use model::Uid;
use shadow::{Comparison, IntendedWrite, Outcome};

use super::CONTROLLER;
use super::records::Request;
use crate::engine::Engine;
use crate::plan::Observation;

const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub(super) struct Shadow {
    engine: Engine,
    /// The migrations that were seen unfinished and have no forecast yet, as they are now.
    unforeseen: HashMap<Uid, Arc<Request>>,
    looks: FuturesUnordered<BoxFuture<'static, (Uid, Option<Observation>)>>,
    /// The value is whether the migration succeeds.
    comparison: Comparison<Uid, bool>,
}

impl Shadow {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            engine,
            unforeseen: HashMap::new(),
            looks: FuturesUnordered::new(),
            comparison: Comparison::new(CONTROLLER),
        }
    }

    pub(super) fn follow(&mut self, event: Event<Request>) {
        match event {
            Event::Added(request) | Event::Updated { new: request, .. } => {
                let uid = &request.meta.uid;
                if self.comparison.expected(uid).is_some() {
                    self.compare(&request);
                } else if let Some(known) = self.unforeseen.get_mut(uid) {
                    *known = request;
                } else if request.result.is_none() {
                    self.look(request, Duration::ZERO);
                }
            }
            Event::Deleted(request) => {
                self.unforeseen.remove(&request.meta.uid);
                self.comparison.withdraw(&request.meta.uid);
            }
            Event::Synced | Event::CaughtUp(_) | Event::Failed(_) => {}
        }
    }

    /// Does one thing that has come due. Cancel-safe.
    pub(super) async fn work(shadow: Option<&mut Self>) {
        let Some(shadow) = shadow else { return std::future::pending().await };
        tokio::select! {
            Some((uid, observation)) = shadow.looks.next() => shadow.foresee(uid, observation),
            uid = shadow.comparison.due() => shadow.comparison.lapse(&uid),
        }
    }

    fn look(&mut self, request: Arc<Request>, delay: Duration) {
        let (engine, uid, target) = (self.engine.clone(), request.meta.uid.clone(), request.target.clone());
        self.unforeseen.insert(uid.clone(), request);
        self.looks.push(Box::pin(async move {
            tokio::time::sleep(delay).await;
            let observed = engine.observe(target.clone()).await;
            (
                uid,
                observed.inspect_err(|fault| tracing::warn!(resource = %target, "will retry: {}", fault.message)).ok(),
            )
        }));
    }

    fn foresee(&mut self, uid: Uid, observation: Option<Observation>) {
        let Some(request) = self.unforeseen.remove(&uid) else { return };
        let resource = &request.target;
        let (succeeds, action) = match observation {
            Some(Observation::Stored(_)) => (true, format!("migrate {resource}")),
            Some(Observation::Missing { .. }) => (false, format!("fail to migrate {resource}: it is not served")),
            Some(Observation::Unfit(failure)) => (false, format!("fail to migrate {resource}: {failure}")),
            Some(Observation::Disputed(_)) | None if request.result.is_none() => return self.look(request, LOOK_AGAIN),
            Some(Observation::Disputed(_)) | None => return,
        };
        self.comparison.expect(uid, succeeds, || IntendedWrite::new(action, &request.meta));
        self.compare(&request);
    }

    fn compare(&mut self, Request { meta, result, .. }: &Request) {
        let Some(succeeded) = result else { return };
        let foreseen = self.comparison.expected(&meta.uid) == Some(succeeded);
        let outcome = if foreseen { Outcome::Agreed } else { Outcome::Disagreed };
        self.comparison.settle(&meta.uid, outcome, if *succeeded { "succeeded" } else { "failed" });
    }
}
