//! The manager's own pods, which a cluster shows if its control plane runs on its nodes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use client::{Client, Path, lock};
use informer::{Context, Index, Query};
use model::{DecodeError, Decoded, Encoding, Format, Meta, Parts, Pod, Record, Uid};
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, sleep};

use crate::{MANAGER, NAMESPACE, StockController, command_line, lease};

const RECHECK: Duration = Duration::from_secs(2);

/// Finds the manager's pods in the process's pod watch, and reads their command lines, which no record holds.
pub struct ManagerPods {
    client: Client,
    /// The stock roles of controllers may not read Leases.
    process_client: Client,
    /// Whether a sternpost led in the manager's place, and when that was read.
    sternpost_led: Mutex<Option<(bool, Instant)>>,
    controller: StockController,
    pods: Index<(), Pod>,
    changed: Arc<Notify>,
    /// Whether each pod runs the controller, if its command line says. That never changes, so it is read once.
    runs: Mutex<HashMap<Uid, Option<bool>>>,
}

fn may_run_the_manager(pod: &Pod) -> bool {
    let has_label = |key| pod.labels.get_str(key).is_some_and(|value| *value == MANAGER);
    pod.meta.namespace == NAMESPACE
        && !(pod.finished || pod.stopped)
        && (pod.meta.name.starts_with(MANAGER) || has_label("component") || has_label("k8s-app"))
}

/// What the manager's pods say about a controller.
#[derive(Clone, Debug, PartialEq)]
pub enum PodsSay {
    NoneVisible,
    AllOff,
    /// A command line hides its flags.
    Unclear,
    /// This pod runs the controller, or would on winning its election.
    Runs(Meta),
}

impl ManagerPods {
    pub fn new(context: &Context, controller: StockController) -> Self {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        // `stopped` is among the volumes' part. An index costs less than a subscription, which would queue every pod.
        let subscription = context.subscribe_to::<Pod>(Query::of::<Pod>().parts(Parts::VOLUMES));
        let pods = subscription.store().index(move |pod| may_run_the_manager(pod).then(|| notify.notify_one()));
        let (client, process_client) = (context.client().clone(), context.process_client().clone());
        Self {
            client,
            process_client,
            sternpost_led: Mutex::default(),
            controller,
            pods,
            changed,
            runs: Mutex::default(),
        }
    }

    /// Resolves once a manager's pod has come, changed or gone since it last did, or may have taken the lead.
    pub async fn changed(&self) {
        if matches!(*lock(&self.sternpost_led), Some((true, _))) {
            return sleep(RECHECK).await;
        }
        self.changed.notified().await;
    }

    /// The pod watch must have caught up. While a sternpost leads in the manager's place, the pods count for nothing.
    pub async fn say(&self) -> client::Result<PodsSay> {
        let known = lock(&self.sternpost_led).filter(|(_, at)| at.elapsed() < RECHECK);
        let known = match known {
            Some(known) => known,
            None => (lease::sternpost_leads(&self.process_client).await?, Instant::now()),
        };
        if lock(&self.sternpost_led).insert(known).0 {
            return Ok(PodsSay::AllOff);
        }
        let pods = self.pods.get(&());
        lock(&self.runs).retain(|uid, _| pods.iter().any(|pod| pod.meta.uid == *uid));
        let mut verdict = if pods.is_empty() { PodsSay::NoneVisible } else { PodsSay::AllOff };
        for pod in pods {
            match self.runs_the_controller(&pod.meta).await? {
                Some(true) => return Ok(PodsSay::Runs(pod.meta.clone())),
                Some(false) => {}
                None => verdict = PodsSay::Unclear,
            }
        }
        Ok(verdict)
    }

    async fn runs_the_controller(&self, pod: &Meta) -> client::Result<Option<bool>> {
        if let Some(runs) = lock(&self.runs).get(&pod.uid) {
            return Ok(*runs);
        }
        let found = self.client.get(&Path::of::<Pod>().namespace(NAMESPACE)).find::<ManagerCommand>(&pod.name).await?;
        let Some(found) = found else { return Ok(Some(false)) };
        let runs = command_line::runs(found.record.words.iter().map(String::as_str), &self.controller);
        lock(&self.runs).insert(found.record.meta.uid, runs);
        Ok(runs)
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
