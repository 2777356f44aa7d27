//! Draining, losing and adding nodes.

use super::*;

#[test]
fn a_budget_slows_or_blocks_a_drain() {
    let web = running(&workload("Deployment", "web", 3), "aaa");
    // The last eviction needs no room, only the replacements before it.
    for (room, most, blocks) in [(3, 3, None), (3, 1, Some(false)), (2, 1, Some(false)), (1, 1, Some(true))] {
        for dumped in [&web[..], &web[2..]] {
            let budget = budget("web", json!({"maxUnavailable": most}));
            let answer = what_if(&[&nodes(&[3, room])[..], dumped, &[budget]].concat(), "--drain a");
            answer.counts(room as usize, 3 - room as usize);
            assert_eq!(answer.0["obstacles"][0]["blocks"].as_bool(), blocks, "{room} {most}: {}", answer.0);
        }
    }
}

#[test]
fn an_unready_pod_leaves_by_the_servers_rules() {
    let unready = |phase| json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}});
    for (phase, terms, blocks) in [
        ("Running", json!({"minAvailable": 1}), false),
        ("Running", json!({"minAvailable": 2}), true),
        ("Running", json!({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}), false),
        ("Pending", json!({"minAvailable": 2}), false),
    ] {
        let mut web = running(&workload("ReplicaSet", "web", 2), "ab");
        web[1] = web[1].take().with(unready(phase));
        let answer = what_if(&[nodes(&[4, 4]), web, vec![budget("web", terms.clone())]].concat(), "--drain a");
        assert_eq!(answer.0["obstacles"][0]["blocks"] == true, blocks, "{phase} {terms}");
    }
}

#[test]
fn a_job_counts_an_eviction_as_a_failure() {
    let ignoring =
        json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]});
    for (spec, placed) in [
        (json!({"backoffLimit": 1}), 1),
        (json!({"backoffLimit": 0}), 0),
        (json!({"backoffLimit": 0, "podFailurePolicy": ignoring}), 1),
    ] {
        let cluster = [nodes(&[4, 4]), running(&workload("Job", "once", 1).spec(spec), "a")].concat();
        what_if(&cluster, "--drain a").counts(placed, 0).says("lost", if placed == 0 { "Job would fail" } else { "" });
    }
}

#[test]
fn an_operators_pod_is_assumed_to_come_back() {
    let owner = stored(object("kafka.test/v1", "PodSet", "kafka"));
    let broker = stored(pod("kafka-0")).owners([controller(&owner)]).on_node("a");
    let answer = what_if(&[nodes(&[4, 4]), vec![owner, broker]].concat(), "--drain a");
    answer.counts(1, 0).says("warnings", "PodSet is not simulated").says("placed", "default/kafka-0");
}

#[test]
fn a_failed_node_gives_up_only_the_pods_that_kubernetes_replaces() {
    let for_ever = json!({"tolerations": [{"operator": "Exists"}]});
    let for_an_hour =
        json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}]});
    let cluster = [
        nodes(&[9, 9]),
        running(&workload("Deployment", "web", 1).template(for_an_hour), "a"),
        running(&workload("ReplicaSet", "stubborn", 1).template(for_ever), "a"),
        running(&workload("StatefulSet", "db", 1), "a"),
        running(&workload("DaemonSet", "agent", 1), "ab"),
        vec![stored(pod("bare")).on_node("a"), budget("web", json!({"maxUnavailable": 0}))],
    ];
    let answer = what_if(&cluster.concat(), "--fail a");
    answer.counts(1, 2).says("pending", "stays Terminating").says("pending", "tolerates");
    assert_eq!((answer.column("placed", "node"), answer.column("lost", "pod")), (vec!["b"], vec!["default/bare"]));
}

#[test]
fn nothing_is_evicted_when_most_of_a_small_zone_fails() {
    let zone = Vec::from_iter(nodes(&[4; 4]).into_iter().map(|node| node.label(ZONE, "one")));
    let cluster = [zone, running(&workload("Deployment", "web", 1), "a")].concat();
    what_if(&cluster, "--fail a,b").counts(1, 0);
    what_if(&cluster, "--fail a,b --fail c").counts(0, 1).says("pending", "most of a small zone");
}

#[test]
fn a_large_zone_is_emptied_however_much_of_it_fails() {
    for (size, failing, placed) in [(50, 45, 0), (51, 45, 1), (130, 75, 1)] {
        let others = (1..size).map(|n| node(&format!("n{n}")).label("fails", &(n >= size - failing).to_string()));
        let nodes = Vec::from_iter(others.chain([node("z").label("fails", "true")]));
        let cluster = [nodes, running(&workload("ReplicaSet", "web", 1), "z")].concat();
        what_if(&cluster, "--fail fails=true").counts(placed, 1 - placed);
    }
}

#[test]
fn added_nodes_get_their_daemons_first() {
    let cluster = [nodes(&[2]), running(&workload("DaemonSet", "agent", 1), "a")].concat();
    for dumped in [&cluster[..], &[cluster[0].clone(), cluster[2].clone()]] {
        let line = "what-if -f MANIFESTS --add-nodes auto --like a";
        let answer = Answer::of(dumped, &[workload("StatefulSet", "db", 4)], line);
        assert_eq!(answer.counts(4, 0).0["addedNodes"], 3);
    }
}

#[test]
fn additions_add_up_and_an_applied_node_is_a_model_or_a_node() {
    let manifests = [node("big").capacity(json!({"cpu": "3"})), workload("Deployment", "web", 20)];
    for (flags, placed) in [
        ("", 4),
        ("--add-nodes 2 --like big", 7),
        ("--add-nodes 2 --like big --add-nodes 1 --like a --add-nodes 1 --like a", 9),
    ] {
        Answer::of(&nodes(&[1]), &manifests, &format!("what-if -f MANIFESTS {flags}")).counts(placed, 20 - placed);
    }
}

#[test]
fn a_failure_comes_to_rest_while_another_node_is_evicting() {
    let mut cluster = [nodes(&[4, 4, 4]), running(&workload("ReplicaSet", "web", 2), "ac")].concat();
    cluster[2] = cluster[2].take().spec(json!({"taints": [{"key": "broken", "effect": "NoExecute"}]}));
    assert_eq!(what_if(&cluster, "--fail a").counts(1, 0).column("placed", "node"), ["b"]);
}
