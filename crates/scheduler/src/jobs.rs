//! Carries out the engine's actions concurrently, and brings their results back as replies.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context as _;
use client::{Client, Event, Recorder};
use devices::{Receipt, Writes};
use futures::future::{BoxFuture, FutureExt};
use informer::Context;
use model::{Pod, ScheduledCondition, Text, Uid};
use placement::{Action, Engine, Reply, Report, Ticket};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::bind::Bind;
use crate::devices::{ClaimWriter, Searcher};
use crate::evict::Eviction;
use crate::extenders::Extenders;
use crate::foreign::Intruders;
use crate::pods;
use crate::status::{StatusQueue, Update};

/// Enough to keep the client's connections full. More would only make an urgent pod wait behind them.
const MOST_WRITES: usize = 256;
/// Once at the limit, deciding waits for this few. In a batch, the nodes stay in the processor's cache.
const RESUME_AT_WRITES: usize = 192;
/// Status updates mostly make way for bindings, but are never starved by them.
const STATUSES_WHILE_IDLE: usize = 48;
const STATUSES_WHILE_WRITING: usize = 4;

pub(crate) struct Jobs {
    tools: Arc<Tools>,
    running: JoinSet<Outcome>,
    /// Jobs that are writing for a pod. One that has run into trouble no longer counts, so that pods whose
    /// writes keep failing cannot hold up the others.
    writes: usize,
    saturated: bool,
    statuses: StatusQueue,
    statuses_in_flight: usize,
    /// Each pod's latest device search or call to extenders. Removing one stops it.
    questions: HashMap<Uid, (Ticket, DropGuard)>,
}

struct Tools {
    client: Client,
    recorder: Recorder,
    extenders: Extenders,
    claims: ClaimWriter,
    searcher: Searcher,
    intruders: Intruders,
}

pub(crate) struct Placement {
    ticket: Ticket,
    pod: Arc<Pod>,
    node: Text,
    claims: Option<Arc<Writes>>,
}

pub(crate) enum Outcome {
    Reply(Ticket, Reply),
    /// The reply to a job that counts as a write.
    Written(Ticket, Reply),
    /// A job of [`Jobs::spawn_write`] has ended without trouble.
    WriteEnded(Box<Outcome>),
    /// The rest of one that ran into some.
    WriteTroubled(BoxFuture<'static, Outcome>),
    ClaimsWritten {
        placement: Placement,
        receipt: Receipt,
        result: Result<(), String>,
    },
    BindFailed(Placement, client::Error),
    StatusWritten {
        update: Update,
        failures: u32,
        result: client::Result<()>,
    },
    StatusDue(Update),
    Nothing,
}

impl Tools {
    fn bind<'a>(&'a self, Placement { pod, node, .. }: &'a Placement) -> Bind<'a> {
        Bind { client: &self.client, recorder: &self.recorder, pod, node }
    }

    async fn end_binding(&self, placement: Placement, result: Result<(), String>) -> Outcome {
        if let (Err(_), Some(claims)) = (&result, &placement.claims) {
            self.claims.unreserve(claims).await;
        }
        Outcome::Reply(placement.ticket, Reply::Written(result))
    }
}

impl Jobs {
    pub(crate) fn new(context: &Context, extenders: Extenders) -> Self {
        let (client, recorder) = (context.client().clone(), context.recorder().clone());
        let (claims, searcher) = (ClaimWriter::new(client.clone()), Searcher::default());
        Self {
            tools: Arc::new(Tools {
                client,
                recorder,
                extenders,
                claims,
                searcher,
                intruders: Intruders::new(context),
            }),
            running: JoinSet::new(),
            writes: 0,
            saturated: false,
            statuses: StatusQueue::default(),
            statuses_in_flight: 0,
            questions: HashMap::new(),
        }
    }

