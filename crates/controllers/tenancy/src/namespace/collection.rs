//! One resource's objects in one namespace: listing them, deleting them, and waiting for them to go.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use anyhow::{Context, Result, ensure};
use client::Change;
use controller::{ApiResource, Error, ErrorKind, Path, Propagation, Target, Write};
use model::{Format, Meta, Namespace, Parts, Pod, Record, Text};

use super::Cx;

const PAGE_SIZE: usize = 500;
const METHOD_NOT_ALLOWED: Option<u16> = Some(405);
/// A delete in the background takes these off.
const COLLECTOR_FINALIZERS: [&str; 2] = ["orphan", "foregroundDeletion"];

pub(super) struct Collection {
    /// `pods` or `jobs.batch`.
    pub(super) name: String,
    /// Across all namespaces.
    path: Path,
    can_list: bool,
    can_delete_at_once: bool,
}

/// The objects that a consistent list showed.
pub(super) struct Remaining {
    pub(super) resource: String,
    pub(super) count: usize,
    /// How many objects each finalizer holds.
    pub(super) finalizers: BTreeMap<Text, usize>,
    path: Path,
    version: String,
}

pub(super) struct Listed {
    pub(super) meta: Meta,
    /// It was deleted with a grace period, so it waits for its kubelet.
    is_graceful: bool,
}

model::messages! {
    struct Object {
        #[prost(message, required, tag = "1")] metadata: Metadata,
    }

    struct Metadata {
        #[prost(int64, optional, tag = "10")] deletion_grace_period_seconds: Option<i64>,
    }
}

impl Listed {
    /// An object with neither grace nor finalizers may be left from a delete that the server did not finish.
    fn needs_delete(&self) -> bool {
        let Self { meta, is_graceful } = self;
        let is_held = !meta.finalizers.is_empty() && !COLLECTOR_FINALIZERS.iter().any(|it| meta.has_finalizer(it));
        !meta.deleting || !(is_held || *is_graceful)
    }
}

impl From<&ApiResource> for Collection {
    fn from(resource: &ApiResource) -> Self {
        Self {
            name: resource.to_string(),
            path: resource.path(),
            can_list: resource.supports(&["list"]),
            can_delete_at_once: resource.supports(&["deletecollection"]),
        }
    }
}

impl Collection {
    pub(super) fn pods() -> Self {
        Self { name: "pods".into(), path: Path::of::<Pod>(), can_list: true, can_delete_at_once: true }
    }

    /// Deletes what there is, and returns what has yet to go. An empty collection costs one request.
    pub(super) async fn clear(&self, cx: &Cx, namespace: &Meta) -> Result<Option<Remaining>> {
        if !self.can_list {
            if self.can_delete_at_once {
                self.delete(cx, namespace).await?;
            }
            return Ok(None);
        }
        let remaining = match self.survey(cx, namespace, Listed::needs_delete).await? {
            Some(remaining) => remaining,
            None => {
                self.delete(cx, namespace).await?;
                let remaining = self.survey(cx, namespace, |object| !object.meta.deleting).await?;
                remaining.context("some objects outlived their deletion")?
            }
        };
        Ok(Some(remaining).filter(|it| it.count > 0))
    }

    /// Counts the objects, or gives up with `None` at the first for which `stops` holds.
    async fn survey(&self, cx: &Cx, namespace: &Meta, stops: impl Fn(&Listed) -> bool) -> Result<Option<Remaining>> {
        let path = self.path.clone().namespace(&namespace.name);
        let (mut count, mut finalizers) = (0, BTreeMap::new());
        let listed = list(cx, &path, |object| {
            count += 1;
            object.meta.finalizers.iter().for_each(|finalizer| *finalizers.entry(finalizer.clone()).or_default() += 1);
            if stops(&object) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let version = match listed.await {
            // Despite what discovery says, the resource stores nothing.
            Err(error) if error.downcast_ref().is_some_and(|it: &Error| it.code() == METHOD_NOT_ALLOWED) => {
                Some(String::new())
            }
            version => version?,
        };
        Ok(version.map(|version| Remaining { resource: self.name.clone(), count, finalizers, path, version }))
    }

    async fn delete(&self, cx: &Cx, namespace: &Meta) -> Result<()> {
        let action = format!("delete the namespace's {}", self.name);
        if self.can_delete_at_once {
            confirm(cx, namespace).await?;
            match cx.write(Write::delete_collection(self.path.clone(), namespace, action.clone())).await {
                Err(error) if error.code() == METHOD_NOT_ALLOWED || error.kind() == ErrorKind::UnknownPath => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        if !self.can_list {
            return Ok(());
        }
        let mut objects = Vec::new();
        let collect = |object: Listed| {
            objects.extend(object.needs_delete().then_some(object.meta));
            ControlFlow::Continue(())
        };
        list(cx, &self.path.clone().namespace(&namespace.name), collect).await?;
        confirm(cx, namespace).await?;
        // An object that cannot be deleted keeps no other.
        let mut outcome = Ok(());
        for object in objects {
            let delete = Write::delete(Target::any(self.path.clone(), &object), action.clone());
            match cx.write(delete.propagation(Propagation::Background)).await {
                Err(error) if !error.is_not_found() => outcome = Err(error.into()),
                _ => {}
            }
        }
        outcome
    }
}

impl Remaining {
    /// Resolves to true once all of them have gone, and to false if they cannot be watched for that long.
    pub(super) async fn gone(&self, cx: &Cx, patience: Duration) -> bool {
        let request = cx.get(&self.path).query("resourceVersion", &self.version).timeout(patience);
        let Ok(mut watch) = request.watch(Format::Metadata).await else { return false };
        let mut left = self.count;
        while left > 0 {
            let Ok(Some((change, _))) = watch.next().await else { return false };
            left -= usize::from(change == Change::Deleted);
        }
        true
    }
}

/// Deleting a collection takes no precondition, so this stands between the list and the delete. Without it, a namespace
/// that was finalized by hand and made again would lose its new content.
async fn confirm(cx: &Cx, namespace: &Meta) -> Result<()> {
    let live = cx.get_named::<Namespace>("", &namespace.name, Parts::NONE).await?;
    ensure!(live.is_some_and(|live| live.record.meta.uid == namespace.uid), "the namespace is gone");
    Ok(())
}

/// Shows `each` every object of a consistent list. Returns the list's version, unless `each` broke off.
pub(super) async fn list(
    cx: &Cx,
    path: &Path,
    mut each: impl FnMut(Listed) -> ControlFlow<()>,
) -> Result<Option<String>> {
    let mut token = String::new();
    loop {
        let mut items =
            cx.get(path).query("limit", PAGE_SIZE).query("continue", &token).items(Format::Metadata).await?;
        while let Some(object) = items.next().await? {
            let meta = Meta::decode(items.encoding(), &object)?.record;
            let is_graceful = meta.deleting
                && model::decode::<Object>(items.encoding(), &object)?.metadata.deletion_grace_period_seconds > Some(0);
            if each(Listed { meta, is_graceful }).is_break() {
                return Ok(None);
            }
        }
        token.clone_from(&items.list_meta().continue_token);
        if token.is_empty() {
            return Ok(Some(items.list_meta().resource_version.clone()));
        }
    }
}
