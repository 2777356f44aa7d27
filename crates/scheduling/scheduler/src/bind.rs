//! Binds pods, and finds out what became of a binding whose reply was lost.
//!
//! The engine frees a pod's place when told that its binding failed. If the pod were bound after all, the node would be
//! promised twice, so failure is reported only once it is certain. That the pod has gone proves nothing: a lagging watch
//! may yet show it bound, and will free its place by showing the deletion.

mod doubt;

use backon::Retryable;
use client::{Call, Client, Error, Event, Method, Recorder};
use model::Pod;
use tokio::time::{Instant, sleep};

use self::doubt::{Doubt, Repeat};
use crate::extenders::{BindError, Extender};
use crate::metrics::METRICS;
use crate::pods::{self, LivePod};

/// A binding that has failed this often is worth the user's attention.
const FAILURES_BEFORE_EVENT: u32 = 3;

#[derive(prost::Message)]
struct Binding {
    #[prost(message, required, tag = "1")]
    metadata: BindingMeta,
    #[prost(message, required, tag = "2")]
    target: Target,
}

#[derive(prost::Message)]
struct BindingMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
}

#[derive(prost::Message)]
struct Target {
    /// Admission copies the node's topology labels to the pod only if this is `Node`.
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
}

/// One pod on its way to one node.
pub(crate) struct Bind<'a> {
    pub(crate) client: &'a Client,
    pub(crate) recorder: &'a Recorder,
    pub(crate) pod: &'a Pod,
    pub(crate) node: &'a str,
}

impl Bind<'_> {
    /// Sends the binding once. An error must go to [`Bind::settle`].
    pub(crate) async fn send(&self) -> client::Result<()> {
        let began = Instant::now();
        let result = self.call().discard().await;
        METRICS.time_binding(self.pod.scheduler_name(), result.is_ok(), began.elapsed());
        result.inspect(|()| self.announce())
    }

    fn call(&self) -> Call {
        let meta = &self.pod.meta;
        let (name, namespace, uid) = (meta.name.to_string(), meta.namespace.to_string(), meta.uid.to_string());
        let binding = Binding {
            metadata: BindingMeta { name, namespace, uid },
            target: Target { kind: "Node".into(), name: self.node.to_owned() },
        };
        let call = self.client.request(Method::POST, &pods::path(self.pod).subresource("binding"));
        call.protobuf_body("v1", "Binding", &binding)
    }

    /// Takes as long as it must to learn whether the pod is bound to the node, despite `error`.
    pub(crate) async fn settle(&self, mut error: Error) -> Result<(), String> {
        let mut doubt = Doubt::new(self.client.gate().write_timeout(), Instant::now());
        if error.may_have_happened() {
            doubt.note_unknown_result(Instant::now());
        }
        let mut failures = 0u32;
        while doubt.exists() || error.is_conflict() {
            failures = failures.saturating_add(1);
            if failures == FAILURES_BEFORE_EVENT {
                self.warn(&error);
            }
            sleep(pods::pause(failures).min(doubt.remaining(Instant::now()).unwrap_or_default())).await;
            let too_late_to_land = doubt.remaining(Instant::now()).is_none();
            let live = match self.read_with_retries().await {
                Some(live) => live,
                None if doubt.exists() => return Ok(()),
                None => break,
            };
            match live.spec.node_name {
                Some(node) if node == self.node => {
                    // Otherwise someone else has bound it there, and has said so.
                    if doubt.exists() {
                        self.announce();
                    }
                    return Ok(());
                }
                None if live.metadata.deletion_timestamp.is_none() && !too_late_to_land => {}
                _ => break,
            }
            let is_worth_repeating = match doubt.repeat(Instant::now()) {
                Repeat::Now => true,
                Repeat::AfterDryRun => self.call().query("dryRun", "All").discard().await.is_ok(),
                Repeat::Never => false,
            };
            if is_worth_repeating {
                let Err(next) = self.send().await else { return Ok(()) };
                if next.may_have_happened() {
                    doubt.note_unknown_result(Instant::now());
                }
                error = next;
            }
        }
        Err(format!("running Bind plugin \"DefaultBinder\": {}", error.message()))
    }

    /// Has an extender bind the pod. The result must go to [`Bind::settle_delegated`].
    pub(crate) async fn delegate(&self, extender: &Extender) -> Result<(), BindError> {
        let began = Instant::now();
        let result = extender.bind(self.pod, self.node, self.client.gate()).await;
        METRICS.time_binding(self.pod.scheduler_name(), result.is_ok(), began.elapsed());
        result
    }

    /// An extender's binding cannot be repeated safely, so one that may be under way is waited out.
    pub(crate) async fn settle_delegated(&self, result: Result<(), BindError>) -> Result<(), String> {
        if let Err(BindError { message, grace }) = result {
            sleep(grace).await;
            let Some(live) = self.read_with_retries().await else { return Ok(()) };
            if live.spec.node_name.as_deref() != Some(self.node) {
                return Err(message);
            }
        }
        self.announce();
        Ok(())
    }

    async fn read_with_retries(&self) -> Option<LivePod> {
        let mut failures = 0u32;
        let read = (|| LivePod::read(self.client, self.pod)).retry(pods::BACKOFF).notify(|error, _| {
            if failures == FAILURES_BEFORE_EVENT {
                self.warn(error);
            }
            failures = failures.saturating_add(1);
        });
        read.await.expect("the retries have no limit")
    }

    fn announce(&self) {
        let Self { pod, node, .. } = self;
        tracing::debug!(pod = %pod.meta, node, "bound a pod");
        let note = ["Successfully assigned ", &pod.meta.namespace, "/", &pod.meta.name, " to ", node].concat();
        self.recorder.v1(pod.scheduler_name(), "Binding", Event::normal(pods::reference(pod), "Scheduled", note));
    }

    pub(crate) fn announce_binding_conditions(&self) {
        let note = format!("waiting for binding conditions for device on node {}", self.node);
        let event = Event::normal(pods::reference(self.pod), "BindingConditionsPending", note);
        self.recorder.v1(self.pod.scheduler_name(), "Scheduling", event);
    }

    fn warn(&self, error: &Error) {
        let Self { pod, node, .. } = self;
        tracing::warn!(pod = %pod.meta, node, "cannot tell whether a pod is bound, and will keep trying: {error}");
        let note = format!("still trying to bind the pod to {node}: {}", error.message());
        let event = Event::warning(pods::reference(pod), "FailedScheduling", note);
        self.recorder.v1(pod.scheduler_name(), "Binding", event);
    }
}
