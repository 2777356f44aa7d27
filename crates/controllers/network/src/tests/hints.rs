use super::*;

fn auto(scene: &Scene, mode: &str) {
    scene.patch(SERVICES, "web", json!({"metadata": {"annotations": {"service.kubernetes.io/topology-mode": mode}}}));
}

/// How many endpoints serve `east`, `west` and `north`.
fn served(scene: &Scene) -> [usize; 3] {
    let routes = scene.routes("web");
    ["east", "west", "north"]
        .map(|zone| routes.values().filter(|it| it["hints"]["forZones"][0]["name"] == zone).count())
}

#[tokio::test(start_paused = true)]
async fn traffic_distribution_hints_ready_endpoints_at_their_own_zone_and_node() {
    let scene = Scene::new();
    scene.node("b", None, 4);
    scene.pods([1, 2], "a");
    scene.pods([3], "b");
    scene.set_ready(2, false);
    scene.service("web", json!({}));
    let _running = scene.start(&[]);
    for (distribution, expected) in [
        (json!("PreferClose"), json!([["east", null], [null, null], [null, null]])),
        (json!("PreferSameNode"), json!([["east", "a"], [null, null], [null, "b"]])),
        (json!("PreferSameZone"), json!([["east", null], [null, null], [null, null]])),
        (Value::Null, json!([[null, null], [null, null], [null, null]])),
    ] {
        scene.patch(SERVICES, "web", json!({"spec": {"trafficDistribution": distribution}}));
        wait(5).await;
        let hints = |it: &Value| json!([it["hints"]["forZones"][0]["name"], it["hints"]["forNodes"][0]["name"]]);
        assert_eq!(Value::from_iter(scene.routes("web").values().map(hints)), expected, "{distribution}");
    }
}

#[tokio::test(start_paused = true)]
async fn auto_mode_divides_endpoints_by_cpu_and_says_why_it_cannot() {
    let scene = Scene::new();
    scene.node("b", Some("west"), 8);
    scene.node("control", None, 64);
    scene.patch(NODES, "control", json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}));
    scene.pods([1], "a");
    scene.service("web", json!({"trafficDistribution": "PreferSameNode"}));
    auto(&scene, "Auto");
    let _running = scene.start(&[]);
    let step = async |expected, reason: &str| {
        wait(60).await;
        assert_eq!(served(&scene), expected, "{reason}");
        let events = [scene.events("TopologyAwareHintsDisabled"), scene.events("TopologyAwareHintsEnabled")].concat();
        assert!(events.iter().any(|it| it.ends_with(&format!("{reason}, addressType: IPv4"))), "{reason}: {events:?}");
    };
    step([0, 0, 0], "Insufficient number of endpoints (1 endpoints, 2 zones)").await;
    scene.pods([2], "a");
    step([0, 0, 0], "without exceeding overload threshold (2 endpoints, 2 zones)").await;
    scene.pods(3..7, "a");
    step([2, 4, 0], "has been enabled").await;
    scene.node("c", Some("north"), 12);
    step([1, 2, 3], "has been enabled").await;
    scene.pods([7], "control");
    scene.delete(NODES, "c");
    step([0, 0, 0], "One or more endpoints do not have a zone specified").await;
    scene.delete(PODS, "p7");
    step([2, 4, 0], "has been enabled").await;
    auto(&scene, "Disabled");
    step([6, 0, 0], "has been disabled").await;
}

/// kubernetes/kubernetes#123401
#[tokio::test(start_paused = true)]
async fn hints_return_when_a_ready_node_gets_its_zone() {
    let scene = Scene::new();
    scene.node("b", Some("west"), 4);
    scene.pods(0..4, "a");
    scene.pods(4..8, "b");
    scene.service("web", json!({}));
    auto(&scene, "Auto");
    let _running = scene.start(&[]);
    wait(60).await;
    assert_eq!(served(&scene), [4, 4, 0]);
    scene.node("c", None, 1);
    wait(60).await;
    assert_eq!(served(&scene), [0, 0, 0]);
    scene.patch(NODES, "c", json!({"metadata": {"labels": {ZONE: "west"}}}));
    wait(60).await;
    assert_eq!(served(&scene), [4, 4, 0]);
}

#[tokio::test(start_paused = true)]
async fn auto_mode_settles_without_overloading_a_zone_however_slices_are_packed() {
    let mut hinted = 0;
    for seed in 0..8 {
        let (mut rng, scene) = (fastrand::Rng::with_seed(seed), Scene::new());
        let mut cpu = [4, rng.u32(2..9), rng.u32(2..9)];
        scene.node("b", Some("west"), cpu[1]);
        scene.node("c", Some("north"), cpu[2]);
        scene.service("web", json!({}));
        auto(&scene, "Auto");
        for round in 0..4 {
            let _running = scene.start(&["--max-endpoints-per-slice=4"]);
            assert!(round == 0 || scene.writes(async || ()).await == [0, 0], "seed {seed}: a new leader wrote");
            for number in round * 6..round * 6 + 6 {
                scene.pods([number], rng.choice(["a", "a", "b", "c"]).unwrap());
            }
            scene.delete(PODS, &format!("p{}", round * 6));
            wait(30).await;
            cpu[1] = rng.u32(2..9);
            scene.patch(NODES, "b/status", json!({"status": {"allocatable": {"cpu": cpu[1]}}}));
            wait(30).await;
            let (served, total) = (served(&scene), scene.routes("web").len() as f64);
            if served != [0; 3] {
                hinted += 1;
                let load = |zone: usize| f64::from(cpu[zone]) / f64::from(cpu.iter().sum::<u32>()) * total;
                assert!(
                    (0..3).all(|zone| load(zone) / served[zone] as f64 <= 1.201),
                    "seed {seed}: {served:?} {cpu:?}"
                );
            }
        }
    }
    assert!(hinted > 16, "{hinted}");
}
