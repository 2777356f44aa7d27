//! The ResourceQuota plugin. Objects cost what the quota controller says that they do.

use serde_json::Value;
use tenancy::QuotaAccount;

use super::Admission;
use crate::json::{containers, text};
use crate::simulation::key::PODS;

impl Admission {
    /// Charges every quota of the namespace for a new object, or none.
    pub(crate) fn charge(&mut self, resource: &str, object: &Value) -> Result<(), String> {
        let accounts = self.accounts(text(&object["metadata"]["namespace"]));
        if accounts.is_empty() {
            return Ok(());
        }
        let json = object.to_string().into_bytes();
        for account in accounts.iter() {
            if resource == PODS {
                require_amounts(account, &object["spec"], &json)?;
            }
            account.check(resource, &json)?;
        }
        accounts.iter_mut().for_each(|account| account.charge(resource, &json));
        Ok(())
    }

    pub(crate) fn release(&mut self, resource: &str, object: &Value) {
        for account in self.accounts(text(&object["metadata"]["namespace"])) {
            account.release(resource, object.to_string().as_bytes());
        }
    }

    fn accounts(&mut self, namespace: &str) -> &mut Vec<QuotaAccount> {
        let (quotas, objects) = (self.policies("", "ResourceQuota", namespace), &self.snapshot.objects);
        let held = |wanted: &str| {
            let resource = objects.resources().find(|resource| resource.to_string() == wanted);
            let stored = resource.map_or(&[][..], |it| objects.in_namespace(&it.group, &it.kind, namespace));
            stored.iter().map(|stored| objects.text(stored))
        };
        let open = |quota: &Value| {
            let account = QuotaAccount::open(quota.to_string().as_bytes(), held);
            let name = text(&quota["metadata"]["name"]);
            let warning = |error| format!("ResourceQuota {namespace}/{name} cannot be read, and is ignored: {error}");
            account.map_err(|error| self.warnings.insert(warning(error))).ok()
        };
        self.quotas.entry(namespace.into()).or_insert_with(|| quotas.iter().filter_map(open).collect())
    }
}

/// A quota on CPU or memory makes every container say how much it takes, unless the pod does.
fn require_amounts(account: &QuotaAccount, spec: &Value, json: &[u8]) -> Result<(), String> {
    for name in account.names(PODS, json).into_iter().filter(|_| spec["resources"].is_null()) {
        let (side, resource) = name.split_once('.').unwrap_or(("requests", name));
        let silent = containers(spec).find(|container| container["resources"][side][resource].is_null());
        if let Some(container) = silent.filter(|_| matches!(resource, "cpu" | "memory")) {
            return Err(format!(
                "failed quota: {}: must specify {name} for: {}",
                account.name(),
                text(&container["name"])
            ));
        }
    }
    Ok(())
}
