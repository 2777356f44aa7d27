//! The watches that the engine is fed from, merged into one stream.

use std::sync::Arc;

use devices::{DeviceChange, DeviceTaintRule};
use features::Features;
use futures::stream::{Map, SelectAll};
use futures::{Stream, StreamExt};
use informer::{Context, Event, Query, Store, Subscription};
use model::Release;
use model::storage::VolumeAttachment;
use model::{Kind, Parts, Pod, Record, Resource, ResourceClaim, Uid};
use placement::{Config, Engine, ObjectChange};
use volumes::{StorageChange, Update};

use crate::devices::ClaimPart;
use crate::extenders::{Revision, WholeNode};

const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

pub(crate) enum Input {
    Pod(ObjectChange<Pod>),
    Other(Box<dyn FnOnce(&mut Engine) + Send>),
    /// One more watch has delivered everything that existed at the start.
    Synced,
    /// One more watch has delivered everything that was written before [`Inputs::catch_up`].
    CaughtUp,
    Nothing,
}

pub(crate) struct Inputs {
    context: Context,
    watches: SelectAll<Box<dyn Watch>>,
}

trait Watch: Stream<Item = Input> + Send + Unpin {
    fn catch_up(&self);
}

impl<R: Record, F: FnMut(Event<R>) -> Input + Send> Watch for Map<Subscription<R>, F> {
    fn catch_up(&self) {
        self.get_ref().catch_up(0);
    }
}

impl Input {
    fn other<C: Send + 'static>(change: C, apply: fn(&mut Engine, C)) -> Self {
        Self::Other(Box::new(move |engine| apply(engine, change)))
    }

    pub(crate) fn apply(self, engine: &mut Engine) {
        match self {
            Self::Pod(change) => engine.pod_changed(change),
            Self::Other(apply) => apply(engine),
            Self::Synced | Self::CaughtUp | Self::Nothing => {}
        }
    }

    pub(crate) fn pod_no_longer_pending(&self) -> Option<&Uid> {
        let Self::Pod(ObjectChange { old: Some(old), new }) = self else { return None };
        (old.pending.is_some() && new.as_ref().is_none_or(|new| new.pending.is_none())).then_some(&old.meta.uid)
    }
}

fn node_revised(engine: &mut Engine, (): ()) {
    engine.extender_input_changed(None);
}

fn pod_revised(engine: &mut Engine, ObjectChange { old, new }: ObjectChange<Revision>) {
    match (old, new) {
        // This watch may show a pod only after its first attempt has begun.
        (None, Some(new)) => engine.extender_input_changed(Some(&new.meta().uid)),
        // We write that status ourselves.
        (Some(old), Some(new)) if old.without_status == new.without_status && engine.is_pending(&new.meta().uid) => {}
        _ => engine.extender_input_changed(None),
    }
}

impl Inputs {
    /// Starts every watch that the engine needs. Also gives the store of pods.
    pub(crate) fn start(context: &Context, config: &Config) -> (Self, Store<Pod>) {
        let mut inputs = Self { context: context.clone(), watches: SelectAll::new() };
        let pods = Query::of::<Pod>().parts(config.pod_parts()).fields_if_unshared(UNFINISHED_PODS);
        let pods = inputs.watch(pods, Input::Pod);
        inputs.feed(Engine::node_changed);
        inputs.feed(Engine::namespace_changed);
        inputs.feed(Engine::service_changed);
        inputs.feed(Engine::replication_controller_changed);
        inputs.feed(Engine::replica_set_changed);
        inputs.feed(Engine::stateful_set_changed);
        inputs.feed(Engine::budget_changed);
        inputs.feed_storage(StorageChange::Claim);
        inputs.feed_storage(StorageChange::Volume);
        inputs.feed_storage(StorageChange::Class);
        inputs.feed_storage(StorageChange::Driver);
        inputs.feed_storage(StorageChange::CsiNode);
        inputs.feed_storage(StorageChange::Capacity);
        let otherwise = "volume limits count only the volumes of pods, as kube-scheduler did then";
        let attachments = Query::of::<VolumeAttachment>().granted_since(Release(1, 32), otherwise);
        inputs.feed_storage_from(attachments, StorageChange::Attachment);
        inputs.watch(Query::of::<ResourceClaim>().parts(Parts::of::<ClaimPart>()).optional(), |change| {
            ClaimPart::change(change).map_or(Input::Nothing, |change| Input::other(change, Engine::devices_changed))
        });
        inputs.feed_devices(DeviceChange::Class, DeviceChange::ClassDeleted);
        inputs.feed_devices(DeviceChange::Slice, DeviceChange::SliceDeleted);
        inputs.feed_taint_rules(config.features);
        (inputs, pods)
    }

