//! The objects and their history, and what each verb does to them. Synchronous.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use crate::{
    discovery::Discovery,
    history::History,
    json_patch,
    object::{Entry, Object, Written, with_version},
    patch,
    request::Request,
};

/// A write that is about to be made.
pub enum Operation<'a> {
    /// The object has its name and UID, and may still be changed.
    Create(&'a mut Value),
    Update {
        old: &'a Value,
        new: &'a Value,
    },
    Delete(&'a Value),
}

/// It is given the resource, such as `pods` or `replicasets.apps`.
pub(crate) type Admission = Box<dyn FnMut(&str, Operation<'_>) -> Result<(), Refusal> + Send>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into() }
    }
}

/// The resource, namespace and name.
pub(crate) type Key = (String, String, String);

pub(crate) struct Storage {
    objects: BTreeMap<Arc<Key>, Object>,
    pub(crate) history: History,
    /// With admission, the writes that have yet to be taken, and the version at which some last were.
    pub(crate) untaken: (Vec<Written>, usize),
    admission: Option<Admission>,
    pub(crate) changed: watch::Sender<()>,
    pub(crate) discovery: Discovery,
    started: (Timestamp, Instant),
}

impl Storage {
    pub(crate) fn new(now: Timestamp, admission: Option<Admission>) -> Self {
        let (objects, history, untaken, changed, discovery) = Default::default();
        Self { objects, history, untaken, admission, changed, discovery, started: (now, Instant::now()) }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.started.0 + self.started.1.elapsed()
    }

    /// One with admission stands in for a real cluster, which may be large.
    pub(crate) fn is_compact(&self) -> bool {
        self.admission.is_some()
    }

    /// The next write after `version` that a watch is to be shown, and its own version. Failing that, the latest version.
    pub(crate) fn after(&self, version: usize, resource: &str) -> Result<(Entry, usize), usize> {
        let mut later = self.history.after(version).filter(|(entry, _)| !self.is_compact() || entry.key.0 == resource);
        later.next().map(|(entry, version)| (entry.clone(), version)).ok_or(version.max(self.version()))
    }

    pub(crate) fn version(&self) -> usize {
        self.history.version()
    }

    pub(crate) fn serve(&mut self, request: &Request, body: Value, is_strategic: bool) -> Result<Value, Refusal> {
        if request.subresource.as_deref() == Some("scale") {
            return self.serve_scale(request, &body);
        }
        let Some(name) = &request.name else {
            return match request.method {
                Method::POST => self.create(request, body),
                Method::DELETE => self.delete_collection(request, &body),
                _ => Ok(self.list(request)),
            };
        };
        let key = (request.resource.clone(), request.namespace.clone(), name.clone());
        let not_found = || Refusal::new(404, "NotFound", format!("{} {name:?} not found", request.resource));
        let mut object = self.objects.get(&key).ok_or_else(not_found)?.value();
        match request.method {
            Method::PUT => self.update(key, request, &object, body),
            Method::PATCH => {
                let old = object.clone();
                match body {
                    Value::Array(operations) => json_patch::apply(&mut object, &operations)?,
                    body => patch::apply(&mut object, body, is_strategic),
                }
                if object["metadata"]["uid"] != old["metadata"]["uid"] {
                    return Err(Refusal::new(422, "Invalid", "metadata.uid: field is immutable"));
                }
                self.update(key, request, &old, object)
            }
            Method::DELETE => self.delete(key, object, &body),
            _ => Ok(object),
        }
    }

    fn list(&self, request: &Request) -> Value {
        let (version, objects) = self.select(request);
        let items = Value::from_iter(objects.values().map(Object::value));
        json!({"metadata": {"resourceVersion": version.to_string()}, "items": items})
    }

    /// The objects of a list, and the version that it is of.
    pub(crate) fn select(&self, request: &Request) -> (usize, BTreeMap<&Key, Object>) {
        let (resource, namespace) = (&request.resource, &request.namespace);
        let name = request.selected_name();
        let named =
            name.and_then(|name| self.objects.get_key_value(&(resource.clone(), namespace.clone(), name.into())));
        let from = self.objects.range((resource.clone(), namespace.clone(), String::new())..);
        let within = from.take_while(|(key, _)| key.0 == *resource && (namespace.is_empty() || key.1 == *namespace));
        let mut objects: BTreeMap<_, _> = match named {
            Some((key, object)) => [(&**key, object.clone())].into(),
            None => within.map(|(key, object)| (&**key, object.clone())).collect(),
        };
        objects.retain(|key, _| name.is_none_or(|name| key.2 == name));
        let exact = request.parameter("resourceVersionMatch").filter(|how| *how == "Exact");
        let version = exact.and_then(|_| request.parameter("resourceVersion")?.parse().ok()).unwrap_or(self.version());
        for (Entry { key, old, .. }, _) in self.history.after(version).rev() {
            objects.remove(&**key);
            objects.extend(old.clone().map(|old| (&**key, old)));
        }
        objects.retain(|key, object| object.is_selected(key, request));
        (version, objects)
    }

