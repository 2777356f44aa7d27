//! A leader's answer to writes that it did not make, such as a former leader's delayed ones.
//!
//! A binding cannot be undone, and deleting the pod would lose it for good if nothing owns it. So a pod that does not
//! fit is left to the kubelet's admission, and its owner is told.

use client::{Event, Recorder};
use model::{Meta, Pod};
use placement::Engine;

use crate::{CONTROLLER, pods};

const FITTING: &str = "binding";
const UNFIT: &str = "unfit_binding";
const ALLOCATION: &str = "allocation";

pub(crate) fn watch_for_writes() {
    shadow::watch_for_foreign_writes(CONTROLLER, &[FITTING, UNFIT, ALLOCATION]);
}

/// The engine already counts the pod on its node.
pub(crate) fn answer_binding(pod: &Pod, engine: &mut Engine, recorder: &Recorder) {
    let Some(node) = &pod.node_name else { return };
    if engine.make_way_for(pod) {
        shadow::foreign_write(CONTROLLER, FITTING, &pod.meta, format_args!("another writer bound the pod to {node}"));
    } else {
        let note = format!("another writer bound the pod to {node}, where it does not fit");
        shadow::foreign_write(CONTROLLER, UNFIT, &pod.meta, &note);
        recorder.v1(pod.scheduler_name(), "Binding", Event::warning(pods::reference(pod), "UnfitBinding", note));
    }
}

pub(crate) fn report_allocation(claim: &Meta) {
    shadow::foreign_write(CONTROLLER, ALLOCATION, claim, "another writer gave the claim a device that was taken");
}
