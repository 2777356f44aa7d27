//! Watches the resources that some quota names, and no others.

use std::{
    collections::{HashMap, HashSet},
    task::{self, Poll},
    time::Duration,
};

use controller::{ApiResource, Context, Discovery, ObjectKey, Query, Store};
use features::{Feature, Features};
use informer::Subscription;
use model::{Kind, Name, Parts, Pod, ResourceClaim, Service, Text, Uid, storage::Claim};
use tokio::time::Instant;

use super::{
    evaluators::{ClaimUsage, DeviceClass, PodUsage, ResourceClaimUsage, ServiceUsage},
    names::Counted,
    tally::{Effect, Tally},
    usage::{Class, Classes},
};

/// Admission refuses what a quota limits and has no figure for, so a new watch gets this long to give one.
const FIRST_LIST_WAIT: Duration = Duration::from_secs(2);

type UsageOfPod = fn(&Pod) -> Class;

pub(super) struct Monitor {
    context: Context,
    pub(super) features: Features,
    /// Present while pods are tallied, with the way to read their usage.
    pods: Option<(Store<Pod>, UsageOfPod)>,
    named: HashMap<Counted, Named>,
    /// It lacks the resources that discovery has not found.
    tallies: HashMap<Counted, Tally>,
}

struct Named {
    since: Instant,
    /// The quotas that name the resource, by namespace.
    quotas: HashMap<Text, HashSet<Name>>,
    /// The version that is watched, if discovery chose it.
    version: Option<Text>,
}

impl Monitor {
    pub(super) fn new(context: &Context, features: Features) -> Self {
        // A context of its own, or the replica would not stand for election while one of these watches cannot list.
        let context = context.for_controller(context.client().gate());
        Self { context, features, pods: None, named: HashMap::new(), tallies: HashMap::new() }
    }

    /// Returns whether discovery must be asked for the resource.
    pub(super) fn add(&mut self, counted: &Counted, quota: &ObjectKey) -> bool {
        let is_new = !self.named.contains_key(counted);
        let named = self.named.entry(counted.clone());
        let named = named.or_insert_with(|| Named { since: Instant::now(), quotas: HashMap::new(), version: None });
        named.quotas.entry(quota.namespace.clone()).or_default().insert(quota.name.clone());
        let context = &self.context;
        let tally = match counted {
            _ if !is_new => return false,
            Counted::Discovered(_) => return true,
            Counted::Pods => {
                let (parts, usage_of): (_, UsageOfPod) = if self.features.has(Feature::SeparateResourceTotals) {
                    (Parts::of::<PodUsage<true>>(), PodUsage::<true>::of)
                } else {
                    (Parts::of::<PodUsage<false>>(), PodUsage::<false>::of)
                };
                let events = subscribe::<Pod>(context, parts);
                self.pods = Some((events.store().clone(), usage_of));
                Tally::of_records(events, usage_of)
            }
            Counted::Services => Tally::of_records(subscribe(context, Parts::of::<ServiceUsage>()), |it: &Service| {
                Some(it.extensions.get::<ServiceUsage>()?.0.clone())
            }),
            Counted::Claims => Tally::of_records(subscribe(context, Parts::of::<ClaimUsage>()), |it: &Claim| {
                Some(it.extensions.get::<ClaimUsage>()?.0.clone())
            }),
            Counted::ResourceClaims => {
                Tally::of_records(subscribe(context, Parts::of::<ResourceClaimUsage>()), |it: &ResourceClaim| {
                    Some(it.extensions.get::<ResourceClaimUsage>()?.0.clone())
                })
            }
            Counted::DeviceClasses => {
                Tally::of_records(subscribe(context, Parts::NONE), |it: &DeviceClass| Some(it.usage.clone()))
            }
        };
        self.tallies.insert(counted.clone(), tally);
        false
    }

