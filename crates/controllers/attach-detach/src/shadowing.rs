//! Compares the planner's forecasts with the attachments and node statuses that the cluster writes.

use crate::CONTROLLER;
use crate::identity::SlotId;
use crate::protocol::Forecast;
use shadow::{Comparison, IntendedWrite, Observation};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Record {
    Attachment,
    Listing,
}

/// The value is whether the record exists.
pub(crate) type Records = Comparison<(SlotId, Record), bool>;

pub(crate) fn records() -> Records {
    Comparison::new(CONTROLLER)
}

pub(crate) fn compare(records: &mut Records, Forecast { id, volume, pod, was, is, would }: &Forecast) {
    let attachment = Observation { was: was.attachment, is: is.attachment, would: would.attachment };
    let listing = Observation { was: was.listing, is: is.listing, would: would.listing };
    for (record, observation) in [(Record::Attachment, attachment), (Record::Listing, listing)] {
        records.track((id.clone(), record), observation, |&exists| {
            let (verb, preposition) = match (record, exists) {
                (Record::Attachment, true) => ("attach", "to"),
                (Record::Attachment, false) => ("detach", "from"),
                (Record::Listing, true) => ("add", "to the status of"),
                (Record::Listing, false) => ("remove", "from the status of"),
            };
            let volume = volume.as_ref().map_or_else(|| id.attachment_name().to_string(), ToString::to_string);
            let action = format!("{verb} {volume} {preposition} node {}", id.node);
            match pod {
                Some(pod) => IntendedWrite::new(action, format_args!("{}/{}", pod.namespace, pod.name)),
                None => IntendedWrite::new(action, &id.node),
            }
        });
    }
}
