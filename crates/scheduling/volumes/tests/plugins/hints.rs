//! A change wakes only the pods that it may help, however many others wait.

use std::sync::Arc;

use model::storage::*;
use model::{Pod, Selector};
use volumes::{Hint, Plugin, Volumes};

use crate::objects::*;

/// `count` pods that wait for a volume of the class `local`, and one that waits for one of `fast`.
fn waiting(count: usize) -> (Volumes, Vec<Arc<Pod>>) {
    let mut state = Volumes::default();
    state.put(local_class());
    let names: Vec<_> = (0..=count).map(|n| n.to_string()).collect();
    state.put_all(names.iter().map(|name| claim(name, if name == "0" { "fast" } else { "local" }, 1)));
    (state, names.iter().map(|name| pod(name, &[name])).collect())
}

#[test]
fn a_storage_event_wakes_as_few_pods_among_ten_times_as_many() {
    let joining = |limit| {
        csi_node("new", DRIVER, limit)
            .with(|csi| csi.migrated_plugins = vec![InTreePlugin::AwsEbs, InTreePlugin::Portworx].into())
    };
    for count in [100, 1000] {
        let (mut state, pods) = waiting(count);
        let woken = |hint: Hint| pods.iter().filter(|pod| Plugin::ALL.iter().any(|it| hint.helps(*it, pod))).count();
        assert!(state.hint_of(joining(8)).helps_nobody());
        assert!(state.hint_of(joining(7)).helps_nobody());
        assert!(state.hint_of(class("unused", DRIVER)).helps_nobody());
        assert!(state.hint_of(volume("spare", "unused", 1)).helps_nobody());
        assert_eq!(woken(state.hint_of(class("fast", DRIVER))), 1);
        assert_eq!(woken(state.hint_of(volume("free", "fast", 1))), 1);
        assert_eq!(woken(state.hint_of(capacity("more", "fast", Selector::EVERYTHING, 1))), 1);
        assert_eq!(woken(state.hint_of(volume("shared", "local", 1))), count + 1);
    }
}
