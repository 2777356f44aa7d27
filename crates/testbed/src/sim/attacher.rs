use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::mirror::Mirror;
use super::{RETRY, patch_if_current};
use crate::objects::{is_deleting, items, name, now, text, uid};
use crate::{Api, lock, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Attach,
    Detach,
}

/// How the driver responds. A change also applies to operations already waiting.
#[derive(Clone, Debug, Default)]
pub enum Behaviour {
    #[default]
    Prompt,
    /// Succeeds this long after it was first asked.
    Slow(Duration),
    /// Reports this message as the `attachError` or `detachError`.
    Fail(String),
    /// Does not answer.
    Silent,
}

/// An operation that the driver carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub operation: Operation,
    /// The PersistentVolume's name, or the handle of an inline volume.
    pub volume: String,
    pub node: String,
}

/// A CSI driver with its external-attacher. It puts a finalizer on each of its VolumeAttachments, marks it attached,
/// and takes the finalizer off once it has detached.
pub struct Attacher {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    api: Api,
    driver: String,
    changed: Arc<Notify>,
    /// By volume, with `None` for the rest.
    behaviours: Mutex<HashMap<(Operation, Option<String>), Behaviour>>,
    history: Mutex<Vec<Call>>,
}

struct Progress {
    asked: Instant,
    carried_out: bool,
}

impl Attacher {
    /// Serves the VolumeAttachments of `driver`, such as [`crate::objects::DRIVER`].
    pub fn start(api: &Api, driver: &str) -> Self {
        let shared = Arc::new(Shared {
            api: api.clone(),
            driver: driver.to_owned(),
            changed: Arc::default(),
            behaviours: Mutex::default(),
            history: Mutex::default(),
        });
        Self { _task: AbortOnDropHandle::new(tokio::spawn(shared.clone().run())), shared }
    }

    /// Sets the behaviour for every volume that has none of its own.
    pub fn set(&self, operation: Operation, behaviour: Behaviour) {
        self.shared.set(operation, None, behaviour);
    }

    /// Sets the behaviour for one volume, named as in [`Call::volume`].
    pub fn set_for(&self, volume: &str, operation: Operation, behaviour: Behaviour) {
        self.shared.set(operation, Some(volume.to_owned()), behaviour);
    }

    /// What the driver has done to `volume`, in order. A call is here before the API server hears of it.
    pub fn history(&self, volume: &str) -> Vec<Call> {
        lock(&self.shared.history).iter().filter(|call| call.volume == volume).cloned().collect()
    }
}

impl Shared {
    fn set(&self, operation: Operation, volume: Option<String>, behaviour: Behaviour) {
        lock(&self.behaviours).insert((operation, volume), behaviour);
        self.changed.notify_one();
    }

    fn behaviour(&self, call: &Call) -> Behaviour {
        let behaviours = lock(&self.behaviours);
        let own = behaviours.get(&(call.operation, Some(call.volume.clone())));
        own.or(behaviours.get(&(call.operation, None))).cloned().unwrap_or_default()
    }

    async fn run(self: Arc<Self>) {
        let attachments = Mirror::start::<VolumeAttachment>(&self.api, &self.changed);
        let mut progress = HashMap::new();
        loop {
            let mut wake = Duration::MAX;
            for attachment in attachments.all().iter().filter(|it| it["spec"]["attacher"] == *self.driver) {
                let operation = if is_deleting(attachment) { Operation::Detach } else { Operation::Attach };
                let progress = progress.entry((uid(attachment).to_owned(), operation));
                let progress = progress.or_insert(Progress { asked: Instant::now(), carried_out: false });
                let again = self.serve(attachment, operation, progress).await.unwrap_or(Some(RETRY));
                wake = again.map_or(wake, |again| wake.min(again));
            }
            let _ = timeout(wake, self.changed.notified()).await;
        }
    }

    /// Takes the next step for one attachment. Returns how long to wait, if time alone brings another.
    async fn serve(
        &self,
        attachment: &Value,
        operation: Operation,
        progress: &mut Progress,
    ) -> Result<Option<Duration>> {
        let path = format!("{}/{}", paths::ATTACHMENTS, name(attachment));
        let set_status = async |status: Value| {
            patch_if_current(&self.api, &format!("{path}/status"), attachment, json!({"status": status})).await
        };
        let set_finalizers = async |finalizers: Vec<Value>| {
            patch_if_current(&self.api, &path, attachment, json!({"metadata": {"finalizers": finalizers}})).await
        };
        let ours = json!(format!("external-attacher/{}", self.driver.replace('.', "-")));
        let mut finalizers = items(&attachment["metadata"]["finalizers"]).to_vec();
        match (operation, finalizers.contains(&ours)) {
            (Operation::Attach, false) => {
                finalizers.push(ours);
                return set_finalizers(finalizers).await.map(|_| None);
            }
            (Operation::Attach, true) if attachment["status"]["attached"] == true => return Ok(None),
            (Operation::Detach, false) => return Ok(None),
            _ => {}
        }

        let call = call(attachment, operation);
        match self.behaviour(&call) {
            Behaviour::Silent => return Ok(None),
            Behaviour::Fail(message) => {
                let field = if operation == Operation::Attach { "attachError" } else { "detachError" };
                if attachment["status"][field]["message"] != message {
                    set_status(json!({field: {"message": message, "time": now()}})).await?;
                }
                return Ok(None);
            }
            Behaviour::Slow(delay) if progress.asked.elapsed() < delay => {
                return Ok(Some(delay.saturating_sub(progress.asked.elapsed())));
            }
            Behaviour::Slow(_) | Behaviour::Prompt => {}
        }
        if !std::mem::replace(&mut progress.carried_out, true) {
            lock(&self.history).push(call);
        }
        match operation {
            Operation::Attach => set_status(json!({"attached": true, "attachError": null})).await?,
            Operation::Detach => set_finalizers(finalizers.into_iter().filter(|it| *it != ours).collect()).await?,
        };
        Ok(None)
    }
}

fn call(attachment: &Value, operation: Operation) -> Call {
    let source = &attachment["spec"]["source"];
    let volume =
        source["persistentVolumeName"].as_str().unwrap_or(text(&source["inlineVolumeSpec"]["csi"]["volumeHandle"]));
    Call { operation, volume: volume.to_owned(), node: text(&attachment["spec"]["nodeName"]).to_owned() }
}
