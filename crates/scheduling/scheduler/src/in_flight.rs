//! Carries out the engine's actions concurrently, and brings their results back.

mod writes;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Context as _;
use client::{Client, Event, FairQueue, Flow, Recorder};
use devices::Receipt;
use futures::future::{BoxFuture, FutureExt};
use informer::Context;
use model::{Pod, ScheduledCondition, Text, Uid};
use placement::{Action, ActionResult, Engine, EvictionFailure, Report, Ticket};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::writes::Saturation;
use self::writes::{Writes, flow_of};
use crate::bind::Bind;
use crate::devices::{ClaimWriter, Searcher};
use crate::evict::Eviction;
use crate::extenders::{BindError, Extender, Extenders};
use crate::foreign::ForeignBindings;
use crate::pods;
use crate::status::{StatusQueue, Update};

/// How many pods an extender is asked to bind at a time, unless those of one namespace hang.
const MAX_DELEGATED_BINDINGS: usize = 16;

pub(crate) struct InFlight {
    tools: Arc<Tools>,
    running: JoinSet<Outcome>,
    /// Tasks that are writing for a pod. One that has run into trouble no longer counts, so that pods whose
    /// writes keep failing cannot hold up the others.
    writes: Writes<Write>,
    delegated: FairQueue<(Placement, Arc<Extender>)>,
    statuses: StatusQueue,
    /// Each pod's latest device search or call to extenders. Removing one stops it.
    questions: HashMap<Uid, (Ticket, DropGuard)>,
}

struct Tools {
    client: Client,
    recorder: Recorder,
    extenders: Extenders,
    claims: ClaimWriter,
    searcher: Searcher,
    foreign_bindings: ForeignBindings,
}

pub(crate) struct Placement {
    ticket: Ticket,
    pod: Arc<Pod>,
    node: Text,
    claims: Option<Arc<devices::Writes>>,
}

enum Write {
    Binding(Placement),
    Claims(Placement, Arc<devices::Writes>),
    Volumes(Ticket, Vec<::volumes::Write>),
    Eviction { ticket: Ticket, preemptor: Arc<Pod>, node: Text, victims: Vec<Arc<Pod>> },
}

pub(crate) enum Outcome {
    Replied(Ticket, ActionResult),
    /// The reply to a task that counts as a write.
    Written(Flow, Ticket, ActionResult),
    /// A task of [`InFlight::spawn_write`] has ended without trouble.
    WriteEnded(Flow, Box<Outcome>),
    /// The rest of one that ran into some.
    WriteTroubled(Flow, BoxFuture<'static, Outcome>),
    ClaimsWritten {
        placement: Placement,
        receipt: Receipt,
        result: Result<(), String>,
    },
    BindFailed(Flow, Placement, client::Error),
    Delegated(Flow, Placement, Result<(), BindError>),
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
        Outcome::Replied(placement.ticket, ActionResult::Written(result))
    }
}