    /// Starts or ends the pause for too many writes, and returns whether deciding must wait.
    pub(crate) fn update_saturation(&mut self) -> bool {
        self.saturated = self.writes >= MOST_WRITES || (self.saturated && self.writes > RESUME_AT_WRITES);
        self.saturated
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Outcome> {
        match self.running.join_next().await {
            Some(joined) => joined.context("a scheduler job failed"),
            None => std::future::pending().await,
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<anyhow::Result<Outcome>> {
        Some(self.running.try_join_next()?.context("a scheduler job failed"))
    }

    pub(crate) fn start(&mut self, action: Action) {
        match action {
            Action::Bind { ticket, pod, node, claims } => {
                let placement = Placement { ticket, pod, node, claims: claims.map(Arc::from) };
                match placement.claims.clone() {
                    Some(claims) => self.write_claims(placement, claims),
                    None => self.bind(placement),
                }
            }
            Action::WriteVolumes { ticket, writes } => {
                self.spawn_write(|tools, trouble| async move {
                    let failed = |cause| format!("running PreBind plugin \"VolumeBinding\": {cause}");
                    let result = crate::volumes::write(&tools.client, &writes, &trouble).await.map_err(failed);
                    Outcome::Reply(ticket, Reply::Written(result))
                });
            }
            Action::SearchDevices { ticket, search, timeout } => {
                self.ask(ticket, |tools| async move { Reply::Devices(tools.searcher.run(*search, timeout).await) });
            }
            Action::Deallocate(deallocation) => self.spawn(|tools| async move {
                tools.claims.deallocate(&deallocation).await;
                if deallocation.contested {
                    tools.intruders.report_allocation(&deallocation.claim.meta);
                }
                Outcome::Nothing
            }),
            Action::Report(report) => self.report(report),
            Action::ClearNomination(pod) => self.statuses.push(Update { pod, condition: None, nominated_node: None }),
            Action::Evict { ticket, preemptor, node, victims } => {
                self.writes += 1;
                self.spawn(|tools| async move {
                    let Tools { client, recorder, .. } = &*tools;
                    let failed = Eviction { client, recorder, preemptor: &preemptor, node: &node }.run(&victims).await;
                    Outcome::Written(ticket, Reply::Evicted { failed })
                });
            }
            Action::AskExtenders { ticket, pod, nodes } => {
                self.ask(ticket, |tools| async move { Reply::Extenders(tools.extenders.judge(&pod, &nodes).await) });
            }
            Action::AskAboutVictims { ticket, pod, candidates } => {
                self.ask(ticket, |tools| async move {
                    Reply::Victims(tools.extenders.choose_victims(&pod, candidates).await)
                });
            }
        }
    }

    pub(crate) fn conclude(&mut self, outcome: Outcome, engine: &mut Engine) {
        match outcome {
            Outcome::Reply(ticket, reply) => {
                if self.questions.get(ticket.pod()).is_some_and(|(asked, _)| *asked == ticket) {
                    self.questions.remove(ticket.pod());
                }
                engine.reply(ticket, reply);
            }
            Outcome::Written(ticket, reply) => {
                self.writes -= 1;
                engine.reply(ticket, reply);
            }
            Outcome::WriteEnded(outcome) => {
                self.writes -= 1;
                self.conclude(*outcome, engine);
            }
            Outcome::WriteTroubled(rest) => {
                self.writes -= 1;
                self.running.spawn(rest);
            }
            Outcome::ClaimsWritten { placement, receipt, result: Ok(()) } if !engine.still_wants(&placement.ticket) => {
                // The pod's next attempt waits for the receipt, so it cannot cross with this.
                self.spawn(|tools| async move {
                    if let Some(claims) = &placement.claims {
                        tools.claims.unreserve(claims).await;
                    }
                    Outcome::ClaimsWritten { placement, receipt, result: Err("the pod lost its place".into()) }
                });
            }
            Outcome::ClaimsWritten { placement, receipt, result } => {
                engine.claims_written(receipt);
                match result {
                    Ok(()) => self.bind(placement),
                    Err(_) => engine.reply(placement.ticket, Reply::Written(result)),
                }
            }
            Outcome::BindFailed(placement, error) => {
                self.writes -= 1;
                self.spawn(|tools| async move {
                    let result = tools.bind(&placement).settle(error).await;
                    tools.end_binding(placement, result).await
                });
            }
            Outcome::StatusWritten { update, failures, result } => self.status_written(update, failures, result),
            Outcome::StatusDue(update) => self.statuses.put_back(update),
            Outcome::Nothing => {}
        }
    }

    /// Drops the work that is of no use once a pod is bound or gone.
    pub(crate) fn forget(&mut self, pod: &Uid) {
        self.questions.remove(pod);
        self.statuses.forget(pod);
    }

    /// Starts as many of the waiting status updates as there is room for.
    pub(crate) fn write_statuses(&mut self) {
        let room = if self.writes == 0 { STATUSES_WHILE_IDLE } else { STATUSES_WHILE_WRITING };
        while self.statuses_in_flight < room
            && let Some((update, failures)) = self.statuses.take()
        {
            self.statuses_in_flight += 1;
            self.spawn(|tools| async move {
                let result = update.write(&tools.client).await;
                Outcome::StatusWritten { update, failures, result }
            });
        }
    }

    fn write_claims(&mut self, placement: Placement, claims: Arc<Writes>) {
        self.spawn_write(|tools, trouble| async move {
            let (receipt, result) = tools.claims.reporting_to(trouble).reserve(&claims).await;
            Outcome::ClaimsWritten { placement, receipt, result }
        });
    }

    fn bind(&mut self, placement: Placement) {
        self.statuses.withdraw(&placement.pod.meta.uid);
        if let Some(extender) = self.tools.extenders.binder(&placement.pod) {
            return self.spawn(|tools| async move {
                let result = tools.bind(&placement).delegate(&extender).await;
                tools.end_binding(placement, result).await
            });
        }
        self.writes += 1;
        self.spawn(|tools| async move {
            match tools.bind(&placement).send().await {
                Ok(()) => Outcome::Written(placement.ticket, Reply::Written(Ok(()))),
                Err(error) => Outcome::BindFailed(placement, error),
            }
        });
    }

    fn report(&mut self, Report { pod, message, status }: Report) {
        tracing::debug!(pod = %pod.meta, reason = message.as_str(), "did not place a pod");
        let event = Event::warning(pods::reference(&pod), "FailedScheduling", message.as_str());
        self.tools.recorder.v1(pod.scheduler_name(), "Scheduling", event);
        if let Some(placement::Status { reason, observed_generation, nominated_node }) = status {
            let condition = Some(ScheduledCondition { reason: reason.into(), message, observed_generation });
            self.statuses.push(Update { pod, condition, nominated_node });
        }
    }

    fn status_written(&mut self, update: Update, failures: u32, result: client::Result<()>) {
        self.statuses_in_flight -= 1;
        let Err(error) = result else { return self.statuses.finish(&update.pod.meta.uid) };
        if failures == 0 && !error.is_conflict() {
            tracing::warn!(pod = %update.pod.meta, "cannot update the status of a pod: {error}");
        }
        if !error.is_transient() && !error.is_conflict() {
            return self.statuses.finish(&update.pod.meta.uid);
        }
        self.running.spawn(async move {
            sleep(pods::pause(failures.saturating_add(1))).await;
            Outcome::StatusDue(update)
        });
    }

    fn ask<Job: Future<Output = Reply> + Send + 'static>(
        &mut self,
        ticket: Ticket,
        job: impl FnOnce(Arc<Tools>) -> Job,
    ) {
        let (unwanted, job) = (CancellationToken::new(), job(self.tools.clone()));
        self.questions.insert(ticket.pod().clone(), (ticket.clone(), unwanted.clone().drop_guard()));
        self.running.spawn(async move {
            unwanted.run_until_cancelled(job).await.map_or(Outcome::Nothing, |reply| Outcome::Reply(ticket, reply))
        });
    }

    /// The job counts as a write until it ends, or cancels the token to say that it has run into trouble.
    fn spawn_write<Job: Future<Output = Outcome> + Send + 'static>(
        &mut self,
        job: impl FnOnce(Arc<Tools>, CancellationToken) -> Job,
    ) {
        let trouble = CancellationToken::new();
        let mut job = job(self.tools.clone(), trouble.clone()).boxed();
        self.writes += 1;
        self.running.spawn(async move {
            match trouble.run_until_cancelled(&mut job).await {
                Some(outcome) => Outcome::WriteEnded(Box::new(outcome)),
                None => Outcome::WriteTroubled(job),
            }
        });
    }

    fn spawn<Job: Future<Output = Outcome> + Send + 'static>(&mut self, job: impl FnOnce(Arc<Tools>) -> Job) {
        self.running.spawn(job(self.tools.clone()));
    }
}
