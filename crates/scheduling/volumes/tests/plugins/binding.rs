//! VolumeBinding, from PreFilter to the end of the wait.

use model::storage::*;
use model::{Labels, Node, Pod};
use volumes::Plugin::VolumeBinding;
use volumes::{Code, Progress, Volumes, Write};

use crate::objects::*;

const OUT_OF_REACH: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_SPACE: &str = "node(s) did not have enough free storage";

/// A cluster with the classes `local` and `fast`, of which only the second provisions.
fn cluster() -> Volumes {
    let mut state = Volumes::default();
    state.put(local_class());
    state.put(class("fast", DRIVER));
    state
}

/// The writes of a reservation, as `claim=volume` or `claim@node`.
fn reserve(state: &mut Volumes, pod: &Pod, node: &Node) -> Vec<String> {
    let describe = |write| match write {
        Write::BindVolume { volume, claim } => format!("{}={}", claim.meta.name, volume.name),
        Write::SelectNode { claim, node } => format!("{}@{node}", claim.meta.name),
    };
    state.reserve(pod, node).unwrap().into_iter().map(describe).collect()
}

fn claimed(volume: PersistentVolume, claim: &str) -> PersistentVolume {
    PersistentVolume { claim: Some(ClaimRef::from(&meta("shop", claim))), ..volume }
}

fn selected(claim: Claim, node: &str) -> Claim {
    Claim { selected_node: Some(node.into()), ..claim }
}

fn failed(cause: &str) -> Progress {
    Progress::Failed(format!("binding volumes: {cause}"))
}

