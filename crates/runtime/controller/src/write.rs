//! A write as plain data, with its preconditions. There are few kinds, so that the simulator can be faithful.

use std::borrow::Cow;

use client::{Call, Client, DeleteOptions, Method, Patch, Path, Propagation};
use model::{Encoded, Kind, Meta, Name, Resource, Text, Uid};
use serde_json::Value;

/// Each constructor takes `action`, which says what the write does in words that can follow "would".
#[derive(Clone, Debug)]
#[must_use]
pub struct Write {
    pub(crate) resource: Resource,
    pub(crate) namespace: Text,
    /// Of the object that is written or, for a create, of its owner.
    pub(crate) name: Name,
    pub(crate) uid: Uid,
    pub(crate) action: Cow<'static, str>,
    pub(crate) operation: Operation,
}

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Create(Encoded),
    UpdateStatus(Encoded),
    Patch(Value),
    PatchStatus(Value),
    Delete(DeleteOptions),
}

impl Write {
    /// Creates an object that `owner` controls, in its namespace.
    pub fn create<R: Kind>(owner: &Meta, object: Encoded, action: impl Into<Cow<'static, str>>) -> Self {
        Self::new::<R>(owner, action, Operation::Create(object))
    }

    /// Replaces the status. The resource version in `object` is a precondition.
    pub fn update_status<R: Kind>(record: &R, object: Encoded, action: impl Into<Cow<'static, str>>) -> Self {
        Self::new::<R>(record.meta(), action, Operation::UpdateStatus(object))
    }

    /// A strategic merge patch, which only the object with this UID takes.
    pub fn patch<R: Kind>(record: &R, mut patch: Value, action: impl Into<Cow<'static, str>>) -> Self {
        patch["metadata"]["uid"] = record.meta().uid.to_string().into();
        Self::new::<R>(record.meta(), action, Operation::Patch(patch))
    }

    /// A JSON merge patch of the status, which only the object with this UID takes.
    pub fn patch_status<R: Kind>(record: &R, status: Value, action: impl Into<Cow<'static, str>>) -> Self {
        let patch = serde_json::json!({"metadata": {"uid": record.meta().uid.to_string()}, "status": status});
        Self::new::<R>(record.meta(), action, Operation::PatchStatus(patch))
    }

    /// Deletes the object with this UID.
    pub fn delete<R: Kind>(record: &R, action: impl Into<Cow<'static, str>>) -> Self {
        Self::new::<R>(record.meta(), action, Operation::Delete(DeleteOptions::default().uid(&record.meta().uid)))
    }

    /// Makes a patch or a delete conditional on the object being unchanged.
    pub fn at_version(mut self, version: &str) -> Self {
        match &mut self.operation {
            Operation::Patch(patch) | Operation::PatchStatus(patch) => {
                patch["metadata"]["resourceVersion"] = version.into()
            }
            Operation::Delete(options) => *options = std::mem::take(options).resource_version(version),
            Operation::Create(_) | Operation::UpdateStatus(_) => {}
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

    fn new<R: Kind>(meta: &Meta, action: impl Into<Cow<'static, str>>, operation: Operation) -> Self {
        let (namespace, name, uid) = (meta.namespace.clone(), meta.name.clone(), meta.uid.clone());
        Self { resource: R::RESOURCE, namespace, name, uid, action: action.into(), operation }
    }

    pub(crate) fn object(&self) -> crate::ObjectKey {
        crate::ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub(crate) fn request(&self, client: &Client) -> Call {
        let collection = Path::from(self.resource).namespace(&self.namespace);
        match &self.operation {
            Operation::Create(object) => client.request(Method::POST, &collection).encoded_body(object),
            Operation::UpdateStatus(object) => {
                client.request(Method::PUT, &collection.name(&self.name).subresource("status")).encoded_body(object)
            }
            Operation::Patch(patch) => client.patch(&collection.name(&self.name), Patch::Strategic, patch),
            Operation::PatchStatus(patch) => {
                client.patch(&collection.name(&self.name).subresource("status"), Patch::Merge, patch)
            }
            Operation::Delete(options) => client.delete(&collection.name(&self.name), options),
        }
    }
}
