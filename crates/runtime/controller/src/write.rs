//! A write as plain data, with its preconditions. There are few kinds, so that the simulator can be faithful.

use std::{borrow::Cow, fmt};

use client::{Call, Client, DeleteOptions, Method, Patch, Path, Propagation};
use model::{Encoded, Kind, Meta, Resource, Uid};
use serde_json::{Value, json};

use crate::ObjectKey;

/// The object of a write: a record of a fixed kind, or any object of a collection.
#[derive(Clone, Debug)]
pub struct Target {
    /// Set if a source may show it.
    pub(crate) resource: Option<Resource>,
    collection: Path,
    /// For a create, these are its owner's.
    pub(crate) object: ObjectKey,
    pub(crate) uid: Uid,
}

impl Target {
    /// An object of a resource that discovery found. The key's next sync does not wait for a watch to show the write.
    pub fn any(collection: Path, object: &Meta) -> Self {
        Self { resource: None, collection, object: object.into(), uid: object.uid.clone() }
    }

    /// An object of a fixed kind whose record is not at hand.
    pub fn of<R: Kind>(object: &Meta) -> Self {
        Self { resource: Some(R::RESOURCE), ..Self::any(Path::of::<R>(), object) }
    }
}

impl<R: Kind> From<&R> for Target {
    fn from(record: &R) -> Self {
        Self::of::<R>(record.meta())
    }
}

type Action = Cow<'static, str>;

/// Each constructor takes `action`, which says what the write does in words that can follow "would".
#[derive(Clone)]
#[must_use]
pub struct Write {
    pub(crate) target: Target,
    subresource: Option<&'static str>,
    pub(crate) action: Action,
    pub(crate) operation: Operation,
}

