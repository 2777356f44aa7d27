use super::*;

const FIVE: &str = "--max-endpoints-per-slice=5";

#[tokio::test(start_paused = true)]
async fn endpoints_follow_their_pods() {
    let scene = Scene::new();
    let mut sidecar = container(9090);
    sidecar["restartPolicy"] = "Always".into();
    scene.pod_with(1, json!({"hostname": "first", "subdomain": "web"}));
    scene.pod_with(2, json!({"containers": [], "initContainers": [container(1), sidecar]}));
    scene.pod_with(3, json!({"hostname": "third", "subdomain": "other"}));
    scene.set_ready(3, false);
    let owner = scene.service("web", json!({}));
    scene.service("all", json!({"publishNotReadyAddresses": true}));
    let _running = scene.start(&[]);
    wait(5).await;
    let states = |service| {
        let state = |it: &Value| ["ready", "serving", "terminating"].map(|name| it["conditions"][name] == true);
        scene.routes(service).values().map(state).collect::<Vec<_>>()
    };
    assert_eq!(states("web"), [[true, true, false], [true, true, false], [false; 3]]);
    let routes = scene.routes("web");
    let field = |name: &str| Value::from_iter(routes.values().map(|route| route[name].clone()));
    assert_eq!([field("port"), field("hostname")], [json!([8080, 9090, 8080]), json!(["first", null, null])]);
    assert_eq!([field("zone"), field("nodeName")], [json!(["east", "east", "east"]), json!(["a", "a", "a"])]);
    assert_eq!(scene.slices("web")[0]["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);

    scene.0.delete(&format!("{PODS}/p1"), Value::Null).unwrap();
    scene.patch(PODS, "p2", json!({"metadata": {"labels": {"app": "db"}}}));
    wait(5).await;
    assert_eq!(states("web"), [[false, true, true], [false; 3]]);
    assert_eq!(states("all"), [[true; 3], [true, false, false]]);
    assert_eq!(scene.listed("web"), [(ip(3), false)].into());
    assert_eq!(scene.listed("all"), [(ip(1), true), (ip(3), true)].into());

    scene.delete(PODS, "p1");
    scene.patch(PODS, "p3/status", json!({"status": {"phase": "Failed"}}));
    wait(5).await;
    assert_eq!(scene.sizes("web"), [0]);
    assert_eq!(scene.slices("web")[0]["ports"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn each_family_has_its_slices_and_a_headless_service_needs_no_port() {
    let scene = Scene::new();
    scene.pods([1], "a");
    scene.service("web", json!({"clusterIP": "None", "ports": [], "ipFamilies": ["IPv6", "IPv4"]}));
    scene.service("alias", json!({"type": "ExternalName"}));
    let _running = scene.start(&[]);
    wait(5).await;
    assert_eq!(scene.routes("web").into_keys().collect::<Vec<_>>(), ["10.1.0.1", "fd00::1"]);
    assert_eq!(scene.listed("web"), [("fd00::1".into(), true)].into());
    for object in scene.slices("web").into_iter().chain([scene.endpoints("web")]) {
        assert_eq!(object["metadata"]["labels"]["service.kubernetes.io/headless"], "");
    }
    assert!(scene.slices("alias").is_empty() && scene.endpoints("alias").is_null());

    let single = async || scene.patch(SERVICES, "web", json!({"spec": {"ipFamilies": ["IPv6"]}}));
    assert_eq!(scene.writes(single).await, [1, 0]);
    assert_eq!(scene.routes("web").into_keys().collect::<Vec<_>>(), ["fd00::1"]);
}

#[tokio::test(start_paused = true)]
async fn one_change_costs_one_slice_and_nothing_is_rebalanced() {
    let scene = Scene::new();
    scene.pods(10..22, "a");
    scene.service("web", json!({}));
    let running = scene.start(&[FIVE]);
    wait(5).await;
    assert_eq!(scene.sizes("web").iter().filter(|size| **size == 5).count(), 2);
    assert_eq!(scene.writes(async || scene.set_ready(11, false)).await, [1, 1]);
    for number in [10, 11, 12, 13, 15, 16, 17, 18] {
        assert_eq!(scene.writes(async || scene.delete(PODS, &format!("p{number}"))).await, [1, 1]);
    }
    let replace = async || {
        scene.delete(PODS, "p14");
        scene.pods([30], "a");
    };
    assert_eq!(scene.writes(replace).await, [1, 1]);
    assert_eq!(scene.writes(async || scene.pods([31], "a")).await, [1, 1]);
    assert_eq!(scene.sizes("web").len(), 3);

    drop(running);
    let _running = scene.start(&["--max-endpoints-per-slice=1"]);
    let irrelevant = async || {
        wait(5).await;
        scene.patch(PODS, "p30", json!({"metadata": {"labels": {"more": "x"}, "annotations": {"a": "b"}}}));
        scene.patch(NODES, "a/status", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
        scene.set_ready(31, true);
    };
    assert_eq!(scene.writes(irrelevant).await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lone_change_is_written_at_once_and_a_burst_is_folded() {
    let scene = Scene::new();
    scene.service("web", json!({}));
    let _running = scene.start(&[]);
    wait(5).await;
    let burst = async || {
        for number in 0..100 {
            scene.pods([number], "a");
            tokio::time::sleep(Duration::from_millis(20)).await;
            assert!(!scene.routes("web").is_empty() && !scene.listed("web").is_empty());
        }
        wait(1).await;
        assert_eq!([scene.routes("web").len(), scene.listed("web").len()], [100, 100]);
    };
    let writes = scene.writes(burst).await;
    assert!(writes.iter().all(|count| *count <= 10), "{writes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_period_holds_changes_back_and_the_earliest_is_the_trigger() {
    let scene = Scene::new();
    scene.pods([1, 2], "a");
    scene.service("web", json!({}));
    let _running = scene.start(&["--endpointslice-updates-batch-period=5s", "--endpoint-updates-batch-period=5s"]);
    wait(60).await;
    let two_changes = async || {
        scene.set_ready(1, false);
        wait(3).await;
        scene.set_ready(2, false);
    };
    assert_eq!(scene.writes(two_changes).await, [1, 1]);
    for object in [scene.slices("web").remove(0), scene.endpoints("web")] {
        let trigger = &object["metadata"]["annotations"]["endpoints.kubernetes.io/last-change-trigger-time"];
        assert_eq!(trigger, "2030-01-01T00:01:00Z");
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_keeps_what_is_not_ours_and_an_earlier_owners_slice_is_replaced() {
    let scene = Scene::new();
    scene.pods([1], "a");
    scene.service("web", json!({}));
    let labels = json!({SERVICE_NAME: "web", MANAGED_BY: "mesh"});
    let foreign = scene.0.create(SLICES, json!({"metadata": {"name": "mesh", "labels": labels}})).unwrap();
    let _running = scene.start(&[]);
    wait(5).await;
    let name = text(&scene.slices("web")[1]["metadata"]["name"]);
    let metadata = json!({"annotations": {"note": "x"}, "labels": {"stray": "x"}, "later": 1});
    let edit = json!({"metadata": metadata, "later": 2, "endpoints": [{"addresses": [ip(1), ip(2)]}], "subsets": null});
    scene.patch(SLICES, &name, edit);
    scene.patch(ENDPOINTS, "web", json!({"metadata": metadata, "later": 2, "subsets": null}));
    wait(5).await;
    assert_eq!(scene.routes("web")[&ip(1)]["addresses"], json!([ip(1)]));
    assert_eq!(scene.listed("web").len(), 1);
    for object in [scene.slices("web").remove(1), scene.endpoints("web")] {
        let metadata = &object["metadata"];
        assert_eq!(json!([metadata["annotations"]["note"], metadata["later"], object["later"]]), json!(["x", 1, 2]));
        assert!(metadata["labels"]["stray"].is_null());
    }

    scene.delete(SERVICES, "web");
    let owner = scene.service("web", json!({}));
    wait(5).await;
    let [first, second] = &scene.slices("web")[..] else { panic!("{:?}", scene.slices("web")) };
    assert_eq!(*first, foreign);
    assert_ne!(second["metadata"]["name"], name);
    assert_eq!(second["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_being_deleted_gets_no_new_slice() {
    let scene = Scene::new();
    scene.service("web", json!({}));
    scene.0.delete(&format!("{SERVICES}/web"), json!({"propagationPolicy": "Foreground"})).unwrap();
    let _running = scene.start(&[]);
    assert_eq!(scene.writes(async || scene.pods([1], "a")).await[0], 0);
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_listed_only_while_its_node_exists() {
    let scene = Scene::new();
    scene.pods([1], "b");
    scene.service("web", json!({}));
    scene.service("all", json!({"publishNotReadyAddresses": true}));
    let _running = scene.start(&[]);
    wait(60).await;
    assert_eq!([scene.sizes("web"), scene.sizes("all")], [[0], [1]]);
    assert!(
        scene.events("FailedToUpdateEndpointSlices")[0].ends_with("Pod p1 for Service default/web: Node b Not Found")
    );
    scene.node("b", Some("west"), 4);
    wait(60).await;
    assert_eq!(scene.routes("web")[&ip(1)]["zone"], "west");
    scene.delete(NODES, "b");
    wait(60).await;
    assert_eq!(scene.sizes("web"), [0]);
}
