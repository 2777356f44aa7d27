//! The DeviceTaintRules, by the pool that they name.

use std::collections::HashMap;
use std::sync::Arc;

use model::{Name, Text};

use crate::records::{DeviceTaintRule, PoolId, Taint};

#[derive(Clone, Debug, Default)]
pub(super) struct TaintRules {
    pools: HashMap<Name, Option<Text>>,
    by_pool: HashMap<Option<Text>, Vec<Arc<DeviceTaintRule>>>,
}

impl TaintRules {
    /// Adds, replaces or removes the rule of this name.
    pub(super) fn set(&mut self, name: &Name, rule: Option<Arc<DeviceTaintRule>>) {
        if let Some(pool) = self.pools.remove(name) {
            let rules = self.by_pool.entry(pool.clone()).or_default();
            rules.retain(|other| other.meta.name != *name);
            if rules.is_empty() {
                self.by_pool.remove(&pool);
            }
        }
        let Some(rule) = rule else { return };
        let pool = rule.selector.as_ref().and_then(|selector| selector.pool.clone());
        self.pools.insert(name.clone(), pool.clone());
        self.by_pool.entry(pool).or_default().push(rule);
    }

    pub(super) fn on<'a>(&'a self, pool: &'a PoolId, device: &'a Text) -> impl Iterator<Item = &'a Taint> {
        let near = [None, Some(&pool.name)].into_iter().filter_map(|name| self.by_pool.get(&name.cloned())).flatten();
        let selecting = near.filter(move |rule| {
            rule.selector.as_ref().is_some_and(|selector| {
                selector.driver.as_ref().is_none_or(|driver| *driver == pool.driver)
                    && selector.device.as_ref().is_none_or(|name| name == device)
            })
        });
        selecting.map(|rule| &rule.taint)
    }
}
