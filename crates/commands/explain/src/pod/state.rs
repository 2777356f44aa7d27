//! What a pod's own object says, beside what the scheduler would.

use model::Pod;
use serde_json::Value;

use super::status::{self, Symptom};
use crate::cluster::Snapshot;
use crate::diagnosis::Events;
use crate::output::{Page, sentence};

const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) struct State {
    pub(super) phase: Value,
    /// A kubelet runs it from a file, and the API server has only its mirror.
    pub(super) is_static: bool,
    pub(super) symptoms: Vec<Symptom>,
    latest_warning: Option<String>,
}

impl State {
    pub(super) fn new(pod: &Pod, snapshot: &Snapshot) -> Self {
        let stored = snapshot.objects.get("", "Pod", &pod.meta.namespace, &pod.meta.name);
        let json = stored.map(|stored| snapshot.objects.json(stored)).unwrap_or_default();
        let symptoms = if pod.node_name.is_some() { status::symptoms(pod, &json, snapshot) } else { Vec::new() };
        Self {
            phase: json["status"]["phase"].clone(),
            is_static: pod.node_name.is_some() && json["metadata"]["annotations"][MIRROR].is_string(),
            latest_warning: Events::read(&snapshot.objects).of_kubelet(&pod.meta.uid).filter(|_| !symptoms.is_empty()),
            symptoms,
        }
    }

    pub(super) fn write(&self, page: &mut Page) {
        if !self.symptoms.is_empty() {
            page.heading(format_args!("Its status is {}", self.phase.as_str().unwrap_or("Unknown")));
        }
        let messages = self.symptoms.iter().map(|symptom| &symptom.message).chain(&self.latest_warning);
        messages.for_each(|message| page.line(1, sentence(message)));
    }
}