    pub(super) fn remove(&mut self, counted: &Counted, quota: &ObjectKey) {
        let Some(Named { quotas, .. }) = self.named.get_mut(counted) else { return };
        if quotas.get_mut(&quota.namespace).is_some_and(|names| names.remove(&quota.name) && names.is_empty()) {
            quotas.remove(&quota.namespace);
        }
        if quotas.is_empty() {
            self.named.remove(counted);
            self.tallies.remove(counted);
            self.pods.take_if(|_| *counted == Counted::Pods);
        }
    }

    /// Whether discovery could help: some resource has not been found, or cannot be read where it was.
    pub(super) fn needs_discovery(&self) -> bool {
        self.named.keys().any(|counted| matches!(counted, Counted::Discovered(_)) && !self.is_current(counted))
    }

    pub(super) fn discovered(&mut self, served: &Discovery) {
        let is_countable = |it: &&ApiResource| it.namespaced && it.supports(&["create", "list", "watch", "delete"]);
        let countable: HashMap<_, _> = served.preferred().filter(is_countable).map(|it| (it.to_string(), it)).collect();
        for (counted, Named { version, .. }) in &mut self.named {
            let Counted::Discovered(name) = counted else { continue };
            let found = countable.get(name.as_str());
            let found_version = found.map(|resource| resource.version.clone());
            // A server that is starting omits resources, so a watch that works is kept.
            if *version == found_version || self.tallies.get(counted).is_some_and(Tally::is_current) {
                continue;
            }
            *version = found_version;
            self.tallies.remove(counted);
            self.tallies.extend(found.map(|resource| (counted.clone(), Tally::of_metadata(&self.context, resource))));
        }
    }

    pub(super) fn catch_up(&mut self) {
        self.tallies.values_mut().for_each(Tally::catch_up);
    }

    /// How much longer a quota should wait for the resource's first list.
    pub(super) fn first_list_wait(&self, counted: &Counted) -> Duration {
        match self.named.get(counted) {
            _ if self.is_current(counted) => Duration::ZERO,
            Some(named) => FIRST_LIST_WAIT.saturating_sub(named.since.elapsed()),
            // The store is ahead of the handlers.
            None => FIRST_LIST_WAIT,
        }
    }

    /// `None` unless the resource's watch has synced and works.
    pub(super) fn classes(&self, counted: &Counted, namespace: &Text) -> Option<&Classes> {
        self.tallies.get(counted)?.classes(namespace)
    }

    pub(super) fn usage_of_pod(&self, namespace: &str, name: &str, uid: &Uid) -> Class {
        let (pods, usage_of) = self.pods.as_ref()?;
        pods.get(namespace, name).filter(|pod| pod.meta.uid == *uid).and_then(|pod| usage_of(&pod))
    }

    /// The quotas that name the resource, in one namespace or in all.
    pub(super) fn quotas(&self, counted: &Counted, namespace: Option<&Text>) -> Vec<ObjectKey> {
        let Some(Named { quotas, .. }) = self.named.get(counted) else { return Vec::new() };
        let chosen: Vec<_> = match namespace {
            Some(namespace) => quotas.get_key_value(namespace).into_iter().collect(),
            None => quotas.iter().collect(),
        };
        let keys = chosen.into_iter().flat_map(|(namespace, names)| {
            names.iter().map(|name| ObjectKey { namespace: namespace.clone(), name: name.clone() })
        });
        keys.collect()
    }

    pub(super) fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<(Counted, Effect)> {
        for (counted, tally) in &mut self.tallies {
            if let Poll::Ready(effect) = tally.poll(cx) {
                return Poll::Ready((counted.clone(), effect));
            }
        }
        Poll::Pending
    }

    fn is_current(&self, counted: &Counted) -> bool {
        self.tallies.get(counted).is_some_and(Tally::is_current)
    }
}

/// A server may have the APIs of devices turned off, and extended resources must still be counted there.
fn subscribe<R: Kind>(context: &Context, parts: Parts) -> Subscription<R> {
    let query = Query::of::<R>().parts(parts);
    context.subscribe_to(if R::RESOURCE.group.is_empty() { query } else { query.optional() })
}
