//! The ControllerRevisions of a StatefulSet or a DaemonSet: one for each template that it has had.
//!
//! A revision is known by its content, never by its name. The rules are those of
//! `pkg/controller/history/controller_history.go`.

pub(crate) mod equivalence;
mod revision;
mod template;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use controller::{Controller, ErrorKind, ObjectKey, Queue, Result, Store, SyncContext, Watch, Watches, Write};
use model::{Metadata, NewMetadata, Owner, Parts, Record, RevisionData, Uid};
use ownership::{Dependents, pods::in_batches};
use serde_json::json;

use self::equivalence::{means_the_same, only_adds_fields};
pub(crate) use self::{
    revision::ControllerRevision,
    template::{NewPod, set_field},
};

/// The label by which a pod tells its revision.
pub(crate) const POD_REVISION_LABEL: &str = "controller-revision-hash";

/// A set's new revision is nearly always its own sync's. Whoever else makes one gets this long to finish editing the
/// history, since Kubernetes does not react to it at all.
const NEW_REVISION_DELAY: Duration = Duration::from_secs(60);

type Revision = Arc<ControllerRevision>;

pub(crate) trait KeepsHistory: Controller<Key = ObjectKey> {
    type Set: Owner;

    /// The label that holds a revision's hash.
    const HASH_LABEL: &'static str;

    fn history(&mut self) -> &mut History<Self::Set>;
}

pub(crate) struct History<S> {
    store: Store<ControllerRevision>,
    pub(crate) revisions: Dependents<S, ControllerRevision>,
    /// Revisions that were found to hold a template with other bytes. That cannot always be told again later.
    equivalent: HashMap<Uid, RevisionData>,
}

/// What a set says about its revisions.
pub(crate) struct Wanted<'a> {
    pub(crate) metadata: &'a Metadata,
    pub(crate) template: &'a RevisionData,
    pub(crate) collision_count: i32,
    /// The revision that the status names for this very generation.
    pub(crate) recorded: Option<&'a str>,
}

pub(crate) struct Revisions {
    /// Of the revision that holds the set's template.
    pub(crate) name: String,
    pub(crate) hash: String,
    pub(crate) collision_count: i32,
    /// The others, oldest first.
    pub(crate) older: Vec<Revision>,
}

impl<S: Owner> History<S> {
    pub(crate) fn new<C: KeepsHistory<Set = S>>(watches: &mut Watches<'_, C>) -> Self {
        let watch = Watch::<C, ControllerRevision>::new(Parts::NONE);
        let store = watches.add(watch.on_change(|state, queue, old, new| state.history().changed(queue, old, new)));
        Self { revisions: Dependents::new(&store, |_| true), store, equivalent: HashMap::new() }
    }

    fn changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Revision>, new: Option<&Revision>) {
        // A shadow must keep up with the real controller.
        if let (None, Some(new), None) = (old, new, queue.comparison())
            && let Some(owner) = new.meta.controller().filter(|owner| owner.kind == S::KIND)
        {
            let set = ObjectKey { namespace: new.meta.namespace.clone(), name: owner.name.clone() };
            return queue.add_after(set, NEW_REVISION_DELAY);
        }
        self.revisions.changed(queue, old, new);
        if let (Some(gone), None) = (old, new) {
            self.equivalent.remove(&gone.meta.uid);
        }
    }

    fn holds(&mut self, revision: &ControllerRevision, wanted: &Wanted<'_>) -> bool {
        let Wanted { template, recorded, .. } = *wanted;
        if revision.data == *template || self.equivalent.get(&revision.meta.uid) == Some(template) {
            return true;
        }
        // If nobody has changed the spec since the revision was recorded, whatever it has gained is the server's.
        let holds = means_the_same(&revision.data, template)
            || (recorded == Some(&revision.meta.name) && only_adds_fields(&revision.data, template));
        if holds {
            self.equivalent.insert(revision.meta.uid.clone(), template.clone());
        }
        holds
    }
}

/// A revision without the label is known by its name, as Kubernetes would label it.
pub(crate) fn hash_of<C: KeepsHistory>(revision: &ControllerRevision) -> &str {
    revision.labels.get_str(C::HASH_LABEL).map_or(&revision.meta.name, |hash| hash.as_str())
}

/// Makes the set's template its newest revision. `None` if the set turns out to be gone or going.
pub(crate) async fn record<C: KeepsHistory>(
    cx: &SyncContext<C>,
    set: &Arc<C::Set>,
    wanted: Wanted<'_>,
) -> Result<Option<Revisions>> {
    let candidates = cx.state(|state| state.history().revisions.candidates(set));
    let Some(mut all) = ownership::claim(cx, set, candidates, |_| true).await? else { return Ok(None) };
    all.sort_by(|a, b| (a.number, a.created, &a.meta.name).cmp(&(b.number, b.created, &b.meta.name)));
    let next = all.last().map_or(1, |newest| newest.number.saturating_add(1));
    let found = cx.state(|state| all.iter().rposition(|revision| state.history().holds(revision, &wanted)));
    if let Some(index) = found
        && (index + 1 == all.len() || renumber(cx, &all[index], next).await?)
    {
        let newest = all.remove(index);
        let (name, hash) = (newest.meta.name.to_string(), hash_of::<C>(&newest).into());
        return Ok(Some(Revisions { name, hash, collision_count: wanted.collision_count, older: all }));
    }
    create(cx, &**set, &wanted, next, all).await.map(Some)
}

/// False if the server refuses, as it does when it would encode the data differently from whoever wrote it.
async fn renumber<C: Controller>(cx: &SyncContext<C>, revision: &ControllerRevision, number: i64) -> Result<bool> {
    let action = format!("make it revision {number}");
    match cx.write(Write::merge_patch(revision, json!({"revision": number}), action)).await {
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

async fn create<C: KeepsHistory>(
    cx: &SyncContext<C>,
    set: &C::Set,
    wanted: &Wanted<'_>,
    number: i64,
    older: Vec<Revision>,
) -> Result<Revisions> {
    let (meta, mut collision_count) = (set.meta(), wanted.collision_count);
    loop {
        let hash = revision::hash(wanted.template, collision_count);
        let name = revision::name(&meta.name, &hash);
        match cx.state(|state| state.history().store.get(&meta.namespace, &name)) {
            // An earlier set of this name left it. It will be orphaned, or collected and made again.
            Some(taken)
                if means_the_same(&taken.data, wanted.template) && older.iter().all(|own| own.meta.name != name) => {}
            Some(_) if collision_count < i32::MAX => {
                collision_count += 1;
                continue;
            }
            _ => {
                let mut labels = NewPod::new(set, wanted.template).metadata.labels;
                labels.insert(C::HASH_LABEL.into(), hash.clone());
                let metadata = NewMetadata {
                    name: name.clone(),
                    labels,
                    annotations: wanted.metadata.annotations(),
                    owner_references: vec![(&set.controller_reference()).into()],
                    ..NewMetadata::default()
                };
                let object = revision::encode(metadata, wanted.template, number);
                cx.write(Write::create::<ControllerRevision>(meta, object, format!("create revision {number}")))
                    .await?;
            }
        }
        return Ok(Revisions { name, hash, collision_count, older });
    }
}

pub(crate) async fn delete<C: Controller>(cx: &SyncContext<C>, revisions: Vec<Revision>) -> Result<()> {
    in_batches(revisions, |revision| async move {
        if revision.meta.deleting {
            return Ok(());
        }
        match cx.write(Write::delete(&*revision, "delete the revision")).await {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    })
    .await
}
