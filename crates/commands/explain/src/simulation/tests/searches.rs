//! `--headroom` and `--remove-nodes`.

use super::*;

#[test]
fn headroom_is_what_fits_without_preemption_and_names_what_runs_out() {
    let web = running(&workload("Deployment", "web", 1).template(json!({"priority": 9})), "a");
    let cluster = [nodes(&[9, 12]), web, running(&workload("ReplicaSet", "low", 1), "b")].concat();
    for (more, headroom, limit) in [(vec![], 19, "Insufficient cpu"), (vec![quota(json!({"pods": "5"}))], 3, "quota")] {
        let answer = what_if(&[cluster.clone(), more].concat(), "--headroom deploy/web");
        assert_eq!(answer.counts(0, 0).says("headroomLimit", limit).0["headroom"], headroom);
    }
    assert_eq!(what_if(&cluster, "--headroom deploy/web --drain a").counts(1, 0).0["headroom"], 10);
    let applied = Answer::of(&cluster, &[workload("StatefulSet", "db", 2)], "what-if -f MANIFESTS --headroom sts/db");
    assert_eq!(applied.counts(2, 0).0["headroom"], 17);
}

#[test]
fn headroom_is_measured_on_what_a_removal_leaves_and_for_one_workload() {
    let cluster = [nodes(&[4, 4]), running(&workload("Deployment", "web", 3), "abb")].concat();
    let answer = what_if(&cluster, "--headroom deploy/web --remove-nodes auto");
    assert_eq!((&answer.0["removedNodes"], &answer.0["headroom"]), (&json!(["a"]), &json!(1)));
    let twice = run(&cluster, &[], "what-if --headroom deploy/web --headroom rs/web-1");
    assert!(twice.unwrap_err().to_string().contains("one workload at a time"));
}

#[test]
fn a_node_stays_if_its_drain_would_go_wrong() {
    let mut grown = running(&workload("ReplicaSet", "grown", 1), "a");
    grown[0] = grown[0].take().cpu("99");
    let db = [running(&workload("ReplicaSet", "db", 1), "a"), vec![budget("db", json!({"minAvailable": 1}))]].concat();
    for (stays, why) in [
        (grown, "grown-0 would stay pending: 0/3 nodes"),
        (vec![stored(pod("bare")).on_node("a")], "no controller would replace default/bare"),
        (running(&workload("Job", "once", 1).spec(json!({"backoffLimit": 0})), "a"), "its Job would fail"),
        (db, "budget default/db allows 0"),
    ] {
        let cluster = [nodes(&[4, 4, 4]), stays, running(&workload("Deployment", "web", 2), "bc")].concat();
        let answer = what_if(&cluster, "--remove-nodes auto");
        assert_eq!(answer.counts(2, 0).says("keptNodes", why).0["removedNodes"], json!(["b", "c"]));
    }
}

#[test]
fn a_search_that_finds_no_node_says_why_for_each() {
    let mut cluster = [nodes(&[2, 2, 0]), running(&workload("ReplicaSet", "web", 3), "aab")].concat();
    cluster[2] = cluster[2].take().label("node-role.kubernetes.io/control-plane", "");
    cluster[1] = cluster[1].take().capacity(json!({"cpu": "1"}));
    let answer = what_if(&cluster, "--remove-nodes auto");
    assert_eq!(
        answer.says("keptNodes", "Insufficient cpu").says("keptNodes", "control plane").0["removedNodes"],
        json!([])
    );
    assert_eq!(answer.column("keptNodes", "node"), ["a", "b", "c"]);
    what_if(&nodes(&[1]), "--remove-nodes auto").says("keptNodes", "the last node");
}

/// With pods of one size, the room that is left tells how many nodes can go.
#[test]
fn as_many_nodes_are_removed_as_there_is_room_for() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let places: String = ('a'..='f').flat_map(|node| std::iter::repeat_n(node, random.usize(0..=4))).collect();
        let web = running(&workload("Deployment", "web", places.len() as u32), &places);
        let cluster = [nodes(&[4; 6]), web, vec![budget("web", json!({"maxUnavailable": 1}))]].concat();
        let answer = what_if(&cluster, "--remove-nodes auto");
        let removed = Vec::from_iter(items(&answer.0["removedNodes"]).iter().map(text));
        assert_eq!(removed.len(), 6 - places.len().div_ceil(4).max(1), "seed {seed}");
        assert!(answer.column("placed", "node").iter().all(|node| !removed.contains(node)), "seed {seed}");
        assert_eq!(answer.0["pending"], json!([]), "seed {seed}");
    }
}
