//! Our own blindness is never taken for a node's silence.

use std::time::Duration;

use simulator::Interception;

use super::*;

const CUTS: [(&str, Interception); 5] = [
    ("watch=", Interception::Hang),
    ("/leases", Interception::Hang),
    ("/leases", Interception::Refuse(403, "Forbidden")),
    ("/nodes", Interception::Refuse(503, "ServiceUnavailable")),
    ("/", Interception::Hang),
];

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_marks_nothing_and_later_finds_the_dead() {
    for cut in CUTS {
        let rig = Rig::new();
        rig.add_kubelets("a0 a1 a2");
        let _running = start(&rig.context(), "");
        pass(20).await;
        rig.cut(Some(cut));
        pass(300).await;
        rig.cut(None);
        rig.silence("a0");
        assert_eq!(became(&rig, is_unknown), [], "{cut:?}");
        pass(400).await;
        assert_eq!([rig.names(NODES, is_unknown), rig.evicted()], ["a0", "a0"], "{cut:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_stall_without_an_error_hide_neither_life_nor_death() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 a2");
    rig.add_node("b0");
    rig.silence("a0");
    let _running = start(&rig.faulty_context(STALLED, 1), "");
    for _ in 0..10 {
        pass(30).await;
        rig.report("b0", "Ready", "True");
    }
    assert_eq!((became(&rig, is_unknown).len(), rig.evicted().as_str()), (1, "a0"));
}

#[tokio::test(start_paused = true)]
async fn zones_are_not_judged_from_a_stalled_watch() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 a2 a3");
    rig.report("a0", "Ready", "False");
    let _running = start(&rig.faulty_context(STALLED, 1), "");
    pass(45).await;
    ["a1", "a2"].into_iter().for_each(|node| rig.report(node, "Ready", "False"));
    pass(200).await;
    assert_eq!(became(&rig, is_tainted), []);
}

#[tokio::test(start_paused = true)]
async fn after_a_pause_or_an_outage_the_kubelets_get_time_to_renew() {
    for is_outage in [false, true] {
        let rig = Rig::new();
        rig.add_kubelets("a0 a1 a2");
        let _running = start(&rig.context(), "");
        pass(20).await;
        rig.silence("a0 a1");
        if is_outage {
            rig.cut(Some(("/", Interception::Refuse(503, "ServiceUnavailable"))));
            pass(300).await;
            rig.cut(None);
        } else {
            tokio::time::advance(Duration::from_secs(300)).await;
        }
        pass(40).await;
        rig.revive("a1");
        pass(200).await;
        assert_eq!(Vec::from_iter(became(&rig, is_unknown).into_iter().map(|(name, _)| name)), ["a0"]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_silent_nodes_suffer_whatever_befalls_the_leaders() {
    for seed in 0..8 {
        let (rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        rig.add_kubelets("a0 a1 a2 b0 b1");
        let mut _running = start(&rig.faulty_context(UNRELIABLE, seed), "");
        for step in 0..10 {
            pass(rng.u64(..90)).await;
            match rng.u8(..4) {
                _ if step == 4 => rig.silence("a1 b0"),
                0 => _running = start(&rig.faulty_context(rng.choice([UNRELIABLE, STALLED]).unwrap(), rng.u64(..)), ""),
                1 => rig.cut(None),
                _ => rig.cut(rng.choice(CUTS)),
            }
        }
        rig.cut(None);
        pass(900).await;
        let marked = became(&rig, is_unknown);
        assert!(marked.iter().all(|(name, _)| name == "a1" || name == "b0"), "seed {seed}: {marked:?}");
        let unready = rig.names(PODS, |pod| condition(pod, "Ready")["status"] == "False");
        assert_eq!([rig.names(NODES, is_tainted), unready, rig.evicted()], ["a1 b0"; 3], "seed {seed}");
    }
}
