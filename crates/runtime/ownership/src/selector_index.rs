//! Indexes by which a selector finds its objects, and an object its selectors, without a scan of the namespace.
//!
//! A selector and an object that it matches always share a key. Sharing one does not prove a match.

use std::{collections::HashMap, sync::Arc};

use controller::{Buckets, Indexed, Indexer, ObjectKey, Position, Store};
use model::{Dependent, Labels, Meta, Name, Operator, Selector, Shared, Text};

/// A namespace, and a label or none.
type SelectorKey = (Text, Option<(Text, Text)>);

fn keys_of_labels(namespace: &Text, labels: &Labels) -> impl Iterator<Item = SelectorKey> {
    let labels = labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
    labels.chain([None]).map(|label| (namespace.clone(), label))
}

/// Each list of keys will do by itself, and no object has two keys of one list.
fn choices_of_selector(namespace: &Text, selector: &Selector) -> Vec<Vec<SelectorKey>> {
    let choices = selector.requirements().iter().filter_map(|requirement| {
        let Operator::In(values) = &requirement.operator else { return None };
        let values: std::collections::BTreeSet<_> = values.iter().cloned().collect();
        Some(values.into_iter().map(|value| (namespace.clone(), Some((requirement.key.clone(), value)))).collect())
    });
    let choices: Vec<_> = choices.collect();
    if choices.is_empty() { vec![vec![(namespace.clone(), None)]] } else { choices }
}

/// The keys of the objects that have a selector, by the labels that they select. Their handler keeps it up to date.
///
/// A selector is filed under one choice of keys, the least crowded. So a label that all selectors share, beside one of
/// their own, does not make each object a candidate for them all.
#[derive(Default)]
pub struct BySelector {
    buckets: Buckets<SelectorKey, Arc<Filed>>,
    filed: HashMap<ObjectKey, (Arc<Filed>, Box<[SelectorKey]>)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Filed {
    name: Name,
    selector: Shared<Selector>,
}

impl BySelector {
    /// `None` removes the object.
    pub fn set(&mut self, object: &Meta, selector: Option<&Shared<Selector>>) {
        let object = ObjectKey::from(object);
        if self.filed.get(&object).map(|(filed, _)| &filed.selector) == selector {
            return;
        }
        if let Some((filed, keys)) = self.filed.remove(&object) {
            keys.iter().for_each(|key| _ = self.buckets.remove(key, &filed));
        }
        let Some(selector) = selector.filter(|selector| ***selector != Selector::Nothing) else { return };
        let crowd = |keys: &Vec<_>| keys.iter().map(|key| self.buckets.count(key)).sum::<usize>();
        let keys = choices_of_selector(&object.namespace, selector).into_iter().min_by_key(crowd).unwrap_or_default();
        let filed = Arc::new(Filed { name: object.name.clone(), selector: selector.clone() });
        keys.iter().for_each(|key| _ = self.buckets.insert(key.clone(), filed.clone()));
        self.filed.insert(object, (filed, keys.into()));
    }

    /// The objects that select one with these labels.
    pub fn selecting(&self, namespace: &Text, labels: &Labels) -> Vec<ObjectKey> {
        let selecting = self.candidates(namespace, labels).filter(|filed| filed.selector.matches(labels));
        selecting.map(|filed| ObjectKey { namespace: namespace.clone(), name: filed.name.clone() }).collect()
    }

    fn candidates(&self, namespace: &Text, labels: &Labels) -> impl Iterator<Item = &Arc<Filed>> {
        keys_of_labels(namespace, labels).flat_map(|key| self.buckets.get(&key))
    }
}

/// Records by each of their labels. Those that have the same labels are filed, and held against a selector, as one.
pub struct ByLabels<R>(Indexed<LabelSets<R>, R>);

struct LabelSets<R> {
    is_wanted: Box<dyn Fn(&R) -> bool + Send>,
    sets: Buckets<SelectorKey, Labels>,
    /// By namespace and labels.
    members: Buckets<(Text, Labels), Position>,
}

impl<R: Dependent> ByLabels<R> {
    /// Everyone who asks for this shares one index.
    pub fn all(store: &Store<R>) -> Self {
        Self::only(store, |_| true)
    }

    pub(crate) fn only(store: &Store<R>, is_wanted: impl Fn(&R) -> bool + Send + 'static) -> Self {
        Self(Indexed::new(store, is_wanted, |is_wanted| LabelSets {
            is_wanted: Box::new(is_wanted),
            sets: Buckets::default(),
            members: Buckets::default(),
        }))
    }

