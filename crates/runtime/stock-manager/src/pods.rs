//! The manager's own pods, which a cluster shows if its control plane runs on its nodes.

use std::sync::Arc;
use std::time::Duration;

use client::Path;
use informer::{Context, Event, Query, Store, Subscription};
use model::{DecodeError, Decoded, Encoding, Format, Meta, Parts, Pod, Record};

use crate::{MANAGER, NAMESPACE, StockController, command_line};

const RETRY: Duration = Duration::from_secs(2);

/// Finds the manager's pods in the process's pod watch, and reads their command lines, which no record holds.
pub struct ManagerPods {
    context: Context,
    pods: Store<Pod>,
    controller: StockController,
}

fn may_run_the_manager(pod: &Pod) -> bool {
    let has_label = |key| pod.labels.get_str(key).is_some_and(|value| *value == MANAGER);
    pod.meta.namespace == NAMESPACE
        && !(pod.finished || pod.stopped)
        && (pod.meta.name.starts_with(MANAGER) || has_label("component") || has_label("k8s-app"))
}

/// `stopped` is among the volumes' part.
fn subscribe(context: &Context) -> Subscription<Pod> {
    context.subscribe_to(Query::of::<Pod>().parts(Parts::VOLUMES))
}

/// What the manager's pods say about a controller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PodsSay {
    NoneVisible,
    AllOff,
    MayRun,
}

impl ManagerPods {
    pub fn new(context: &Context, controller: StockController) -> Self {
        Self { context: context.clone(), pods: subscribe(context).store().clone(), controller }
    }

    /// A pod that runs the controller, or would on winning its election. The pod watch must have caught up.
    pub async fn find(&self) -> client::Result<Option<Arc<Pod>>> {
        for pod in self.candidates() {
            if self.runs_the_controller(&pod).await? == Some(true) {
                return Ok(Some(pod));
            }
        }
        Ok(None)
    }

    /// Waits for a pod that [`Self::find`] would give. A pod's command line never changes, so each is read once.
    pub async fn until_found(&self) -> Arc<Pod> {
        let mut pods = subscribe(&self.context);
        loop {
            let pod = match pods.recv().await {
                Event::Added(pod) => pod,
                Event::Updated { old, new } if !may_run_the_manager(&old) => new,
                _ => continue,
            };
            while may_run_the_manager(&pod) {
                match self.runs_the_controller(&pod).await {
                    Ok(Some(true)) => return pod,
                    Ok(_) => break,
                    Err(error) => tracing::warn!(pod = %pod.meta, %error, "Cannot read the pod's command line"),
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    pub(crate) async fn say(&self) -> client::Result<PodsSay> {
        let candidates = self.candidates();
        for pod in &candidates {
            if self.runs_the_controller(pod).await? != Some(false) {
                return Ok(PodsSay::MayRun);
            }
        }
        Ok(if candidates.is_empty() { PodsSay::NoneVisible } else { PodsSay::AllOff })
    }

    fn candidates(&self) -> Vec<Arc<Pod>> {
        self.pods.all().into_iter().filter(|pod| may_run_the_manager(pod)).collect()
    }

    /// `None` if its command line does not say.
    async fn runs_the_controller(&self, pod: &Pod) -> client::Result<Option<bool>> {
        let pods = self.context.client().get(&Path::of::<Pod>().namespace(NAMESPACE));
        let found = pods.find::<ManagerCommand>(&pod.meta.name).await?;
        let Some(found) = found else { return Ok(Some(false)) };
        Ok(command_line::runs(found.record.words.iter().map(String::as_str), &self.controller))
    }
}

/// The command and arguments of a pod's only container, or of the one named after the manager.
#[derive(Debug, PartialEq)]
struct ManagerCommand {
    meta: Meta,
    words: Vec<String>,
}

impl Record for ManagerCommand {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        // The API's whole pod type would add its decoder to the binary.
        let pod: serde_json::Value = serde_json::from_slice(bytes)?;
        let containers = pod["spec"]["containers"].as_array().map_or(&[][..], Vec::as_slice);
        let container = containers.iter().find(|container| containers.len() == 1 || container["name"] == MANAGER);
        let lists = container.into_iter().flat_map(|container| [&container["command"], &container["args"]]);
        let words = lists.filter_map(|list| list.as_array()).flatten().filter_map(|word| word.as_str());
        let Decoded { record: meta, resource_version } = Meta::decode(Encoding::Json, bytes)?;
        Ok(Decoded { record: Self { meta, words: words.map(str::to_owned).collect() }, resource_version })
    }
}
