//! The requests that write an event.

use http::Method;
use jiff::Timestamp;
use prost::Message;
use serde::Serialize;
use serde_json::json;

use super::{Entry, ObjectRef};
use crate::{Call, Client, Patch, Path};

const LONGEST_NOTE: usize = 1024;
const LONGEST_INSTANCE: usize = 128;
const LONGEST_NAME: usize = 253;
const NANOS: i64 = 1_000_000_000;

impl Entry {
    pub(super) fn create(&self, client: &Client, host: &str) -> Call {
        let (event, source) = (&self.event, &*self.source);
        let level = if event.warning { "Warning" } else { "Normal" };
        let Some(action) = self.action else {
            let core = json!({
                "metadata": {"name": self.name()},
                "involvedObject": Reference::from(&event.regarding),
                "related": event.related.as_deref().map(Reference::from),
                "type": level,
                "reason": event.reason,
                "message": event.message,
                "source": {"component": source},
                "reportingComponent": source,
                "firstTimestamp": time(self.first, 0),
                "lastTimestamp": time(self.last, 0),
                "count": self.count,
            });
            return client.create(&self.collection(), &core);
        };
        let mut instance = [source, "-", host].concat();
        instance.truncate(instance.floor_char_boundary(LONGEST_INSTANCE));
        let v1 = EventV1 {
            metadata: Metadata { name: self.name() },
            event_time: self.first.into(),
            series: (self.count > 1).then(|| Series { count: self.count, last_observed_time: self.last.into() }),
            reporting_controller: source.into(),
            reporting_instance: instance,
            action: action.into(),
            reason: event.reason.into(),
            regarding: Reference::from(&event.regarding),
            related: event.related.as_deref().map(Reference::from),
            note: note(&event.message),
            level: level.into(),
        };
        client.request(Method::POST, &self.collection()).protobuf_body("events.k8s.io/v1", "Event", &v1)
    }

    pub(super) fn patch(&self, client: &Client) -> Call {
        let patch = match self.action {
            Some(_) => json!({"series": {"count": self.count, "lastObservedTime": time(self.last, 6)}}),
            None => json!({"count": self.count, "lastTimestamp": time(self.last, 0), "message": self.event.message}),
        };
        client.patch(&self.collection().name(&self.name()), Patch::Merge, &patch)
    }

    fn collection(&self) -> Path {
        let namespace = &*self.event.regarding.namespace;
        Path::new(if self.action.is_some() { "events.k8s.io" } else { "" }, "v1", "events")
            .namespace(if namespace.is_empty() { "default" } else { namespace })
    }

    fn name(&self) -> String {
        event_name(&self.event.regarding.name, self.first)
    }
}

/// An event's name must be a DNS subdomain, though its object's need not be.
fn event_name(object: &str, stamp: i64) -> String {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let name = format!("{object}.{stamp:x}");
    if name.len() <= LONGEST_NAME && object.split('.').all(is_label) { name } else { format!("event.{stamp:x}") }
}

fn note(message: &str) -> String {
    const CUT: &str = " ...";
    if message.len() <= LONGEST_NOTE {
        return message.into();
    }
    [&message[..message.floor_char_boundary(LONGEST_NOTE - CUT.len())], CUT].concat()
}

fn time(unix_nanos: i64, decimals: usize) -> String {
    format!("{:.decimals$}", Timestamp::from_nanosecond(unix_nanos.into()).unwrap_or_default())
}

#[derive(Message)]
struct EventV1 {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    event_time: MicroTime,
    #[prost(message, optional, tag = "3")]
    series: Option<Series>,
    #[prost(string, tag = "4")]
    reporting_controller: String,
    #[prost(string, tag = "5")]
    reporting_instance: String,
    #[prost(string, tag = "6")]
    action: String,
    #[prost(string, tag = "7")]
    reason: String,
    #[prost(message, required, tag = "8")]
    regarding: Reference,
    #[prost(message, optional, tag = "9")]
    related: Option<Reference>,
    #[prost(string, tag = "10")]
    note: String,
    #[prost(string, tag = "11")]
    level: String,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Series {
    #[prost(uint32, tag = "1")]
    count: u32,
    #[prost(message, required, tag = "2")]
    last_observed_time: MicroTime,
}

#[derive(Message)]
struct MicroTime {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int64, tag = "2")]
    nanos: i64,
}

impl From<i64> for MicroTime {
    fn from(unix_nanos: i64) -> Self {
        Self { seconds: unix_nanos / NANOS, nanos: unix_nanos % NANOS }
    }
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    uid: String,
    #[prost(string, tag = "5")]
    api_version: String,
}

impl From<&ObjectRef> for Reference {
    fn from(object: &ObjectRef) -> Self {
        Self {
            kind: String::from(&*object.kind),
            namespace: String::from(&*object.namespace),
            name: String::from(&*object.name),
            uid: object.uid.to_string(),
            api_version: String::from(&*object.api_version),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_notes_always_pass_validation() {
        assert_eq!(event_name("web-0.a", 255), "web-0.a.ff");
        for awkward in ["system:node", "", "a-", &"a".repeat(253)] {
            assert_eq!(event_name(awkward, 255), "event.ff");
        }
        assert_eq!(note(&"x".repeat(1024)), "x".repeat(1024));
        assert_eq!(note(&"x".repeat(1025)), "x".repeat(1020) + " ...");
        assert_eq!(note(&format!("x{}", "é".repeat(600))), format!("x{} ...", "é".repeat(509)));
    }
}
