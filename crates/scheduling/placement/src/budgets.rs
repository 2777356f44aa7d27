//! Disruption budgets, less what our own preemptions have spent and their status does not show yet.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use model::{DisruptionBudget, Meta, Pod, Text, Uid};
use smallvec::SmallVec;

use crate::selector_index::SelectorIndex;

/// A victim that was not healthy never shows in the status, so its charge lapses this long after its deletion.
const SETTLING_TIME: Duration = Duration::from_secs(120);

struct Account {
    budget: Arc<DisruptionBudget>,
    /// Our victims, each with the time of its deletion once that is known.
    charges: HashMap<Uid, Option<Duration>>,
    /// The charges that have such a time, oldest first.
    deleted: VecDeque<(Duration, Uid)>,
}

impl Account {
    fn lapsed(&self, now: Duration) -> usize {
        self.deleted.partition_point(|(deleted_at, _)| *deleted_at + SETTLING_TIME <= now)
    }

    fn allowance(&self, now: Duration) -> i64 {
        i64::from(self.budget.disruptions_allowed) - (self.charges.len() - self.lapsed(now)) as i64
    }

    fn is_charged_for(&self, pod: &Uid, now: Duration) -> bool {
        self.charges.get(pod).is_some_and(|deleted_at| deleted_at.is_none_or(|at| now < at + SETTLING_TIME))
    }

    fn drop_oldest_deleted(&mut self, count: usize) {
        for (_, victim) in self.deleted.drain(..count.min(self.deleted.len())) {
            self.charges.remove(&victim);
        }
    }
}

/// The budgets of one namespace, by UID.
#[derive(Default)]
struct Accounts {
    by_budget: HashMap<Uid, Account>,
    index: SelectorIndex<Uid>,
    /// The budgets that each victim is charged to, until it is deleted or spared. Its labels may change meanwhile.
    by_victim: HashMap<Uid, SmallVec<[Uid; 1]>>,
}

impl Accounts {
    fn spent_by<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Account> {
        let candidates = self.index.candidates(&pod.labels).filter_map(|uid| self.by_budget.get(uid));
        candidates.filter(|account| account.budget.is_spent_by(pod))
    }
}

#[derive(Default)]
pub(crate) struct Budgets {
    by_namespace: HashMap<Text, Accounts>,
}

impl Budgets {
    pub(crate) fn update(&mut self, budget: Arc<DisruptionBudget>) {
        let Accounts { by_budget, index, .. } = self.by_namespace.entry_ref(&budget.meta.namespace).or_default();
        let uid = budget.meta.uid.clone();
        let Some(account) = by_budget.get_mut(&uid) else {
            index.insert(&uid, &budget.selector);
            by_budget.insert(uid, Account { budget, charges: HashMap::new(), deleted: VecDeque::new() });
            return;
        };
        if account.budget.selector != budget.selector {
            index.remove(&uid, &account.budget.selector);
            index.insert(&uid, &budget.selector);
        }
        // Each healthy pod fewer is one of our deletions showing up.
        let shown = account.budget.current_healthy.saturating_sub(budget.current_healthy);
        account.drop_oldest_deleted(shown.try_into().unwrap_or(0));
        account.budget = budget;
    }

    pub(crate) fn remove(&mut self, budget: &Meta) {
        let Some(accounts) = self.by_namespace.get_mut(&budget.namespace) else { return };
        if let Some(account) = accounts.by_budget.remove(&budget.uid) {
            accounts.index.remove(&budget.uid, &account.budget.selector);
        }
        if accounts.by_budget.is_empty() {
            self.by_namespace.remove(&budget.namespace);
        }
    }

    pub(crate) fn charge(&mut self, victim: &Pod, now: Duration) {
        let Some(accounts) = self.by_namespace.get_mut(&victim.meta.namespace) else { return };
        let budgets: SmallVec<_> = accounts.spent_by(victim).map(|account| account.budget.meta.uid.clone()).collect();
        for budget in &budgets {
            let Some(account) = accounts.by_budget.get_mut(budget) else { continue };
            account.drop_oldest_deleted(account.lapsed(now));
            account.charges.entry(victim.meta.uid.clone()).or_default();
        }
        accounts.by_victim.insert(victim.meta.uid.clone(), budgets);
    }

    pub(crate) fn victim_deleted(&mut self, victim: &Pod, now: Duration) {
        self.end_eviction(victim, |account| {
            account.charges.insert(victim.meta.uid.clone(), Some(now));
            account.deleted.push_back((now, victim.meta.uid.clone()));
        });
    }

    pub(crate) fn refund(&mut self, victim: &Pod) {
        self.end_eviction(victim, |account| _ = account.charges.remove(&victim.meta.uid));
    }

    /// Visits the accounts that still wait to hear what became of the victim.
    fn end_eviction(&mut self, victim: &Pod, mut visit: impl FnMut(&mut Account)) {
        let Some(accounts) = self.by_namespace.get_mut(&victim.meta.namespace) else { return };
        for budget in accounts.by_victim.remove(&victim.meta.uid).into_iter().flatten() {
            let account = accounts.by_budget.get_mut(&budget);
            account.filter(|it| it.charges.get(&victim.meta.uid) == Some(&None)).into_iter().for_each(&mut visit);
        }
    }

    /// For each pod, whether removing it after those before it would overdraw a budget.
    pub(crate) fn overdrawn_by(&self, pods: &[&Arc<Pod>], now: Duration) -> Vec<bool> {
        let mut left: HashMap<(&Text, &Uid), i64> = HashMap::new();
        let overdraws = |pod: &&Arc<Pod>| {
            let Some(accounts) = self.by_namespace.get(&pod.meta.namespace) else { return false };
            let mut overdrawn = false;
            for account in accounts.spent_by(pod).filter(|account| !account.is_charged_for(&pod.meta.uid, now)) {
                let Meta { namespace, uid, .. } = &account.budget.meta;
                let left = left.entry((namespace, uid)).or_insert_with(|| account.allowance(now));
                *left -= 1;
                overdrawn |= *left < 0;
            }
            overdrawn
        };
        pods.iter().map(overdraws).collect()
    }
}
