//! The dependents of one kind of owner: which it has, and which it must adopt or release.
//!
//! The rules are those of `pkg/controller/controller_ref_manager.go`.

use std::{marker::PhantomData, sync::Arc};

use controller::{Controller, Index, Key, ObjectKey, Queue, Result, Store, SyncContext, Write};
use futures::future::join_all;
use model::{Dependent, NewOwnerRef, Owner, Uid};
use serde_json::json;

use crate::{ByLabels, BySelector};

/// A controller passes the changes of both kinds on to this, from [`Watch::on_change`](controller::Watch::on_change).
pub struct Dependents<O, D> {
    owners: BySelector,
    by_owner: Index<Uid, D>,
    orphans: ByLabels<D>,
    counts: fn(&D) -> bool,
    kind: PhantomData<fn(O)>,
}

impl<O: Owner, D: Dependent> Dependents<O, D> {
    /// Only the dependents that it `counts` are found, adopted or released.
    pub fn new(store: &Store<D>, counts: fn(&D) -> bool) -> Self {
        let owner_of = move |dependent: &D| {
            let owner = dependent.meta().controller().filter(|owner| counts(dependent) && owner.kind == O::KIND);
            owner.map(|owner| owner.uid.clone())
        };
        let orphans = ByLabels::only(store, move |dependent| counts(dependent) && is_orphan(dependent));
        Self { owners: BySelector::default(), by_owner: store.index(owner_of), orphans, counts, kind: PhantomData }
    }

    /// Whether [`Self::changed`] can have any use for the dependent.
    pub fn concerns(dependent: &D) -> bool {
        dependent.meta().controller().is_none_or(|owner| owner.kind == O::KIND)
    }

    pub fn owner_changed(&mut self, old: Option<&Arc<O>>, new: Option<&Arc<O>>) {
        if let Some(owner) = new.or(old) {
            self.owners.set(owner.meta(), new.map(|owner| owner.selector()));
        }
    }

    /// Enqueues the dependent's owners, past and present, and those that may now adopt it.
    pub fn changed<K: Key + From<ObjectKey>>(&self, queue: &mut Queue<K>, old: Option<&Arc<D>>, new: Option<&Arc<D>>) {
        for meta in old.into_iter().chain(new).map(|dependent| dependent.meta()) {
            if let Some(owner) = meta.controller().filter(|owner| owner.kind == O::KIND) {
                queue.add(ObjectKey { namespace: meta.namespace.clone(), name: owner.name.clone() });
            }
        }
        let is_adoptable = |dependent: &&Arc<D>| (self.counts)(dependent) && is_orphan(&***dependent);
        if let Some(new) = new.filter(is_adoptable).filter(|_| queue.is_active())
            && old.filter(is_adoptable).is_none_or(|old| old.labels() != new.labels())
        {
            self.owners.selecting(&new.meta().namespace, new.labels()).into_iter().for_each(|owner| queue.add(owner));
        }
    }

    /// Those that name the owner as their controller. One in another namespace can name any UID, and is left out.
    pub fn of(&self, owner: &O) -> Vec<Arc<D>> {
        let mut dependents = self.by_owner.get(&owner.meta().uid);
        dependents.retain(|dependent| dependent.meta().namespace == owner.meta().namespace);
        dependents
    }

    /// What [`claim`] takes: those that the owner has, and the orphans that it selects.
    pub fn candidates(&self, owner: &O) -> Vec<Arc<D>> {
        let mut candidates = self.of(owner);
        candidates.extend(self.orphans_for(owner));
        candidates
    }

    pub fn orphans_for(&self, owner: &O) -> Vec<Arc<D>> {
        self.orphans.selected_by(&owner.meta().namespace, owner.selector())
    }
}

fn is_orphan(dependent: &impl Dependent) -> bool {
    dependent.meta().controller().is_none() && !dependent.meta().deleting
}

/// Releases the candidates that are no longer selected or no longer `belong`, and adopts the orphans that are and do.
///
/// Returns what the owner then has, or `None` if the server's owner is gone or going and the watch has yet to say so.
pub async fn claim<C: Controller, O: Owner, D: Dependent>(
    cx: &SyncContext<C>,
    owner: &Arc<O>,
    candidates: Vec<Arc<D>>,
    belongs: impl Fn(&D) -> bool,
) -> Result<Option<Vec<Arc<D>>>> {
    let (mut kept, mut strays, mut orphans) = (Vec::new(), Vec::new(), Vec::new());
    for it in candidates {
        match (it.meta().controller().is_some(), owner.selector().matches(it.labels()) && belongs(&it)) {
            (true, true) => kept.push(it),
            (true, false) => strays.push(it),
            (false, true) => orphans.push(it),
            (false, false) => {}
        }
    }
    if owner.meta().deleting || (strays.is_empty() && orphans.is_empty()) {
        return Ok(Some(kept));
    }
    let set_owner = async |dependent: &D, reference, finalizers: &str, verb| {
        let mut patch = json!({"metadata": {"ownerReferences": [reference]}});
        if let Some(finalizer) = O::FINALIZER {
            patch["metadata"][finalizers] = json!([finalizer]);
        }
        match cx.write(Write::patch(dependent, patch, format!("{verb} the {}", D::NOUN))).await {
            Err(error) if error.is_not_found() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    };
    let release = json!({"$patch": "delete", "uid": owner.meta().uid.to_string()});
    let released = join_all(
        strays.iter().map(|stray| set_owner(stray, &release, "$deleteFromPrimitiveList/finalizers", "release")),
    )
    .await;
    released.into_iter().collect::<Result<Vec<_>>>()?;
    if orphans.is_empty() {
        return Ok(Some(kept));
    }

    // An owner that was deleted with the orphan policy must not take its dependents back, only to have them collected.
    if cx.get_live(owner).await?.is_none_or(|live| live.record.meta().deleting) {
        return Ok(None);
    }
    let adoption = json!(NewOwnerRef::from(&owner.controller_reference()));
    let adopted = join_all(orphans.iter().map(|orphan| set_owner(orphan, &adoption, "finalizers", "adopt"))).await;
    for (orphan, adopted) in orphans.into_iter().zip(adopted) {
        kept.extend(adopted?.then_some(orphan));
    }
    Ok(Some(kept))
}
