//! What the two controllers that write EndpointSlices share: finding their own, planning, and writing.

mod plan;

use std::{sync::Arc, time::Duration};

use controller::{Controller, Index, ObjectKey, Queue, Result, Store, SyncContext, Write};
use futures::future::join_all;
use jiff::Timestamp;
use model::{Encoding, Meta, NewMetadata, OwnerRef, Parts, Record};

pub(crate) use self::plan::{Draft, Plan, Template};
use crate::recent_writes::{REPAIR_DELAY, RecentWrites};
use crate::records::{Base, EndpointSlice, SliceContent, SliceManager};

/// The slices of one manager.
pub(crate) struct Slices {
    manager: SliceManager,
    store: Store<EndpointSlice>,
    by_service: Index<ObjectKey, EndpointSlice>,
    delay: Duration,
    pub(crate) recent: RecentWrites<SliceContent>,
}

impl Slices {
    pub(crate) fn new(store: Store<EndpointSlice>, manager: SliceManager, batch_period: Duration) -> Self {
        let by_service = store.index(move |slice: &EndpointSlice| slice.service(manager));
        Self { manager, store, by_service, delay: batch_period.max(REPAIR_DELAY), recent: RecentWrites::new() }
    }

    pub(crate) fn changed(
        &self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<EndpointSlice>>,
        new: Option<&Arc<EndpointSlice>>,
    ) {
        let [old, new] = [old, new].map(|slice| slice?.service(self.manager));
        let left = old.filter(|old| Some(old) != new.as_ref());
        left.into_iter().chain(new).for_each(|key| queue.add_after(key, self.delay));
    }

    /// The Service of each.
    pub(crate) fn services(&self) -> Vec<ObjectKey> {
        self.store.all().iter().filter_map(|slice| slice.service(self.manager)).collect()
    }

    /// A plan with those of one Service that are not being deleted.
    pub(crate) fn plan(&self, service: &ObjectKey) -> Plan {
        let mut slices = self.by_service.get(service);
        slices.retain(|slice| !slice.meta().deleting);
        slices.sort_by(|a, b| a.meta().name.cmp(&b.meta().name));
        Plan::new(slices)
    }
}

pub(crate) trait WritesSlices: Controller<Key = ObjectKey> {
    /// The kind that owns its slices, in the core group.
    const OWNER: &'static str;

    fn slices(&mut self) -> &mut Slices;
}

/// Carries out a plan. Slices are deleted last, once their endpoints are in place elsewhere.
pub(crate) async fn write<C: WritesSlices>(
    cx: &SyncContext<C>,
    owner: &Meta,
    encoding: Encoding,
    Plan { mut drafts, surplus, .. }: Plan,
    trigger: Option<Timestamp>,
) -> Result<()> {
    let key = &ObjectKey::from(owner);
    // The garbage collector would delete a new slice of an owner that is going.
    drafts.retain(|draft| draft.is_changed() && (draft.existing.is_some() || !owner.deleting));
    let (mut sent, mut due) = (Vec::new(), Vec::new());
    for draft in drafts {
        let version = draft.existing.as_ref().map(|slice| slice.stored.version.clone());
        match version.filter(|version| cx.state(|state| state.slices().recent.was_sent(key, version, &draft.content))) {
            Some(version) => sent.push((version, draft.content)),
            None => due.push(draft),
        }
    }

    let send = |Draft { existing, content }: &Draft| {
        let write = match existing {
            Some(slice) => {
                let action = format!("leave {} endpoints in the slice", content.endpoints.len());
                Write::update(&**slice, content.encode(Base::Stored(&slice.stored), trigger), action)
            }
            None => {
                let slice = content.encode(Base::New(encoding, new_metadata(C::OWNER, owner)), trigger);
                Write::create::<EndpointSlice>(owner, slice, "create an EndpointSlice")
            }
        };
        cx.write_and_read::<Meta>(write, Parts::NONE)
    };
    let replies = join_all(due.iter().map(send)).await;
    let (has_written, mut outcome) = (!due.is_empty(), Ok(()));
    for (draft, reply) in due.into_iter().zip(replies) {
        match reply {
            Ok(written) => sent.push((written.resource_version, draft.content)),
            Err(error) if error.is_namespace_terminating() => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    cx.state(|state| state.slices().recent.synced(key, cx.now(), has_written, sent));
    outcome?;
    delete(cx, Plan::new(surplus)).await
}

/// Deletes the slices that a plan has no use for.
pub(crate) async fn delete<C: Controller>(cx: &SyncContext<C>, plan: Plan) -> Result<()> {
    // One that has changed since may no longer be ours.
    let delete = |slice: &Arc<EndpointSlice>| {
        cx.write(Write::delete(&**slice, "delete the EndpointSlice").at_version(&slice.stored.version))
    };
    let replies = join_all(plan.surplus.iter().map(delete)).await;
    replies.into_iter().filter_map(Result::err).find(|error| !error.is_not_found()).map_or(Ok(()), Err)
}

fn new_metadata(kind: &str, owner: &Meta) -> NewMetadata {
    let (api_version, kind, name, uid) = ("v1".into(), kind.into(), owner.name.clone(), owner.uid.clone());
    let reference = OwnerRef { api_version, kind, name, uid, controller: true, block_owner_deletion: true };
    let generate_name = format!("{}-", owner.name);
    NewMetadata { generate_name, owner_references: vec![(&reference).into()], ..NewMetadata::default() }
}