    pub fn selected_by(&self, namespace: &Text, selector: &Selector) -> Vec<Arc<R>> {
        let choices = choices_of_selector(namespace, selector);
        self.0.records(|LabelSets { sets, members, .. }| {
            let keys = choices.iter().min_by_key(|keys| keys.iter().map(|key| sets.count(key)).sum::<usize>());
            let selected = keys.into_iter().flatten().flat_map(|key| sets.get(key)).filter(|it| selector.matches(it));
            selected.flat_map(|labels| members.get(&(namespace.clone(), labels.clone()))).copied().collect()
        })
    }
}

impl<R: Dependent> Indexer<R> for LabelSets<R> {
    fn replace(&mut self, position: Position, old: Option<&R>, new: Option<&R>) {
        let [old, new] = [old, new].map(|record| {
            record.filter(|it| (self.is_wanted)(it)).map(|it| (it.meta().namespace.clone(), it.labels().clone()))
        });
        if old == new {
            return;
        }
        if let Some((namespace, labels)) = old.filter(|set| self.members.remove(set, &position)) {
            keys_of_labels(&namespace, &labels).for_each(|key| _ = self.sets.remove(&key, &labels));
        }
        if let Some((namespace, labels)) = new.filter(|set| self.members.insert(set.clone(), position)) {
            keys_of_labels(&namespace, &labels).for_each(|key| _ = self.sets.insert(key, labels.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use controller::Context;
    use model::Pod;
    use serde_json::json;
    use simulator::{Cluster, Faults};

    use super::*;

    #[test]
    fn an_object_is_held_against_few_of_many_selectors_that_share_a_label() {
        let (mut index, namespace) = (BySelector::default(), Text::from("default"));
        let meta = |name: &str| Meta { namespace: namespace.clone(), name: name.into(), ..Meta::default() };
        let labels = |name: &str| Labels::from_iter([("app", "shop"), ("part", name)]);
        let names: Vec<_> = (0..5000).map(|number| number.to_string()).collect();
        names.iter().for_each(|name| index.set(&meta(name), Some(&Selector::of_labels(&labels(name)).into())));
        for name in &names {
            assert_eq!(index.selecting(&namespace, &labels(name)), [ObjectKey::from(&meta(name))]);
            assert!(index.candidates(&namespace, &labels(name)).count() <= 2);
        }
        names.iter().for_each(|name| index.set(&meta(name), None));
        assert!(
            index.filed.is_empty() && names.iter().all(|name| index.candidates(&namespace, &labels(name)).count() == 0)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn indexes_find_what_a_scan_finds() {
        let (cluster, mut random) = (Cluster::new(jiff::Timestamp::UNIX_EPOCH), fastrand::Rng::with_seed(1));
        let context = Context::new(cluster.faulty_client(Faults::default(), 1));
        let pods = context.subscribe::<Pod>().store().clone();
        let (mut by_labels, by_node) = (ByLabels::all(&pods), pods.index(Pod::node));
        let names = |pods: Vec<Arc<Pod>>| {
            let mut names = Vec::from_iter(pods.iter().map(|pod| pod.meta.to_string()));
            names.sort();
            names
        };
        for step in 0..1000 {
            let (namespace, name) = (["a", "b"][random.usize(..2)], random.u8(..12).to_string());
            let (collection, node) = (format!("/api/v1/namespaces/{namespace}/pods"), random.u8(..3).to_string());
            let [app, tier] = [(); 2].map(|()| random.choice([None, Some("x"), Some("y")]).flatten());
            let (path, labels) = (format!("{collection}/{name}"), json!({"app": app, "tier": tier}));
            if random.u8(..3) == 0 {
                let _ = cluster.delete(&path, json!({"gracePeriodSeconds": 0}));
            } else {
                let _ = cluster.create(&collection, json!({"metadata": {"name": name}, "spec": {"nodeName": node}}));
                cluster.patch(&path, json!({"metadata": {"labels": labels}})).unwrap();
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            if step % 100 == 0 {
                drop(by_labels);
                by_labels = ByLabels::all(&pods);
            }

            let wanted = [("app", app), ("tier", tier)].into_iter().filter_map(|(key, value)| Some((key, value?)));
            let selector = Selector::of_labels(&wanted.collect());
            let scan = |keep: &dyn Fn(&Pod) -> bool| names(pods.all().into_iter().filter(|pod| keep(pod)).collect());
            let selected = scan(&|pod| pod.meta.namespace == namespace && selector.matches(&pod.labels));
            assert_eq!(names(by_labels.selected_by(&namespace.into(), &selector)), selected);
            assert_eq!(names(by_node.get(&Text::from(&node))), scan(&|pod| pod.node_name.as_deref() == Some(&node)));
            assert_eq!(pods.all().len(), cluster.list("/api/v1/pods").len());
        }
    }
}