    /// One page of a large cluster's list, with its version and the token for the next. `None` if it is to come whole.
    ///
    /// The version is that of the resource's last write, which a watch that is up to date has reached already. A later
    /// page may be newer than its version, and a watch from there repeats the difference.
    pub(crate) fn page(&self, request: &Request) -> Option<(usize, Vec<Object>, String)> {
        let limit: usize = request.parameter("limit")?.parse().ok()?;
        if !self.is_compact() || request.has_selector() || request.parameter("resourceVersionMatch").is_some() {
            return None;
        }
        let token = serde_json::from_str(request.parameter("continue").unwrap_or_default());
        let first = || (self.history.version_of(&request.resource), request.namespace.clone(), String::new());
        let (version, namespace, name) = token.unwrap_or_else(|_| first());
        let from = self.objects.range((request.resource.clone(), namespace, name)..);
        let mut within = from.take_while(|(key, object)| object.is_selected(key, request));
        let objects = within.by_ref().take(limit.max(1)).map(|(_, object)| object.clone()).collect();
        let token = within.next().map(|(key, _)| json!([version, key.1, key.2]).to_string());
        Some((version, objects, token.unwrap_or_default()))
    }

    fn admit(&mut self, resource: &str, operation: Operation<'_>) -> Result<(), Refusal> {
        self.admission.as_mut().map_or(Ok(()), |admit| admit(resource, operation))
    }

    fn create(&mut self, request: &Request, mut object: Value) -> Result<Value, Refusal> {
        let (serial, metadata) = (self.version(), &object["metadata"]);
        let generated = metadata["generateName"].as_str().map(|prefix| format!("{prefix}{serial:05}"));
        let name = metadata["name"].as_str().map(String::from).or(generated);
        let name = name.ok_or_else(|| Refusal::new(422, "Invalid", "name or generateName is required"))?;
        let key = (request.resource.clone(), request.namespace.clone(), name);
        if self.objects.contains_key(&key) {
            return Err(Refusal::new(409, "AlreadyExists", format!("{} {:?} already exists", key.0, key.2)));
        }
        let metadata = json!({
            "name": key.2,
            "namespace": Some(&key.1).filter(|namespace| !namespace.is_empty()),
            "uid": format!("00000000-0000-4000-8000-{serial:012}"),
            "creationTimestamp": self.timestamp(0),
            "generation": object.get("spec").map(|_| 1),
        });
        patch::apply(&mut object, json!({"metadata": metadata}), false);
        self.admit(&key.0, Operation::Create(&mut object))?;
        Ok(self.store(key, Some(object)))
    }

    fn update(&mut self, key: Key, request: &Request, old: &Value, mut new: Value) -> Result<Value, Refusal> {
        check_preconditions(old, &new["metadata"])?;
        let kept = if request.subresource.as_ref().is_some_and(|it| it != "finalize") { "spec" } else { "status" };
        let generation = old["metadata"]["generation"].as_i64();
        let is_respecified = kept == "status" && new["spec"] != old["spec"];
        let mut metadata = json!({"generation": generation.map(|old| old + i64::from(is_respecified))});
        for field in ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"]
        {
            metadata[field] = old["metadata"][field].clone();
        }
        patch::apply(&mut new, json!({kept: null}), false);
        patch::apply(&mut new, json!({kept: old[kept], "metadata": metadata}), false);
        let owners = new["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if owners.filter(|owner| owner["controller"] == true).count() > 1 {
            return Err(Refusal::new(422, "Invalid", "only one reference can have Controller set to true"));
        }
        self.admit(&key.0, Operation::Update { old, new: &new })?;
        Ok(self.store_or_remove(key, old, new))
    }

