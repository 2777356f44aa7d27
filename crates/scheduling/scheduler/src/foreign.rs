//! A leader's answer to writes that it did not make, such as a former leader's delayed ones.
//!
//! A binding cannot be undone, and deleting the pod would lose it for good if nothing owns it. So a pod that does not
//! fit is left to the kubelet's admission, and its owner is told.

use client::{Event, Recorder};
use informer::Context;
use model::{Meta, Pod};
use placement::Engine;
use shadow::ForeignWrites;

use crate::{CONTROLLER, pods};

const FITTING: &str = "binding";
const UNFIT: &str = "unfit_binding";
const ALLOCATION: &str = "allocation";

pub(crate) struct ForeignBindings {
    writes: ForeignWrites,
    recorder: Recorder,
}

impl ForeignBindings {
    pub(crate) fn new(context: &Context) -> Self {
        let writes = ForeignWrites::new(CONTROLLER, &[FITTING, UNFIT, ALLOCATION], context.client().gate());
        Self { writes, recorder: context.recorder().clone() }
    }

    /// The engine already counts the pod on its node.
    pub(crate) fn answer_binding(&self, pod: &Pod, engine: &mut Engine) {
        let Some(node) = &pod.node_name else { return };
        if engine.make_way_for(pod) {
            self.writes.report(FITTING, &pod.meta, format_args!("another writer bound the pod to {node}"));
            return;
        }
        let note = format!("another writer bound the pod to {node}, where it does not fit");
        if self.writes.report(UNFIT, &pod.meta, &note) {
            let event = Event::warning(pods::reference(pod), "UnfitBinding", note);
            self.recorder.v1(pod.scheduler_name(), "Binding", event);
        }
    }

    pub(crate) fn report_allocation(&self, claim: &Meta) {
        self.writes.report(ALLOCATION, claim, "another writer gave the claim a device that was taken");
    }
}
