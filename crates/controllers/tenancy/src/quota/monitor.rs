//! Watches the resources that some quota names, and no others.

use std::{
    collections::{HashMap, HashSet},
    task::{self, Poll},
    time::Duration,
};

use controller::{ApiResource, Context, Discovery, ObjectKey};
use model::{Name, Parts, Pod, ResourceClaim, Service, Text, storage::Claim};
use tokio::time::Instant;

use super::{
    evaluators::{ClaimUsage, PodUsage, ResourceClaimUsage, ServiceUsage},
    names::Counted,
    tally::{Effect, Tally},
    usage::Classes,
};

/// Admission refuses what a quota limits and has no figure for, so a new watch gets this long to give one.
const FIRST_LIST_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Monitor {
    context: Context,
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
    pub(super) fn new(context: &Context) -> Self {
        // A context of its own, or the replica would not stand for election while one of these watches cannot list.
        let context = context.for_controller(context.client().gate());
        Self { context, named: HashMap::new(), tallies: HashMap::new() }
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
            Counted::Pods => Tally::of_records(context, Parts::of::<PodUsage>(), |pod: &Pod| {
                Some(pod.extensions.get::<PodUsage>()?.0.clone())
            }),
            Counted::Services => Tally::of_records(context, Parts::of::<ServiceUsage>(), |service: &Service| {
                Some(service.extensions.get::<ServiceUsage>()?.0.clone())
            }),
            Counted::Claims => Tally::of_records(context, Parts::of::<ClaimUsage>(), |claim: &Claim| {
                Some(claim.extensions.get::<ClaimUsage>()?.0.clone())
            }),
            Counted::ResourceClaims => {
                Tally::of_records(context, Parts::of::<ResourceClaimUsage>(), |claim: &ResourceClaim| {
                    Some(claim.extensions.get::<ResourceClaimUsage>()?.0.clone())
                })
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
