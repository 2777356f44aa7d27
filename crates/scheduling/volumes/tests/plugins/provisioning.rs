//! Capacity that several claims share, and nodes on which provisioning has failed.

use model::Selector;
use model::storage::*;
use volumes::Plugin::VolumeBinding;
use volumes::Volumes;

use crate::objects::*;

const NO_SPACE: &str = "node(s) did not have enough free storage";

/// Claims `c0`, `c1`, ... of these sizes, and capacities that reach every node.
fn cluster(sizes: &[i64], capacities: &[i64]) -> Volumes {
    let mut state = Volumes::default();
    state.put(class("fast", DRIVER));
    state.put(driver(true));
    state.put_all(sizes.iter().enumerate().map(|(n, size)| claim(&format!("c{n}"), "fast", *size)));
    let everywhere = |(n, size): (usize, &i64)| capacity(&n.to_string(), "fast", Selector::EVERYTHING, *size);
    state.put_all(capacities.iter().enumerate().map(everywhere));
    state
}

fn selected(size: i64, node: Option<&str>) -> Claim {
    claim("c0", "fast", size).with(|claim| claim.selected_node = node.map(Into::into))
}

#[test]
fn the_claims_of_one_pod_add_up() {
    let (pod, a) = (pod("p", &["c0", "c1", "c2"]), node("a", &[]));
    for (capacities, expected) in [(&[9][..], NO_SPACE), (&[10], ""), (&[6, 4], ""), (&[5, 5], NO_SPACE)] {
        assert_eq!(cluster(&[3, 4, 3], capacities).says(VolumeBinding, &pod, &a), expected, "{capacities:?}");
    }
}

#[test]
fn the_largest_volume_size_bounds_each_claim_and_not_their_sum() {
    let (pod, a) = (pod("p", &["c0", "c1"]), node("a", &[]));
    for (largest, free, expected) in [(4, Some(8), ""), (4, None, ""), (3, Some(99), NO_SPACE), (99, Some(7), NO_SPACE)]
    {
        let mut state = cluster(&[4, 4], &[]);
        state.put(capacity("x", "fast", Selector::EVERYTHING, largest).with(|it| it.free_bytes = free));
        assert_eq!(state.says(VolumeBinding, &pod, &a), expected, "{largest} {free:?}");
    }
}

#[test]
fn a_claim_takes_its_room_until_it_is_provisioned_refused_or_given_up() {
    let (first, sibling, rival, a) =
        (pod("first", &["c0"]), pod("sibling", &["c0"]), pod("rival", &["c1"]), node("a", &[]));
    for ending in 0..3 {
        let mut state = cluster(&[6, 6], &[10]);
        state.reserve(&first, &a).unwrap();
        assert_eq!(state.says(VolumeBinding, &rival, &a), NO_SPACE);
        state.put(selected(6, Some("a")));
        state.reserve(&sibling, &a).unwrap();
        assert!(!state.release(&first).helps(VolumeBinding, &rival));
        assert_eq!(state.says(VolumeBinding, &rival, &a), NO_SPACE);
        let hint = match ending {
            0 => state.hint_of(bound(selected(6, Some("a")), "made")),
            1 => state.hint_of(selected(6, None)),
            _ => state.release(&sibling),
        };
        assert!(hint.helps(VolumeBinding, &rival));
        assert_eq!(state.says(VolumeBinding, &rival, &a), "");
    }
}

#[test]
fn failed_nodes_are_remembered_until_the_claim_is_bound_or_replaced() {
    let pod = pod("p", &["c0"]);
    for last in [bound(selected(1, None), "made"), selected(1, None).with(|claim| claim.meta.uid = "new".into())] {
        let mut state = cluster(&[1], &[]);
        state.put_all([Some("a"), None, Some("b"), None, Some("a"), None, Some("c")].map(|node| selected(1, node)));
        assert_eq!(state.failed_nodes(&pod), [&"a", &"b"]);
        state.put(last);
        assert!(state.failed_nodes(&pod).is_empty());
    }
}