    pub(crate) fn watch_whole_nodes(&mut self) -> Store<WholeNode> {
        self.watch(Query::of::<model::Node>(), |_| Input::other((), node_revised))
    }

    pub(crate) fn watch_node_revisions(&mut self) {
        self.watch::<Revision>(Query::of::<model::Node>(), |_| Input::other((), node_revised));
    }

    pub(crate) fn watch_pod_revisions(&mut self) {
        self.watch(Query::of::<Pod>().fields_if_unshared(UNFINISHED_PODS), |change| Input::other(change, pod_revised));
    }

    pub(crate) fn count(&self) -> usize {
        self.watches.len()
    }

    pub(crate) fn catch_up(&self) {
        self.watches.iter().for_each(|watch| watch.catch_up());
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Input {
        self.watches.next().await.expect("subscriptions never end")
    }

    fn feed<K: Kind>(&mut self, apply: fn(&mut Engine, ObjectChange<K>)) {
        self.watch(Query::of::<K>(), move |change| Input::other(change, apply));
    }

    fn feed_storage<K: Kind>(&mut self, kind: fn(Update<K>) -> StorageChange) {
        self.feed_storage_from(Query::of::<K>(), kind);
    }

    fn feed_storage_from<K: Kind>(&mut self, query: Query, kind: fn(Update<K>) -> StorageChange) {
        self.watch(query, move |ObjectChange { old, new }| {
            let update = new.map(Update::Applied).or(old.map(Update::Deleted));
            update.map_or(Input::Nothing, |update| Input::other(kind(update), Engine::storage_changed))
        });
    }

    fn feed_devices<K: Kind>(&mut self, applied: fn(Arc<K>) -> DeviceChange, deleted: fn(Arc<K>) -> DeviceChange) {
        self.feed_devices_from(Query::of::<K>(), applied, deleted);
    }

    fn feed_taint_rules(&mut self, features: Features) {
        let Resource { group, plural, .. } = DeviceTaintRule::RESOURCE;
        for version in DeviceTaintRule::versions(features) {
            self.feed_devices_from(Query::new(group, version, plural), DeviceChange::Rule, DeviceChange::RuleDeleted);
        }
    }

    /// Older servers do not have these kinds.
    fn feed_devices_from<R: Record>(
        &mut self,
        query: Query,
        applied: fn(Arc<R>) -> DeviceChange,
        deleted: fn(Arc<R>) -> DeviceChange,
    ) {
        self.watch(query.optional(), move |ObjectChange { old, new }| {
            let change = new.map(applied).or(old.map(deleted));
            change.map_or(Input::Nothing, |change| Input::other(change, Engine::devices_changed))
        });
    }

    fn watch<R: Record>(
        &mut self,
        query: Query,
        input: impl Fn(ObjectChange<R>) -> Input + Send + 'static,
    ) -> Store<R> {
        let subscription = self.context.subscribe_to::<R>(query);
        let store = subscription.store().clone();
        self.watches.push(Box::new(subscription.map(move |event| match event {
            Event::Added(new) => input(ObjectChange { old: None, new: Some(new) }),
            Event::Updated { old, new } => input(ObjectChange { old: Some(old), new: Some(new) }),
            Event::Deleted(old) => input(ObjectChange { old: Some(old), new: None }),
            Event::Synced => Input::Synced,
            Event::CaughtUp(_) => Input::CaughtUp,
            Event::Failed(_) => Input::Nothing,
        })));
        store
    }
}