    fn delete(&mut self, key: Key, old: Value, options: &Value) -> Result<Value, Refusal> {
        check_preconditions(&old, &options["preconditions"])?;
        self.admit(&key.0, Operation::Delete(&old))?;
        let mut finalizers = old["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        if let Some(policy) = options["propagationPolicy"].as_str() {
            finalizers.retain(|finalizer| finalizer != "foregroundDeletion" && finalizer != "orphan");
            let wanted = [("Foreground", "foregroundDeletion"), ("Orphan", "orphan")];
            finalizers.extend(wanted.iter().filter(|(name, _)| *name == policy).map(|(_, it)| Value::from(*it)));
        }
        let has_ended = matches!(old["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let is_graceful = key.0 == "pods" && old["spec"]["nodeName"].is_string() && !has_ended;
        let given = options["gracePeriodSeconds"].as_i64().or(old["spec"]["terminationGracePeriodSeconds"].as_i64());
        let grace = if is_graceful { given.unwrap_or(30) } else { 0 };
        let mut new = old.clone();
        if old["metadata"]["deletionGracePeriodSeconds"].as_i64().is_none_or(|earlier| grace < earlier) {
            let begins = old["metadata"]["deletionTimestamp"].is_null();
            let generation = old["metadata"]["generation"].as_i64().map(|old| old + i64::from(begins));
            let metadata = json!({
                "deletionTimestamp": self.timestamp(grace), "deletionGracePeriodSeconds": grace, "generation": generation,
            });
            patch::apply(&mut new, json!({"metadata": metadata}), false);
        }
        patch::apply(
            &mut new,
            json!({"metadata": {"finalizers": Some(finalizers).filter(|it| !it.is_empty())}}),
            false,
        );
        Ok(self.store_or_remove(key, &old, new))
    }

    fn delete_collection(&mut self, request: &Request, options: &Value) -> Result<Value, Refusal> {
        let list = self.list(request);
        for (key, object) in Vec::from_iter(self.select(request).1.into_iter().map(|(key, it)| (key.clone(), it))) {
            self.delete(key, object.value(), options)?;
        }
        Ok(list)
    }

    fn store_or_remove(&mut self, key: Key, old: &Value, new: Value) -> Value {
        // A namespace has finalizers in its spec too.
        let is_held = ["metadata", "spec"].iter().any(|part| new[part]["finalizers"].get(0).is_some());
        if new["metadata"]["deletionGracePeriodSeconds"] == 0 && !is_held {
            self.store(key, None)
        } else if new == *old {
            new
        } else {
            self.store(key, Some(new))
        }
    }

    /// Returns the object as it is, or last was, at its new version.
    pub(crate) fn store(&mut self, key: Key, new: Option<Value>) -> Value {
        let is_kept = new.is_some();
        let mut object = new.or_else(|| self.objects.get(&key).map(Object::value)).unwrap_or_default();
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        let new = is_kept.then(|| match self.is_compact() {
            true => Object::Text(object.to_string().into_bytes().into_boxed_slice().into()),
            false => Object::Tree(object.clone().into()),
        });
        let entry = self.replace(key, new);
        if self.is_compact() {
            self.untaken.0.push(entry.written());
        }
        object
    }

    pub(crate) fn load(&mut self, key: Key, json: &[u8]) -> Option<()> {
        let text = with_version(json, self.version() + 1)?;
        self.replace(key, Some(Object::Text(text)));
        Some(())
    }

    pub(crate) fn unload(&mut self, key: Key) -> Option<Bytes> {
        let text = self.objects.get(&key)?.text();
        self.replace(key, None);
        Some(text)
    }

    fn replace(&mut self, key: Key, new: Option<Object>) -> Entry {
        let (key, old) = self.objects.remove_entry(&key).map_or((key.into(), None), |(key, old)| (key, Some(old)));
        self.objects.extend(new.clone().map(|new| (key.clone(), new)));
        let entry = Entry { key, old, new, at: Instant::now() };
        self.history.push(entry.clone());
        self.changed.send_replace(());
        entry
    }

    fn timestamp(&self, seconds_ahead: i64) -> String {
        let second = self.now().as_second().saturating_add(seconds_ahead);
        Timestamp::from_second(second).unwrap_or(Timestamp::MAX).to_string()
    }
}

fn check_preconditions(object: &Value, given: &Value) -> Result<(), Refusal> {
    let fails = |field: &&str| given[field].is_string() && given[field] != object["metadata"][field];
    match ["uid", "resourceVersion"].into_iter().find(fails) {
        Some(field) => Err(Refusal::new(409, "Conflict", format!("the precondition on {field} failed"))),
        None => Ok(()),
    }
}