#[test]
fn unusable_claims_reject_the_pod_outright() {
    let pod = pod_with("p", [PodSource::Ephemeral]);
    let own = |class| claim("p-v0", class, 1).with(|claim| claim.meta.owners = controlled_by(&pod));
    let immediate = "pod has unbound immediate PersistentVolumeClaims";
    for (claim, expected) in [
        (
            claim("other", "", 1),
            r#"waiting for ephemeral volume controller to create the persistentvolumeclaim "p-v0""#,
        ),
        (claim("p-v0", "fast", 1), "PVC shop/p-v0 was not created for pod shop/p (pod is not owner)"),
        (own("fast").with(|claim| claim.meta.deleting = true), r#"persistentvolumeclaim "p-v0" is being deleted"#),
        (
            bound(own(""), "pv").with(|claim| claim.phase = ClaimPhase::Lost),
            r#"persistentvolumeclaim "p-v0" bound to non-existent persistentvolume "pv""#,
        ),
        (own(""), immediate),
        (own("unknown"), immediate),
        (own("fast").with(|claim| claim.volume_name = Some("pv".into())), immediate),
    ] {
        let mut state = cluster();
        state.put(claim);
        let rejection = state.prepare(VolumeBinding, &pod).unwrap_err();
        assert_eq!((rejection.code, rejection.reasons.concat().as_str()), (Code::Unresolvable, expected));
    }
}

#[test]
fn a_node_can_fail_both_bound_and_unbound_claims() {
    let (mut state, pod, b) = (cluster(), pod("p", &["old", "new"]), node("b", &[]));
    state.put(bound(claim("old", "", 1), "pv"));
    state.put(claim("new", "local", 1));
    let missing = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";
    assert_eq!(state.says(VolumeBinding, &pod, &b), format!("{NO_VOLUME}, {missing}"));
    state.put(claimed(local("pv", 1, "a"), "old"));
    assert_eq!(state.says(VolumeBinding, &pod, &b), format!("{OUT_OF_REACH}, {NO_VOLUME}"));
}

#[test]
fn an_in_tree_volume_follows_its_drivers_labels_on_nodes_that_have_migrated() {
    let migrated = |translated| {
        let node_affinity = Some(nodes_with("driver-zone", "z").into());
        let (plugin, access_modes) = (InTreePlugin::AwsEbs, AccessModes::READ_WRITE_ONCE);
        let source =
            VolumeSource::Migrated(Migrated { plugin, volume: translated, access_modes, node_affinity }.into());
        PersistentVolume { source, ..local("pv", 1, "elsewhere") }
    };
    let (mut state, pod, a) = (cluster(), pod("p", &["c"]), node("a", &[("driver-zone", "z")]));
    state.put(bound(claim("c", "", 1), "pv"));
    state.put(migrated(Ok(CsiVolume { driver: DRIVER.into(), handle: "vol-1".into() })));
    assert_eq!(state.says(VolumeBinding, &pod, &a), OUT_OF_REACH);

    let csi = csi_node("a", DRIVER, 9).with(|csi| csi.migrated_plugins = vec![InTreePlugin::AwsEbs].into());
    assert!(state.hint_of(csi).helps(VolumeBinding, &pod));
    assert_eq!(state.says(VolumeBinding, &pod, &a), "");

    state.put(migrated(Err(TranslateError::AwsVolumeId("aws://x".into()))));
    assert_eq!(state.verdict(VolumeBinding, &pod, &a, &[], &[]).unwrap_err().code, Code::Error);
}

#[test]
fn a_claim_passes_over_smaller_volumes_that_do_not_suit_it() {
    let flaws: [fn(&mut PersistentVolume); 10] = [
        |volume| volume.capacity_bytes = 4,
        |volume| volume.class = "fast".into(),
        |volume| volume.block = true,
        |volume| volume.attributes_class = "gold".into(),
        |volume| volume.access_modes = AccessModes::READ_ONLY_MANY,
        |volume| volume.labels = Labels::default(),
        |volume| volume.available = false,
        |volume| volume.meta.deleting = true,
        |volume| volume.claim = Some(ClaimRef { uid: "an-earlier-claim".into(), ..(&meta("shop", "c")).into() }),
        |volume| volume.node_affinity = Some(nodes_with("host", "b").into()),
    ];
    let ssd = |name, size| local(name, size, "a").with(|volume| volume.labels = Labels::from_iter([("disk", "ssd")]));
    let choice = |flaw: fn(&mut PersistentVolume)| {
        let mut state = cluster();
        state.put(claim("c", "local", 5).with(|claim| claim.selector = Some(selector("disk", "ssd").into())));
        state.put(ssd("large", 9));
        state.put(ssd("small", 5).with(flaw));
        reserve(&mut state, &pod("p", &["c"]), &node("a", &[]))
    };
    assert_eq!(choice(|_| ()), ["c=small"]);
    assert_eq!(flaws.map(choice), [["c=large"]; 10]);
}

#[test]
fn the_claims_of_a_pod_choose_distinct_volumes_smallest_first() {
    let mut state = cluster();
    state.put_all([claim("big", "local", 3), claim("made", "fast", 1), claim("little", "local", 2)]);
    state.put_all([local("three", 3, "a"), local("four", 4, "a"), local("five", 5, "a")]);
    let writes = reserve(&mut state, &pod("p", &["big", "made", "little", "big"]), &node("a", &[]));
    assert_eq!(writes, ["little=three", "big=four", "made@a"]);
}

#[test]
fn a_volume_set_aside_for_the_claim_decides_alone() {
    let (mut state, pod) = (cluster(), pod("p", &["c"]));
    state.put(claim("c", "local", 1));
    state.put(local("free", 1, "a"));
    let by_name = ClaimRef { namespace: "shop".into(), name: "c".into(), ..ClaimRef::default() };
    state.put(local("kept", 9, "b").with(|volume| volume.claim = Some(by_name)));
    assert_eq!(state.says(VolumeBinding, &pod, &node("a", &[])), NO_VOLUME);
    assert_eq!(reserve(&mut state, &pod, &node("b", &[])), ["c=kept"]);
}

#[test]
fn provisioning_needs_an_allowed_topology_and_room() {
    let (mut state, pod) = (cluster(), pod("p", &["c"]));
    let nodes = [node("a", &[("zone", "east")]), node("b", &[("zone", "east")]), node("c", &[("zone", "west")])];
    let verdicts = |state: &Volumes| nodes.each_ref().map(|node| state.says(VolumeBinding, &pod, node));
    state.put(claim("c", "fast", 5));
    state.put(class("fast", DRIVER).with(|class| class.allowed_topologies = Some(nodes_with("zone", "east"))));
    assert_eq!(verdicts(&state), ["", "", NO_VOLUME]);

    state.put(driver(true));
    state.put(capacity("too-small", "fast", selector("host", "a"), 4));
    state.put(capacity("other-class", "local", selector("host", "a"), 9));
    state.put(capacity("nowhere", "fast", model::Selector::Nothing, 9));
    assert!(state.hint_of(capacity("enough", "fast", selector("host", "b"), 6)).helps(VolumeBinding, &pod));
    assert!(state.hint_of(capacity("enough", "fast", selector("host", "b"), 5)).helps_nobody());
    assert_eq!(verdicts(&state), [NO_SPACE, "", NO_VOLUME]);
}

#[test]
fn a_reserved_volume_serves_only_its_claim_until_every_holder_is_released() {
    let (mut state, a) = (cluster(), node("a", &[]));
    let (first, sibling, rival) = (pod("first", &["c"]), pod("sibling", &["c"]), pod("rival", &["d"]));
    state.put_all([claim("c", "local", 1), claim("d", "local", 1)]);
    state.put_all([local("on-a", 1, "a"), local("on-b", 1, "b")]);

    assert_eq!(reserve(&mut state, &first, &a), ["c=on-a"]);
    assert_eq!(state.says(VolumeBinding, &sibling, &node("b", &[])), NO_VOLUME);
    assert_eq!(reserve(&mut state, &sibling, &a), ["c=on-a"]);
    assert!(!state.release(&first).helps(VolumeBinding, &rival));
    state.put(local("on-a", 1, "a"));
    assert_eq!(state.says(VolumeBinding, &rival, &a), NO_VOLUME, "a relist of the same version changes nothing");
    assert!(state.release(&sibling).helps(VolumeBinding, &rival));
    assert_eq!(state.says(VolumeBinding, &rival, &a), "");
}

#[test]
fn a_claim_is_provisioned_for_one_node() {
    let (mut state, sibling) = (cluster(), pod("sibling", &["c"]));
    state.put(claim("c", "fast", 1));
    assert_eq!(reserve(&mut state, &pod("first", &["c"]), &node("a", &[])), ["c@a"]);
    assert_eq!(state.says(VolumeBinding, &sibling, &node("b", &[])), NO_VOLUME);

    state.put(selected(claim("c", "fast", 1), "a"));
    assert_eq!(state.says(VolumeBinding, &sibling, &node("b", &[])), NO_VOLUME);
    assert_eq!(reserve(&mut state, &sibling, &node("a", &[])), [""; 0]);
    assert_eq!(state.binding_progress(&sibling, &node("a", &[])), Progress::Waiting);
}

/// The progress of a pod that has reserved the node `a` for its claim `c`, after some changes.
fn progress_after(class: &str, changes: impl FnOnce(&mut Volumes, Claim)) -> Progress {
    let (mut state, pod, a) = (cluster(), pod("p", &["c"]), node("a", &[]));
    state.put(claim("c", class, 1));
    state.put(local("pv", 1, "a"));
    reserve(&mut state, &pod, &a);
    changes(&mut state, claim("c", class, 1));
    state.binding_progress(&pod, &a)
}

#[test]
fn the_wait_for_an_existing_volume_ends_when_it_is_bound_or_lost() {
    let after = |changes: &dyn Fn(&mut Volumes, Claim)| progress_after("local", changes);
    let after_write = |changes: &dyn Fn(&mut Volumes, Claim)| {
        after(&|state, claim| {
            state.put(claimed(local("pv", 1, "a"), "c"));
            changes(state, claim);
        })
    };
    assert_eq!(after(&|_, _| ()), Progress::Waiting);
    assert_eq!(after_write(&|_, _| ()), Progress::Waiting);
    assert_eq!(after_write(&|state, claim| state.put(bound(claim, "pv"))), Progress::Done);
    assert_eq!(after_write(&|state, _| state.put(local("pv", 1, "a"))), failed(r#"ClaimRef got reset for pv "pv""#));
    assert_eq!(
        after(&|state, _| state.put(claimed(local("pv", 1, "a"), "rival"))),
        failed(r#"pv "pv" changed while it was being bound"#)
    );
    assert_eq!(
        after(&|state, _| state.delete(local("pv", 1, "a"))),
        failed(r#"failed to check binding: could not find v1.PersistentVolume "pv""#)
    );
    assert_eq!(
        after_write(&|state, claim| state.put(claim.with(|claim| claim.meta.uid = "recreated".into()))),
        failed(r#"failed to check binding: could not find v1.PersistentVolumeClaim "shop/c""#)
    );
    assert_eq!(
        after_write(&|state, claim| {
            state.put(claimed(local("far", 1, "b"), "c"));
            state.put(bound(claim, "far"));
        }),
        failed(r#"pv "far" node affinity doesn't match node "a": no matching NodeSelectorTerms"#)
    );
}

#[test]
fn the_wait_for_a_provisioner_ends_when_it_delivers_or_gives_up() {
    let after_write = |changes: &dyn Fn(&mut Volumes, Claim)| {
        progress_after("fast", |state, claim| {
            state.put(selected(claim.clone(), "a"));
            changes(state, claim);
        })
    };
    let delivered = |host: &'static str| {
        after_write(&|state, claim| {
            state.put(bound(selected(claim, "a"), "made"));
            assert_eq!(state.hint_of(claimed(local("made", 1, host), "c")).waiting(), [meta("shop", "p").uid]);
        })
    };
    assert_eq!(after_write(&|state, claim| state.put(bound(selected(claim, "a"), "unseen"))), Progress::Waiting);
    assert_eq!(delivered("a"), Progress::Done);
    assert_eq!(
        delivered("b"),
        failed(r#"pv "made" node affinity doesn't match node "a": no matching NodeSelectorTerms"#)
    );
    assert_eq!(after_write(&|state, claim| state.put(claim)), failed(r#"provisioning failed for PVC "c""#));
    assert_eq!(
        progress_after("fast", |state, claim| state.put(selected(claim, "b"))),
        failed(r#"PVC "c" changed while its node was being selected"#)
    );
}
