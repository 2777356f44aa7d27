//! Warning events. They are the only record of why the server refused a controller, or a kubelet could not start a pod.

use std::collections::HashMap;

use model::Uid;

use crate::cluster::Objects;
use crate::json::text;
use crate::pod::status::seconds;

pub(crate) struct Event {
    pub(crate) reason: String,
    pub(crate) message: String,
    /// When it last happened, in seconds since the Unix epoch.
    pub(crate) time: i64,
}

/// By the object that they concern, the latest first.
pub(crate) struct Events(HashMap<Uid, Vec<Event>>);

impl Events {
    pub(crate) fn read(objects: &Objects) -> Self {
        let mut by_object = HashMap::<_, Vec<_>>::new();
        for event in objects.of("", "Event").iter().map(|it| objects.json(it)).filter(|it| it["type"] == "Warning") {
            let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
            let time = times.into_iter().filter_map(seconds).max().unwrap_or_default();
            let (reason, message) = (text(&event["reason"]).into(), text(&event["message"]).trim().into());
            let object = text(&event["involvedObject"]["uid"]).into();
            by_object.entry(object).or_default().push(Event { reason, message, time });
        }
        by_object.values_mut().for_each(|events| events.sort_by_key(|event| std::cmp::Reverse(event.time)));
        Self(by_object)
    }

    pub(crate) fn of(&self, object: &Uid) -> &[Event] {
        self.0.get(object).map_or(&[], Vec::as_slice)
    }

    /// The kubelet's latest complaint. The scheduler's are outdated once the pod has a node.
    pub(crate) fn of_kubelet(&self, pod: &Uid) -> Option<String> {
        let event = self.of(pod).iter().find(|event| event.reason != "FailedScheduling")?;
        Some(format!("its latest warning is {}: {}", event.reason, event.message))
    }
}
