use super::*;

/// The ports of each subset, and how many of its addresses are ready and unready.
fn subsets(scene: &Scene) -> Value {
    let subset = |it: &Value| {
        let ports = Value::from_iter(items(&it["ports"]).map(|port| port["port"].clone()));
        json!([ports, items(&it["addresses"]).count(), items(&it["notReadyAddresses"]).count()])
    };
    items(&scene.endpoints("web")["subsets"]).map(subset).collect()
}

#[tokio::test(start_paused = true)]
async fn ports_with_the_same_addresses_share_a_subset_and_any_order_is_accepted() {
    let scene = Scene::new();
    scene.pods([1, 2], "a");
    scene.pod_with(3, json!({"containers": []}));
    let port = |name: &str, target: Value| json!({"name": name, "protocol": "TCP", "targetPort": target});
    scene.service("web", json!({"ports": [port("a", json!(53)), port("b", json!(54)), port("c", json!("http"))]}));
    let _running = scene.start(&[]);
    wait(5).await;
    assert_eq!(subsets(&scene), json!([[[53, 54], 3, 0], [[8080], 2, 0]]));

    let mut reordered = scene.endpoints("web")["subsets"].take();
    reordered[0]["ports"].as_array_mut().unwrap().reverse();
    reordered[0]["addresses"].as_array_mut().unwrap().reverse();
    reordered.as_array_mut().unwrap().reverse();
    scene.patch(ENDPOINTS, "web", json!({"subsets": reordered}));
    assert_eq!(scene.writes(async || ()).await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn beyond_a_thousand_addresses_the_ready_come_first_and_the_choice_is_kept() {
    let scene = Scene::new();
    scene.pods(0..900, "a");
    (900..1010).for_each(|number| scene.pod_with(number, json!({"containers": [container(9090)]})));
    (0..20).for_each(|number| scene.set_ready(number, false));
    scene.service("web", json!({}));
    let flags = Flags::parse_from(["sternpost"]);
    let _running = tokio::spawn(flags.endpoints.start(&Context::new(scene.0.client())));
    let capacity = || scene.endpoints("web")["metadata"]["annotations"]["endpoints.kubernetes.io/over-capacity"].take();
    wait(5).await;
    assert_eq!((subsets(&scene), capacity()), (json!([[[8080], 880, 10], [[9090], 110, 0]]), json!("truncated")));
    (0..20).for_each(|number| scene.set_ready(number, true));
    wait(5).await;
    assert_eq!(subsets(&scene), json!([[[8080], 892, 0], [[9090], 108, 0]]));
    assert_eq!(scene.writes(async || scene.pods([2560], "a")).await, [0, 0]);
    (0..11).for_each(|number| scene.delete(PODS, &format!("p{number}")));
    wait(5).await;
    assert_eq!((scene.listed("web").len(), capacity()), (1000, Value::Null));
}

#[tokio::test(start_paused = true)]
async fn only_our_own_endpoints_are_deleted_for_want_of_a_service() {
    let scene = Scene::new();
    let ours = json!({"endpoints.kubernetes.io/managed-by": "endpoint-controller"});
    let create = |name: &str, labels: &Value| {
        scene.0.create(ENDPOINTS, json!({"metadata": {"name": name, "labels": labels}})).unwrap();
    };
    create("leftover", &ours);
    create("by-hand", &json!({}));
    scene.service("by-hand", json!({"selector": {}}));
    scene.service("web", json!({}));
    let _running = scene.start(&[]);
    wait(5).await;
    scene.delete(SERVICES, "web");
    scene.delete(SERVICES, "by-hand");
    create("restored", &ours);
    create("late", &ours);
    wait(30).await;
    scene.service("restored", json!({"selector": {}}));
    wait(120).await;
    let left: Vec<_> = scene.0.list(ENDPOINTS).iter().map(|it| text(&it["metadata"]["name"])).collect();
    assert_eq!(left, ["by-hand", "restored"]);
}