impl InFlight {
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
                foreign_bindings: ForeignBindings::new(context),
            }),
            running: JoinSet::new(),
            writes: Writes::new(),
            delegated: FairQueue::new(MAX_DELEGATED_BINDINGS),
            statuses: StatusQueue::default(),
            questions: HashMap::new(),
        }
    }

    /// Starts or ends the pause for too many writes.
    pub(crate) fn update_saturation(&mut self, now: Instant) -> Saturation {
        self.writes.update_saturation(now)
    }

    /// Whether a write for this pod would have to wait for others like it.
    pub(crate) fn is_backed_up(&self, pod: &Pod) -> bool {
        self.writes.is_backed_up(pod)
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Outcome> {
        match self.running.join_next().await {
            Some(joined) => joined.context("a scheduler task failed"),
            None => std::future::pending().await,
        }
    }

    pub(crate) fn try_next(&mut self) -> Option<anyhow::Result<Outcome>> {
        Some(self.running.try_join_next()?.context("a scheduler task failed"))
    }

    /// A write waits for [`InFlight::start_writes`].
    pub(crate) fn start(&mut self, action: Action) {
        match action {
            Action::Bind { ticket, pod, node, claims } => {
                let placement = Placement { ticket, pod, node, claims: claims.map(Arc::from) };
                match placement.claims.clone() {
                    Some(claims) => self.writes.queue.push(flow_of(&placement.pod), Write::Claims(placement, claims)),
                    None => self.bind(placement),
                }
            }
            Action::WriteVolumes { ticket, pod, writes } => {
                self.writes.queue.push(flow_of(&pod), Write::Volumes(ticket, writes));
            }
            Action::SearchDevices { ticket, search, timeout } => {
                self.ask(
                    ticket,
                    |tools| async move { ActionResult::Devices(tools.searcher.run(*search, timeout).await) },
                );
            }
            Action::Deallocate(deallocation) => self.spawn(|tools| async move {
                tools.claims.deallocate(&deallocation).await;
                if deallocation.contested {
                    tools.foreign_bindings.report_allocation(&deallocation.claim.meta);
                }
                Outcome::Nothing
            }),
            Action::Report(report) => self.report(report),
            Action::ReportRequeued { victim, preemptor, node } => {
                let Tools { client, recorder, .. } = &*self.tools;
                Eviction { client, recorder, preemptor: &preemptor, node: &node }.report_requeued(&victim);
            }
            Action::Nominate { pod, node } => self.statuses.push(Update { pod, condition: None, nominated_node: node }),
            Action::Evict { ticket, preemptor, node, victims } => {
                let namespaces: BTreeSet<_> = victims.iter().map(|victim| &victim.meta.namespace).collect();
                self.writes.queue.push(Flow::of(namespaces), Write::Eviction { ticket, preemptor, node, victims });
            }
            Action::AskExtenders { ticket, pod, nodes } => {
                self.ask(
                    ticket,
                    |tools| async move { ActionResult::Extenders(tools.extenders.judge(&pod, &nodes).await) },
                );
            }
            Action::AskAboutVictims { ticket, pod, candidates } => {
                self.ask(ticket, |tools| async move {
                    ActionResult::Victims(tools.extenders.choose_victims(&pod, candidates).await)
                });
            }
        }
    }

    pub(crate) fn conclude(&mut self, outcome: Outcome, engine: &mut Engine) {
        match outcome {
            Outcome::Replied(ticket, reply) => {
                if self.questions.get(ticket.pod()).is_some_and(|(asked, _)| *asked == ticket) {
                    self.questions.remove(ticket.pod());
                }
                engine.reply(ticket, reply);
            }
            Outcome::Written(flow, ticket, reply) => {
                self.writes.queue.done(flow);
                engine.reply(ticket, reply);
            }
            Outcome::WriteEnded(flow, outcome) => {
                self.writes.queue.done(flow);
                self.conclude(*outcome, engine);
            }
            Outcome::WriteTroubled(flow, rest) => {
                self.writes.queue.done(flow);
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
                    Err(_) => engine.reply(placement.ticket, ActionResult::Written(result)),
                }
            }
            Outcome::BindFailed(flow, placement, error) => {
                self.writes.queue.done(flow);
                self.spawn(|tools| async move {
                    let result = tools.bind(&placement).settle(error).await;
                    tools.end_binding(placement, result).await
                });
            }
            Outcome::Delegated(flow, placement, result) => {
                self.delegated.done(flow);
                self.spawn(|tools| async move {
                    let result = tools.bind(&placement).settle_delegated(result).await;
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
        self.statuses.give_way(self.writes.queue.in_flight() > 0);
        while let Some((update, failures)) = self.statuses.take() {
            self.spawn(|tools| async move {
                let result = update.write(&tools.client).await;
                Outcome::StatusWritten { update, failures, result }
            });
        }
    }

    /// Starts as many of the waiting writes as there is room for, and drops those that have lost their purpose.
    pub(crate) fn start_writes(&mut self, engine: &mut Engine) {
        while let Some((flow, write)) = self.writes.queue.pop() {
            match write {
                Write::Binding(placement) if placement.claims.is_none() && !engine.still_wants(&placement.ticket) => {
                    self.writes.queue.done(flow);
                }
                Write::Volumes(ticket, _) if !engine.still_wants(&ticket) => self.writes.queue.done(flow),
                Write::Eviction { ticket, victims, .. } if !engine.is_pending(ticket.pod()) => {
                    self.writes.queue.done(flow);
                    let failed =
                        victims.iter().map(|victim| (victim.meta.uid.clone(), EvictionFailure::Unrelated)).collect();
                    engine.reply(ticket, ActionResult::Evicted { failed });
                }
                write => self.start_write(flow, write),
            }
        }
        while let Some((flow, (placement, extender))) = self.delegated.pop() {
            self.spawn(|tools| async move {
                let result = tools.bind(&placement).delegate(&extender).await;
                Outcome::Delegated(flow, placement, result)
            });
        }
    }

    fn start_write(&mut self, flow: Flow, write: Write) {
        match write {
            Write::Binding(placement) => self.spawn(|tools| async move {
                match tools.bind(&placement).send().await {
                    Ok(()) => Outcome::Written(flow, placement.ticket, ActionResult::Written(Ok(()))),
                    Err(error) => Outcome::BindFailed(flow, placement, error),
                }
            }),
            Write::Claims(placement, claims) => self.spawn_write(flow, |tools, trouble| async move {
                let waiting = || tools.bind(&placement).announce_binding_conditions();
                let (receipt, result) = tools.claims.reporting_to(trouble).reserve(&claims, waiting).await;
                Outcome::ClaimsWritten { placement, receipt, result }
            }),
            Write::Volumes(ticket, writes) => self.spawn_write(flow, |tools, trouble| async move {
                let failed = |cause| format!("running PreBind plugin \"VolumeBinding\": {cause}");
                let result = crate::volumes::write(&tools.client, &writes, &trouble).await.map_err(failed);
                Outcome::Replied(ticket, ActionResult::Written(result))
            }),
            Write::Eviction { ticket, preemptor, node, victims } => self.spawn(|tools| async move {
                let Tools { client, recorder, .. } = &*tools;
                let failed = Eviction { client, recorder, preemptor: &preemptor, node: &node }.run(&victims).await;
                Outcome::Written(flow, ticket, ActionResult::Evicted { failed })
            }),
        }
    }

    fn bind(&mut self, placement: Placement) {
        self.statuses.withdraw(&placement.pod.meta.uid);
        let flow = flow_of(&placement.pod);
        match self.tools.extenders.binder(&placement.pod) {
            Some(extender) => self.delegated.push(flow, (placement, extender)),
            None => self.writes.queue.push(flow, Write::Binding(placement)),
        }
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
        self.statuses.request_ended(&update);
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

    fn ask<Task: Future<Output = ActionResult> + Send + 'static>(
        &mut self,
        ticket: Ticket,
        task: impl FnOnce(Arc<Tools>) -> Task,
    ) {
        let (unwanted, task) = (CancellationToken::new(), task(self.tools.clone()));
        self.questions.insert(ticket.pod().clone(), (ticket.clone(), unwanted.clone().drop_guard()));
        self.running.spawn(async move {
            unwanted.run_until_cancelled(task).await.map_or(Outcome::Nothing, |reply| Outcome::Replied(ticket, reply))
        });
    }

    /// The task counts as a write until it ends, or cancels the token to say that it has run into trouble.
    fn spawn_write<Task: Future<Output = Outcome> + Send + 'static>(
        &mut self,
        flow: Flow,
        task: impl FnOnce(Arc<Tools>, CancellationToken) -> Task,
    ) {
        let trouble = CancellationToken::new();
        let mut task = task(self.tools.clone(), trouble.clone()).boxed();
        self.running.spawn(async move {
            match trouble.run_until_cancelled(&mut task).await {
                Some(outcome) => Outcome::WriteEnded(flow, Box::new(outcome)),
                None => Outcome::WriteTroubled(flow, task),
            }
        });
    }

    fn spawn<Task: Future<Output = Outcome> + Send + 'static>(&mut self, task: impl FnOnce(Arc<Tools>) -> Task) {
        self.running.spawn(task(self.tools.clone()));
    }
}
