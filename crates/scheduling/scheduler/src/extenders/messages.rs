//! What is sent to extenders, and what they answer.

use std::collections::{BTreeMap, HashMap, HashSet};

use model::Uid;
use placement::ExtenderVerdict;
use serde::{Deserialize, Serialize};
use serde_json::{Result, value::RawValue};

/// An extender's words end up in a pod's status.
const LONGEST_TEXT: usize = 1024;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Args<'a> {
    pub(super) pod: &'a RawValue,
    pub(super) nodes: Option<NodeList<'a>>,
    pub(super) node_names: Option<Vec<&'a str>>,
}

#[derive(Serialize)]
pub(super) struct NodeList<'a> {
    pub(super) items: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PreemptionArgs<'a> {
    pub(super) pod: &'a RawValue,
    pub(super) node_name_to_victims: Option<BTreeMap<&'a str, Victims<Box<RawValue>>>>,
    pub(super) node_name_to_meta_victims: Option<BTreeMap<&'a str, Victims<MetaPod>>>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Victims<P> {
    #[serde(rename = "Pods")]
    pub(super) pods: Vec<P>,
    #[serde(rename = "NumPDBViolations")]
    pub(super) budget_violations: usize,
}

#[derive(Serialize)]
pub(super) struct MetaPod {
    #[serde(rename = "UID")]
    pub(super) uid: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct BindingArgs<'a> {
    pub(super) pod_name: &'a str,
    pub(super) pod_namespace: &'a str,
    #[serde(rename = "PodUID")]
    pub(super) pod_uid: String,
    pub(super) node: &'a str,
}

#[derive(Debug, PartialEq)]
pub(super) struct Filtered {
    pub(super) accepted: HashSet<String>,
    pub(super) refused: HashMap<String, ExtenderVerdict>,
}

/// A reply that was understood, and either gives a result or the extender's own error.
type Answer<T> = std::result::Result<T, String>;

/// A JSON object as Go reads one: keys in any case, and null or absent for an empty value.
#[derive(Default, Deserialize)]
#[serde(transparent)]
struct Object<'a>(#[serde(borrow)] Option<BTreeMap<String, &'a RawValue>>);

impl<'a> Object<'a> {
    fn get<T: Deserialize<'a> + Default>(&self, name: &str) -> Result<T> {
        let found = self.0.iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map_or(Ok(None), |(_, value)| serde_json::from_str(value.get())).map(Option::unwrap_or_default)
    }

    fn error(&self) -> Result<Answer<()>> {
        let error: String = self.get("Error")?;
        Ok(if error.is_empty() { Ok(()) } else { Err(shorten(error)) })
    }
}

pub(super) fn shorten(mut text: String) -> String {
    if text.len() > LONGEST_TEXT {
        text.replace_range(text.floor_char_boundary(LONGEST_TEXT).., " ...");
    }
    text
}

pub(super) fn filtered(reply: &[u8], by_name: bool) -> Result<Answer<Filtered>> {
    let reply: Object = serde_json::from_slice(reply)?;
    let accepted = match reply.get::<Option<_>>("NodeNames")? {
        Some(names) if by_name => names,
        _ => {
            let nodes: Vec<Object> = reply.get::<Object>("Nodes")?.get("items")?;
            nodes.iter().map(|node| node.get::<Object>("metadata")?.get("name")).collect::<Result<_>>()?
        }
    };
    let mut refused = HashMap::new();
    for (key, unresolvable) in [("FailedNodes", false), ("FailedAndUnresolvableNodes", true)] {
        for (node, reason) in reply.get::<HashMap<String, String>>(key)? {
            refused.insert(node, ExtenderVerdict::Refused { reason: shorten(reason).into(), unresolvable });
        }
    }
    Ok(reply.error()?.map(|()| Filtered { accepted, refused }))
}

pub(super) fn scores(reply: &[u8]) -> Result<Vec<(String, i64)>> {
    let hosts: Option<Vec<Object>> = serde_json::from_slice(reply)?;
    hosts.iter().flatten().map(|host| Ok((host.get("Host")?, host.get("Score")?))).collect()
}

pub(super) fn victims(reply: &[u8]) -> Result<BTreeMap<String, Victims<Uid>>> {
    let nodes: BTreeMap<String, Object> = serde_json::from_slice::<Object>(reply)?.get("NodeNameToMetaVictims")?;
    let uid = |pod: &Object| pod.get::<String>("UID").map(|uid| Uid::from(uid.as_str()));
    let parse = |(node, victims): (String, Object)| {
        let pods = victims.get::<Vec<Object>>("Pods")?.iter().map(uid).collect::<Result<_>>()?;
        Ok((node, Victims { pods, budget_violations: victims.get("NumPDBViolations")? }))
    };
    nodes.into_iter().map(parse).collect()
}

pub(super) fn bound(reply: &[u8]) -> Result<Answer<()>> {
    serde_json::from_slice::<Object>(reply)?.error()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_in_any_case_and_null_is_empty() {
        let reply = br#"{"nodenames": ["a"], "NODES": {"items": [{"metadata": {"name": "b"}}]}, "error": null,
            "failedNodes": {"C": "busy", "d": "busy"}, "FailedAndUnresolvableNodes": {"d": "wrong"}}"#;
        let refusal = |reason: &str, unresolvable| ExtenderVerdict::Refused { reason: reason.into(), unresolvable };
        for (by_name, accepted) in [(true, "a"), (false, "b")] {
            let refused = [("C".into(), refusal("busy", false)), ("d".into(), refusal("wrong", true))].into();
            assert_eq!(filtered(reply, by_name).unwrap(), Ok(Filtered { accepted: [accepted.into()].into(), refused }));
        }
        assert_eq!(
            scores(br#"[{"host": "a", "score": 3}, {"Host": "b"}]"#).unwrap(),
            [("a".into(), 3), ("b".into(), 0)]
        );
        let chosen = victims(br#"{"nodeNameToMetaVictims": {"a": {"pods": [{"uid": "1"}]}, "b": null}}"#).unwrap();
        assert_eq!((&chosen["a"].pods[..], chosen["b"].pods.len()), (&[Uid::from("1")][..], 0));
        assert_eq!(bound(b"null").unwrap(), Ok(()));
    }

    #[test]
    fn garbage_is_refused_and_a_long_error_is_cut() {
        let deep = format!(r#"{{"NodeNames": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        for garbage in ["", "<html>", "[]", r#"{"NodeNames": "a"}"#, r#"{"Error": 5}"#, r#"{"NodeNames": ["a""#, &deep]
        {
            assert!(filtered(garbage.as_bytes(), true).is_err(), "{garbage:.40}");
        }
        let error = bound(format!(r#"{{"Error": "{}"}}"#, "€".repeat(2000)).as_bytes()).unwrap().unwrap_err();
        assert_eq!(error, format!("{} ...", "€".repeat(341)));
    }
}
