//! What is served, in each of the ways that the binary runs.

use serde_json::{Value, json};
use testbed::{ADMIN_TOKEN, SCHEDULER, objects, paths, until};

use super::rig::{Cluster, Server, delegating_to, sternpost};

scenarios! {
    a_standby_and_a_shadow_serve_too,
    kubeadms_command_line_serves_every_page,
}

const GRAPH: &str = "/debug/controllers/garbage-collector-controller/graph";

/// Reviews are POSTs, yet neither of these may write.
async fn a_standby_and_a_shadow_serve_too(Cluster { plane, reader_token, .. }: &Cluster) {
    let lease = json!({
        "metadata": {"name": "sternpost-ttl"},
        "spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600},
    });
    plane.api().create("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", lease).await;
    for mode in ["--leader-elect=true", "--shadow"] {
        let server = Server::start(plane, &[delegating_to(plane.kubeconfig()), vec![mode.into()]].concat()).await;
        let answer = server.caller(plane.authority(), None).get_with("/metrics", reader_token).await;
        assert_eq!(answer.status, 200, "{mode}: {answer:?}");
    }
}

async fn kubeadms_command_line_serves_every_page(Cluster { plane, reader_token, .. }: &Cluster) {
    let (api, kubeconfig) = (plane.api(), plane.kubeconfig_for(SCHEDULER));
    let kubeadm =
        [delegating_to(&kubeconfig), vec!["--leader-elect=true".into(), "--controllers=scheduler".into()]].concat();
    let scheduler =
        Server::start_with(plane, |port, tls| sternpost(port, &kubeconfig, &[tls, &kubeadm].concat())).await;
    api.create(paths::NODES, objects::node("a")).await;
    api.create(&paths::pods("default"), objects::pod("web")).await;

    let caller = scheduler.caller(plane.authority(), None);
    let counted = |line: &str| {
        line.starts_with("scheduler_schedule_attempts_total{") && line.contains("\"scheduled\"") && line.ends_with(" 1")
    };
    let metrics = until("the binding is counted", async || {
        Some(caller.get_with("/metrics", reader_token).await).filter(|answer| answer.body.lines().any(counted))
    })
    .await;
    assert_eq!(metrics.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    assert!(metrics.body.contains("\nprocess_resident_memory_bytes "));
    let configz: Value = serde_json::from_str(&caller.get_with("/configz", ADMIN_TOKEN).await.body).unwrap();
    assert_eq!(configz["componentconfig"]["profiles"][0]["schedulerName"], "default-scheduler");
    assert_eq!(configz["componentconfig"]["leaderElection"]["resourceName"], "kube-scheduler");
    assert_eq!(caller.get_with(GRAPH, ADMIN_TOKEN).await.status, 404);
    let flagz = caller.get_with("/flagz", ADMIN_TOKEN).await.body;
    assert!(flagz.starts_with("sternpost flagz\n") && flagz.contains("\nleader-elect=\"true\"\n"), "{flagz}");
    let statusz = caller.get_with("/statusz", ADMIN_TOKEN).await.body;
    assert!(statusz.contains("\nemulationVersion=\"1.3") && statusz.contains("\"/flagz\""), "{statusz}");
    assert!(!scheduler.process.log().contains("WARN"), "{}", scheduler.process.log());

    let flags = [delegating_to(plane.kubeconfig()), vec!["--controllers=garbagecollector".into()]].concat();
    let collector = Server::start(plane, &flags).await;
    let maps = "/api/v1/namespaces/default/configmaps";
    let mut edges = Vec::new();
    for name in ["first", "second"] {
        let owner = api.create(maps, json!({"metadata": {"name": name}})).await["metadata"]["uid"].clone();
        let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner});
        let metadata = json!({"name": format!("of-{name}"), "ownerReferences": [reference]});
        let dependent = &api.create(maps, json!({"metadata": metadata})).await["metadata"]["uid"];
        edges.push((format!("{dependent} -> {owner}"), owner));
    }
    let caller = collector.caller(plane.authority(), None);
    until("the graph has both edges", async || {
        let graph = caller.get_with(GRAPH, ADMIN_TOKEN).await;
        edges.iter().all(|(edge, _)| graph.body.contains(edge))
    })
    .await;
    let part = caller.get_with(&format!("{GRAPH}?uid={}", edges[0].1.as_str().unwrap()), ADMIN_TOKEN).await;
    assert_eq!(part.headers["content-type"], "text/vnd.graphviz");
    assert!(part.body.contains(&edges[0].0) && !part.body.contains(&edges[1].0), "{}", part.body);
}
