//! The sync of a DeviceTaintRule: its condition says how far eviction has come, or what it would do.

use std::{collections::HashSet, time::Duration};

use controller::{AnyVersion, Controller, Requeue, Result, Write};
use serde_json::json;

use super::{
    Cx, DeviceEviction, can_be_evicted,
    records::{AllocatedDevices, CONDITION, Rule},
};
use crate::live::whole_seconds;

/// The shortest time between two reports of progress.
pub(super) const PERIOD: Duration = Duration::from_secs(10);

pub(super) async fn sync(cx: &Cx, name: &str) -> Result<Requeue> {
    let served = cx.state(|this| this.rules.as_ref().and_then(AnyVersion::served));
    let Some((rule, served)) = served.and_then(|it| Some((it.store.get("", name)?, it))) else {
        return Ok(Requeue::OnChange);
    };
    let current = rule.condition.as_ref().filter(|it| it.observed_generation == rule.generation);
    if current.is_some() && !rule.evicts() {
        return Ok(Requeue::OnChange);
    }
    let age = current.and_then(|it| Some(cx.now().as_second().abs_diff(it.last_transition_time.as_ref()?.seconds)));
    if let Some(age) = age.map(Duration::from_secs).filter(|age| *age < PERIOD) {
        return Ok(Requeue::After(PERIOD - age));
    }
    let evicted = cx.state(|this| this.evicted.get(&rule.meta.uid).copied()).unwrap_or(0);
    let (status, reason, mut message) = cx.state(|this| this.progress(&rule, evicted));
    if evicted > 0 {
        let total = counted(evicted, "pod", "pods");
        message = format!("{message} {total} evicted since starting the controller.").trim_start().into();
    }
    // An earlier leader's count of evictions stands until this one has its own.
    if current.is_some_and(|it| it.status == status && it.message.starts_with(&message)) {
        return Ok(Requeue::OnChange);
    }
    let condition = json!({
        "type": CONDITION, "status": status, "reason": reason, "message": message,
        "observedGeneration": rule.generation, "lastTransitionTime": whole_seconds(cx.now()),
    });
    let api_version = format!("resource.k8s.io/{}", served.version);
    let fields = json!({"apiVersion": api_version, "kind": "DeviceTaintRule", "status": {"conditions": [condition]}});
    let write = Write::apply(&*rule, DeviceEviction::COMPONENT, fields, "report the progress of eviction");
    cx.write(write.subresource("status").in_version(&served.version)).await?;
    Ok(Requeue::OnChange)
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl DeviceEviction {
    /// The condition's status, reason and message.
    fn progress(&self, rule: &Rule, evicted: usize) -> (&'static str, &'static str, String) {
        let (pods, namespaces) = self.pods_against(rule);
        let namespaces = counted(namespaces, "namespace", "different namespaces");
        match rule.spec.taint.effect.as_str() {
            "None" => {
                let [published, allocated] = self
                    .selected_devices(rule)
                    .map(|(count, which)| counted(count, &format!("{which} device"), &format!("{which} devices")));
                let message = format!(
                    "{published} selected. {allocated} selected. {} would be evicted in {namespaces} if the effect \
                     was NoExecute. This information will not be updated again. Recreate the DeviceTaintRule to \
                     trigger an update.",
                    counted(pods, "pod", "pods"),
                );
                ("False", "NoEffect", message)
            }
            _ if !rule.evicts() => ("False", "OtherEffect", "Eviction only happens for the NoExecute effect.".into()),
            _ if pods > 0 => {
                let message = format!("{} to be evicted in {namespaces}.", counted(pods, "pod needs", "pods need"));
                ("True", "PodsPendingEviction", message)
            }
            _ => ("False", if evicted > 0 { "Completed" } else { "NotStarted" }, String::new()),
        }
    }

    /// How many pods the rule has yet to evict, or would, and in how many namespaces.
    fn pods_against(&self, rule: &Rule) -> (usize, usize) {
        let (mut pods, mut namespaces) = (HashSet::new(), HashSet::new());
        for claim in self.claims_against(rule) {
            for consumer in &claim.consumers {
                let pod = self.pods.get(&claim.meta.namespace, &consumer.name);
                if pod.is_some_and(|pod| pod.meta.uid == consumer.uid && can_be_evicted(&pod)) {
                    pods.insert(consumer.uid.clone());
                    namespaces.insert(claim.meta.namespace.clone());
                }
            }
        }
        (pods.len(), namespaces.len())
    }

    fn selected_devices(&self, rule: &Rule) -> [(usize, &'static str); 2] {
        let pools: HashSet<_> = self.slices.all().iter().map(|slice| slice.pool.clone()).collect();
        let slices = pools.iter().flat_map(|pool| self.slices_of(pool));
        let published = slices.map(|it| it.devices.iter().filter(|name| rule.selects(&it.pool, name)).count()).sum();
        let claims = self.claims.all();
        let allocated = claims.iter().flat_map(|claim| AllocatedDevices::of(claim));
        [(published, "published"), (allocated.filter(|it| rule.selects(&it.pool(), &it.name)).count(), "allocated")]
    }
}
