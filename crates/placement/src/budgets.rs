//! Disruption budgets, less what our own preemptions have spent and their status does not show yet.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use model::{DisruptionBudget, Meta, Pod, Text, Uid};

/// A victim that was not healthy never shows in the status, so its charge lapses this long after its deletion.
const SETTLING_TIME: Duration = Duration::from_secs(120);

struct Charge {
    victim: Uid,
    deleted_at: Option<Duration>,
}

struct Account {
    budget: Arc<DisruptionBudget>,
    charges: Vec<Charge>,
}

impl Account {
    fn open_charges(&self, now: Duration) -> impl Iterator<Item = &Charge> {
        self.charges.iter().filter(move |charge| charge.is_open(now))
    }
}

impl Charge {
    fn is_open(&self, now: Duration) -> bool {
        self.deleted_at.is_none_or(|deleted_at| now < deleted_at + SETTLING_TIME)
    }
}

#[derive(Default)]
pub(crate) struct Budgets {
    by_namespace: HashMap<Text, Vec<Account>>,
}

impl Budgets {
    pub(crate) fn update(&mut self, budget: Arc<DisruptionBudget>) {
        let accounts = self.by_namespace.entry(budget.meta.namespace.clone()).or_default();
        let Some(account) = accounts.iter_mut().find(|account| account.budget.meta.uid == budget.meta.uid) else {
            return accounts.push(Account { budget, charges: Vec::new() });
        };
        // Each healthy pod fewer is one of our deletions showing up.
        let mut shown = account.budget.current_healthy.saturating_sub(budget.current_healthy);
        account.charges.retain(|charge| {
            let settled = shown > 0 && charge.deleted_at.is_some();
            shown -= i32::from(settled);
            !settled
        });
        account.budget = budget;
    }

    pub(crate) fn remove(&mut self, budget: &Meta) {
        let Some(accounts) = self.by_namespace.get_mut(&budget.namespace) else { return };
        accounts.retain(|account| account.budget.meta.uid != budget.uid);
        if accounts.is_empty() {
            self.by_namespace.remove(&budget.namespace);
        }
    }

    fn accounts(&mut self, pod: &Pod) -> impl Iterator<Item = &mut Account> + use<'_> {
        self.by_namespace.get_mut(&pod.meta.namespace).into_iter().flatten()
    }

    pub(crate) fn charge(&mut self, victim: &Pod, now: Duration) {
        for account in self.accounts(victim).filter(|account| account.budget.is_spent_by(victim)) {
            account.charges.retain(|charge| charge.is_open(now));
            account.charges.push(Charge { victim: victim.meta.uid.clone(), deleted_at: None });
        }
    }

    pub(crate) fn victim_deleted(&mut self, victim: &Pod, now: Duration) {
        let charges = self.accounts(victim).flat_map(|account| &mut account.charges);
        for charge in charges.filter(|charge| charge.victim == victim.meta.uid) {
            charge.deleted_at.get_or_insert(now);
        }
    }

    pub(crate) fn refund(&mut self, victim: &Pod) {
        self.accounts(victim).for_each(|account| account.charges.retain(|charge| charge.victim != victim.meta.uid));
    }

    /// For each pod, whether removing it after those before it would overdraw a budget.
    pub(crate) fn overdrawn_by(&self, pods: &[&Arc<Pod>], now: Duration) -> Vec<bool> {
        let mut left: HashMap<&Uid, i64> = HashMap::new();
        let overdraws = |pod: &&Arc<Pod>| {
            let mut overdrawn = false;
            for account in self.by_namespace.get(&pod.meta.namespace).into_iter().flatten() {
                if account.budget.is_spent_by(pod) && account.open_charges(now).all(|c| c.victim != pod.meta.uid) {
                    let left = left.entry(&account.budget.meta.uid).or_insert_with(|| {
                        i64::from(account.budget.disruptions_allowed) - account.open_charges(now).count() as i64
                    });
                    *left -= 1;
                    overdrawn |= *left < 0;
                }
            }
            overdrawn
        };
        pods.iter().map(overdraws).collect()
    }
}