/// The body may be a Secret's.
impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("target", &self.target).field("action", &self.action).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) enum Operation {
    Create(Encoded),
    Update(Encoded),
    /// With its field manager.
    Apply(&'static str, Value),
    DeleteCollection,
    Patch(Patch, Value),
    Delete(DeleteOptions),
}

impl Write {
    /// Creates an object in `owner`'s namespace. For one that nothing controls, `owner` has no UID.
    pub fn create<R: Kind>(owner: &Meta, object: Encoded, action: impl Into<Action>) -> Self {
        Self::new(Target::of::<R>(owner), action, Operation::Create(object))
    }

    /// Replaces the object. The resource version in `object` is a precondition.
    pub fn update(target: impl Into<Target>, object: Encoded, action: impl Into<Action>) -> Self {
        Self::new(target.into(), action, Operation::Update(object))
    }

    pub fn update_status(target: impl Into<Target>, object: Encoded, action: impl Into<Action>) -> Self {
        Self::update(target, object, action).subresource("status")
    }

    /// A forced server-side apply, which only the object with this UID takes. `fields` has the `apiVersion` and `kind`,
    /// and everything that `manager` is to own.
    pub fn apply(
        target: impl Into<Target>,
        manager: &'static str,
        mut fields: Value,
        action: impl Into<Action>,
    ) -> Self {
        let target = target.into();
        require(&mut fields, "name", &target.object.name);
        require(&mut fields, "uid", &target.uid.to_string());
        Self::new(target, action, Operation::Apply(manager, fields))
    }

    /// Deletes all of a resource in a namespace, with dependents in the background. It can have no precondition.
    pub fn delete_collection(collection: Path, namespace: &Meta, action: impl Into<Action>) -> Self {
        let contents = Meta { namespace: (&*namespace.name).into(), uid: namespace.uid.clone(), ..Meta::default() };
        Self::new(Target::any(collection, &contents), action, Operation::DeleteCollection)
    }

    /// A strategic merge patch, which only the object with this UID takes.
    pub fn patch(target: impl Into<Target>, patch: Value, action: impl Into<Action>) -> Self {
        Self::patching(target.into(), Patch::Strategic, patch, action)
    }

    /// A JSON merge patch, which only the object with this UID takes.
    pub fn merge_patch(target: impl Into<Target>, patch: Value, action: impl Into<Action>) -> Self {
        Self::patching(target.into(), Patch::Merge, patch, action)
    }

    /// RFC 6902 operations, which only the object with this UID takes.
    pub fn json_patch(target: impl Into<Target>, operations: Vec<Value>, action: impl Into<Action>) -> Self {
        Self::patching(target.into(), Patch::Json, operations.into(), action)
    }

    pub fn patch_status(target: impl Into<Target>, status: Value, action: impl Into<Action>) -> Self {
        Self::merge_patch(target, json!({"status": status}), action).subresource("status")
    }

    /// Deletes the object with this UID.
    pub fn delete(target: impl Into<Target>, action: impl Into<Action>) -> Self {
        let target = target.into();
        let options = DeleteOptions::default().uid(&target.uid);
        Self::new(target, action, Operation::Delete(options))
    }

    pub fn subresource(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    /// For a kind that the server has in [another version](crate::Served) than its record names.
    pub fn in_version(mut self, version: &str) -> Self {
        if let Some(Resource { group, plural, .. }) = self.target.resource {
            self.target.collection = Path::new(group, version, plural);
        }
        self
    }

    /// Makes a patch or a delete conditional on the object being unchanged.
    pub fn at_version(mut self, version: &str) -> Self {
        match &mut self.operation {
            Operation::Patch(_, patch) | Operation::Apply(_, patch) => require(patch, "resourceVersion", version),
            Operation::Delete(options) => *options = std::mem::take(options).resource_version(version),
            Operation::Create(_) | Operation::Update(_) | Operation::DeleteCollection => {}
        }
        self
    }

    /// Says what a delete does to dependents.
    pub fn propagation(mut self, policy: Propagation) -> Self {
        if let Operation::Delete(options) = &mut self.operation {
            *options = std::mem::take(options).propagation(policy);
        }
        self
    }

    /// Gives a delete this grace period in place of the object's own. Zero does not wait for a pod's kubelet.
    pub fn grace_period(mut self, seconds: u32) -> Self {
        if let Operation::Delete(options) = &mut self.operation {
            *options = std::mem::take(options).grace_period(seconds);
        }
        self
    }

    fn new(target: Target, action: impl Into<Action>, operation: Operation) -> Self {
        Self { target, subresource: None, action: action.into(), operation }
    }

    fn patching(target: Target, how: Patch, mut patch: Value, action: impl Into<Action>) -> Self {
        require(&mut patch, "uid", &target.uid.to_string());
        Self::new(target, action, Operation::Patch(how, patch))
    }

    /// Without a name, so that it stands for the writes that one webhook sees.
    pub(crate) fn kind(&self) -> impl std::hash::Hash {
        (&self.target.collection, self.subresource, std::mem::discriminant(&self.operation))
    }

    pub(crate) fn request(&self, client: &Client) -> Call {
        let Target { collection, object, .. } = &self.target;
        let collection = collection.clone().namespace(&object.namespace);
        let named =
            |collection: Path| self.subresource.into_iter().fold(collection.name(&object.name), Path::subresource);
        match &self.operation {
            Operation::Create(object) => client.request(Method::POST, &collection).encoded_body(object),
            Operation::Update(object) => client.request(Method::PUT, &named(collection)).encoded_body(object),
            Operation::Apply(manager, fields) => (client.request(Method::PATCH, &named(collection)))
                .query("fieldManager", manager)
                .query("force", true)
                .body("application/apply-patch+yaml", fields.to_string()),
            Operation::DeleteCollection => {
                client.delete(&collection, &DeleteOptions::default().propagation(Propagation::Background))
            }
            Operation::Patch(how, patch) => client.patch(&named(collection), *how, patch),
            Operation::Delete(options) => client.delete(&named(collection), options),
        }
    }
}

/// The server takes a UID or a version in the patched object as a precondition.
fn require(patch: &mut Value, field: &str, value: &str) {
    match patch {
        Value::Array(operations) => {
            operations.insert(0, json!({"op": "add", "path": format!("/metadata/{field}"), "value": value}));
        }
        _ => patch["metadata"][field] = value.into(),
    }
}
