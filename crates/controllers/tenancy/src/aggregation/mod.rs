//! Gives an aggregated ClusterRole the rules of the roles that it selects.
//!
//! The rules are those of `pkg/controller/clusterroleaggregation/clusterroleaggregation_controller.go`.

mod record;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use controller::{Context, Controller, Index, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use model::{Parts, Shared};
use serde_json::json;

use self::record::{ClusterRole, FIELD_MANAGER, Rule};

const WORKERS: usize = 5;

struct Aggregator {
    roles: Store<ClusterRole>,
    aggregated: Index<(), ClusterRole>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let roles = watches.add(Watch::new(Parts::NONE).on_change(Aggregator::role_changed));
        Aggregator { aggregated: roles.index(|role: &ClusterRole| role.selectors().map(drop)), roles }
    })
}

impl Controller for Aggregator {
    type Key = ObjectKey;

    const NAME: &'static str = "clusterrole-aggregation";
    const QUEUE: &'static str = "ClusterRoleAggregator";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.aggregated.get(&()).iter().for_each(|role| queue.add(&role.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(role) = cx.state(|state| state.roles.get("", &key.name)) else { return Ok(Requeue::OnChange) };
        let Some(aggregation) = &role.aggregation else { return Ok(Requeue::OnChange) };
        let Gathered { rules, met_ring } = gather(&role, &mut cx.state(|state| state.roles.all()));
        // Within a ring, Kubernetes' order depends on what happened first.
        let is_current = rules == role.rules || (met_ring && as_set(&rules) == as_set(&role.rules));
        // Kubernetes leaves a role its author's rules until it selects some, and its users may depend on them.
        let keeps_authors_rules = rules.is_empty() && aggregation.has_foreign_rules;
        if !is_current && !keeps_authors_rules {
            let rules: Vec<&Rule> = rules.iter().map(|rule| &**rule).collect();
            let fields = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules});
            let apply = Write::apply(&*role, FIELD_MANAGER, fields, "set the role's rules");
            cx.write(apply.at_version(&aggregation.resource_version)).await?;
        }
        Ok(Requeue::OnChange)
    }
}

impl Aggregator {
    fn role_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<ClusterRole>>,
        new: Option<&Arc<ClusterRole>>,
    ) {
        if !queue.is_active() {
            return;
        }
        let versions = || old.into_iter().chain(new);
        versions().filter(|role| role.aggregation.is_some()).for_each(|role| queue.add(&role.meta));
        let gives_the_same = old.zip(new).is_some_and(|(old, new)| {
            let same_source =
                old.selectors() == new.selectors() && (new.aggregation.is_some() || old.rules == new.rules);
            old.labels == new.labels && same_source
        });
        let aggregated = self.aggregated.get(&());
        let mut selectors = aggregated.iter().flat_map(|role| role.selectors().unwrap_or_default());
        if !gives_the_same && selectors.any(|selector| versions().any(|role| selector.matches(&role.labels))) {
            self.enqueue_all(queue);
        }
    }
}

struct Gathered {
    rules: Vec<Shared<Rule>>,
    /// Some roles on the way select each other.
    met_ring: bool,
}

/// The rules of the plain roles that `root` selects, directly or not: by selector, then by name, without repeats.
///
/// What an aggregated role holds now is never copied, or a ring would pass a deleted role's rules round for ever.
fn gather(root: &ClusterRole, roles: &mut [Arc<ClusterRole>]) -> Gathered {
    enum Step<'a> {
        Enter(&'a ClusterRole),
        Leave(&'a ClusterRole),
    }
    roles.sort_unstable_by(|a, b| a.meta.name.cmp(&b.meta.name));
    let mut gathered = Gathered { rules: Vec::new(), met_ring: false };
    let (mut entered, mut on_path, mut taken) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut steps = vec![Step::Enter(root)];
    while let Some(step) = steps.pop() {
        match step {
            Step::Leave(role) => drop(on_path.remove(&role.meta.name)),
            Step::Enter(role) if !entered.insert(&role.meta.name) => {
                gathered.met_ring |= on_path.contains(&role.meta.name);
            }
            Step::Enter(role) => {
                let Some(selectors) = role.selectors() else {
                    gathered.rules.extend(role.rules.iter().filter(|rule| taken.insert(*rule)).cloned());
                    continue;
                };
                on_path.insert(&role.meta.name);
                steps.push(Step::Leave(role));
                for selector in selectors.iter().rev() {
                    let selected =
                        roles.iter().filter(|it| it.meta.name != role.meta.name && selector.matches(&it.labels));
                    steps.extend(selected.rev().map(|it| Step::Enter(it)));
                }
            }
        }
    }
    gathered
}

fn as_set(rules: &[Shared<Rule>]) -> HashSet<&Shared<Rule>> {
    rules.iter().collect()
}
