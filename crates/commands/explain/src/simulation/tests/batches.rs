//! Unloading workloads between batches changes no answer.

use super::*;

/// Each workload has a pool of its own, so that the order in which they move decides nothing.
fn random_cluster(random: &mut fastrand::Rng) -> Vec<Value> {
    let mut cluster = Vec::new();
    for (name, pool) in [("one", ['a', 'b', 'c']), ("two", ['d', 'e', 'f']), ("three", ['g', 'h', 'i'])] {
        let cpus = [(); 3].map(|()| random.usize(1..=3));
        let places = pool.iter().zip(cpus).flat_map(|(node, cpu)| vec![node; random.usize(1..=cpu)]);
        let places = String::from_iter(places);
        cluster.extend(pool.iter().zip(cpus).map(|(its_name, cpu)| {
            node(&its_name.to_string()).label("pool", name).label(ZONE, name).capacity(json!({"cpu": cpu.to_string()}))
        }));
        let kind = ["Deployment", "ReplicaSet", "StatefulSet", "Job"][random.usize(..4)];
        let workload = workload(kind, name, places.len() as u32).template(json!({"nodeSelector": {"pool": name}}));
        let is_dumped = random.u8(..4) > 0;
        cluster.extend(running(&workload, &places).into_iter().filter(|it| is_dumped || it["kind"] == "Pod"));
        if kind != "Job" && random.bool() {
            cluster.push(budget(name, json!({"maxUnavailable": random.u32(0..=2)})));
        }
    }
    cluster
}

#[test]
fn batches_agree_with_one_pass() {
    for seed in 0..24 {
        let cluster = random_cluster(&mut fastrand::Rng::with_seed(seed));
        let flags = ["--drain a,d,g", "--fail a,d,g", "--drain a,d,g --fail b,e,h"][seed as usize % 3];
        let [whole, batched] = ["", "BATCHED"].map(|how| {
            let answer = what_if(&cluster, &format!("{flags} {how}"));
            let workloads = ["placed", "pending", "lost"].map(|list| json!(answer.column(list, "workload")));
            (workloads, ["obstacles", "utilisation", "warnings"].map(|key| answer.0[key].clone()))
        });
        assert_eq!(whole, batched, "seed {seed}");
    }
}

#[test]
fn a_replacement_that_waits_for_a_later_batch_lets_its_budget_go_on() {
    let term = json!({"labelSelector": {"matchLabels": {"app": "later"}}, "topologyKey": ZONE});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let mut nodes = nodes(&[2, 1, 2, 1]);
    nodes[2] = nodes[2].take().label(ZONE, "b");
    nodes[3] = nodes[3].take().label("disk", "ssd");
    let cluster = [
        nodes,
        running(&workload("ReplicaSet", "earlier", 2).template(apart), "aa"),
        running(&workload("ReplicaSet", "later", 1).template(json!({"nodeSelector": {"disk": "ssd"}})), "b"),
        vec![budget("earlier", json!({"maxUnavailable": 1}))],
    ];
    let mut cluster = cluster.concat();
    cluster[3] = cluster[3].take().spec(json!({"taints": [{"key": "ssd", "effect": "NoSchedule"}]}));
    cluster[7] = cluster[7].take().template(json!({"tolerations": [{"key": "ssd", "operator": "Exists"}]}));
    let answer = what_if(&cluster, "--drain a,b BATCHED");
    assert_eq!(answer.counts(3, 0).0["obstacles"][0]["blocks"], false);
}

#[test]
fn headroom_counts_the_pods_that_were_unloaded() {
    let sets = ["api", "web"].map(|name| running(&workload("Deployment", name, 2), "ab")).concat();
    let answer = what_if(&[nodes(&[2, 9]), sets].concat(), "--drain a --headroom deploy/api BATCHED");
    assert_eq!(answer.counts(2, 0).0["headroom"], 5);
}
