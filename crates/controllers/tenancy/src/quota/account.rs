//! A quota as admission keeps it, for a simulated cluster. Objects are given as JSON, with the name of their resource.
//!
//! The rules are those of `k8s.io/apiserver/pkg/admission/plugin/resourcequota`.

use std::collections::BTreeMap;

use model::{DecodeError, Encoding, Extension, Quantity, Record, Shared};

use super::{
    amount::Amount,
    evaluators::{ClaimUsage, PodUsage, ResourceClaimUsage, ServiceUsage},
    names::{Counted, Measure, meaning},
    record::ResourceQuota,
    usage::Usage,
};

pub struct QuotaAccount {
    quota: ResourceQuota,
    used: BTreeMap<String, Amount>,
}

impl QuotaAccount {
    /// What the quota's status does not say is counted from `held`, which gives the namespace's objects of a resource.
    pub fn open<I: Iterator<Item = Vec<u8>>>(json: &[u8], held: impl Fn(&str) -> I) -> Result<Self, DecodeError> {
        let quota = ResourceQuota::decode(Encoding::Json, json)?.record;
        let known = quota.status.used.iter().filter_map(|(name, used)| Some((name.clone(), used.parse()?)));
        let known: BTreeMap<_, _> = known.collect();
        let unknown = quota.hard.keys().filter(|name| !known.contains_key(*name));
        let uncounted: std::collections::HashSet<_> = unknown.filter_map(|name| Some(meaning(name)?.0)).collect();
        let mut account = Self { quota, used: BTreeMap::new() };
        for resource in uncounted.iter().map(resource) {
            held(resource).for_each(|object| account.charge(resource, &object));
        }
        account.used.extend(known);
        Ok(account)
    }

    pub fn name(&self) -> &str {
        &self.quota.meta.name
    }

    /// The names in `hard` under which the object counts.
    pub fn names(&self, resource: &str, object: &[u8]) -> Vec<&str> {
        costs(&self.quota, resource, object).into_iter().map(|(name, _)| name).collect()
    }

    /// Fails, in the server's words, if there is no room for the object.
    pub fn check(&self, resource: &str, object: &[u8]) -> Result<(), String> {
        for (name, cost) in costs(&self.quota, resource, object).into_iter().filter(|(_, cost)| !cost.is_zero()) {
            let used = self.used.get(name).copied().unwrap_or_default();
            let hard = self.quota.hard.get(name).and_then(|hard| hard.parse());
            if let Some(hard) = hard.filter(|hard| (used + cost).value > hard.value) {
                let quota = self.name();
                return Err(format!(
                    "exceeded quota: {quota}, requested: {name}={cost}, used: {name}={used}, limited: {name}={hard}"
                ));
            }
        }
        Ok(())
    }

    pub fn charge(&mut self, resource: &str, object: &[u8]) {
        for (name, cost) in costs(&self.quota, resource, object) {
            let used = self.used.entry(name.into()).or_default();
            *used = *used + cost;
        }
    }

    pub fn release(&mut self, resource: &str, object: &[u8]) {
        for (name, cost) in costs(&self.quota, resource, object) {
            let used = self.used.entry(name.into()).or_default();
            used.value = (used.value - cost.value).max(Quantity::ZERO);
        }
    }
}

fn resource(counted: &Counted) -> &str {
    match counted {
        Counted::Pods => "pods",
        Counted::Services => "services",
        Counted::Claims => "persistentvolumeclaims",
        Counted::ResourceClaims => "resourceclaims.resource.k8s.io",
        Counted::DeviceClasses => "deviceclasses.resource.k8s.io",
        Counted::Discovered(resource) => resource,
    }
}

fn costs<'a>(quota: &'a ResourceQuota, of: &str, object: &[u8]) -> Vec<(&'a str, Amount)> {
    let measures = quota.hard.keys().filter_map(|name| Some((name.as_str(), meaning(name)?)));
    let measures: Vec<_> = measures.filter(|(_, (counted, _))| resource(counted) == of).collect();
    let usage = measures.first().and_then(|(_, (counted, _))| usage(counted, object));
    let Some(usage) = usage.filter(|usage| quota.scopes.iter().all(|scope| usage.is_in(scope))) else {
        return Vec::new();
    };
    let cost = |measure| if let Measure::Amount(name) = measure { usage.amount(&name) } else { Amount::count(1) };
    measures.into_iter().map(|(name, (_, measure))| (name, cost(measure))).collect()
}

fn usage(counted: &Counted, object: &[u8]) -> Option<Shared<Usage>> {
    fn of<E: Extension>(object: &[u8]) -> Option<E> {
        E::decode(&E::Of::decode(Encoding::Json, object).ok()?.record, Encoding::Json, object)
    }
    Some(match counted {
        // The two forms differ only during a resize.
        Counted::Pods => of::<PodUsage<false>>(object)?.0,
        Counted::Services => of::<ServiceUsage>(object)?.0,
        Counted::Claims => of::<ClaimUsage>(object)?.0,
        Counted::ResourceClaims => of::<ResourceClaimUsage>(object)?.0,
        Counted::DeviceClasses | Counted::Discovered(_) => Shared::default(),
    })
}
