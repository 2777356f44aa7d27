use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use client::WriteGate;
use simulator::Interception;

use super::*;

/// kubernetes/kubernetes#125638
#[tokio::test(start_paused = true)]
async fn a_pod_that_is_briefly_unready_ends_up_ready() {
    for seed in 0..10 {
        let scene = Scene::new();
        scene.pods([1], "a");
        scene.service("web", json!({}));
        let _running = scene.start_with(Faults { watch_lag: Duration::from_secs(5), ..Faults::default() }, seed, &[]);
        wait(60).await;
        let flap = async || {
            scene.set_ready(1, false);
            tokio::time::sleep(Duration::from_millis(100)).await;
            scene.set_ready(1, true);
        };
        assert_eq!(scene.writes(flap).await, [2, 2], "seed {seed}");
        assert!(scene.listed("web")[&ip(1)] && scene.routes("web")[&ip(1)]["conditions"]["ready"] == true);
    }
}

#[tokio::test(start_paused = true)]
async fn lag_and_lost_replies_cause_no_second_slice() {
    let scene = Scene::new();
    scene.service("web", json!({}));
    let faults = Faults { watch_lag: Duration::from_secs(20), lost_replies: 1.0, ..Faults::default() };
    let _running = scene.start_with(faults, 0, &[]);
    for number in 0..30 {
        scene.pods([number], "a");
        wait(3).await;
        assert!(scene.slices("web").len() <= 1);
    }
    wait(600).await;
    assert_eq!(scene.sizes("web"), [30]);
}

#[tokio::test(start_paused = true)]
async fn what_admission_changes_is_not_written_again() {
    let (scene, requests) = (Scene::new(), Arc::new(AtomicUsize::new(0)));
    scene.pods([1], "a");
    scene.service("web", json!({}));
    let counted = requests.clone();
    let client = scene.0.intercepted_client(Faults::default(), 0, move |request| {
        if request.uri().path().contains("/endpoint") && request.method() != "GET" {
            let mut object: Value = serde_json::from_slice(request.body()).unwrap();
            object["metadata"]["labels"]["admitted"] = "yes".into();
            *request.body_mut() = object.to_string().into();
            counted.fetch_add(1, Ordering::Relaxed);
        }
        Interception::Pass
    });
    let _running = start_in(&Context::new(client), &[]);
    wait(600).await;
    assert_eq!(requests.load(Ordering::Relaxed), 2);
    assert_eq!(scene.writes(async || scene.set_ready(1, false)).await, [1, 1]);
    assert_eq!(requests.load(Ordering::Relaxed), 4);
}

fn random_change(scene: &Scene, rng: &mut fastrand::Rng) {
    let (number, app) = (rng.u32(..10), rng.choice(["web", "api"]).unwrap());
    let (pod, cluster) = (format!("{PODS}/p{number}"), &scene.0);
    let slice = rng.choice(cluster.list(SLICES)).map_or("none".into(), |slice| text(&slice["metadata"]["name"]));
    let port = rng.choice([json!("http"), json!(80)]).unwrap();
    let _ = match rng.u8(..10) {
        0..=5 if cluster.get(&pod).is_err() => {
            return scene.pod_with(number, json!({"containers": [container(8080 + rng.u16(..2))]}));
        }
        0..=2 => return scene.set_ready(number, rng.bool()),
        3 | 4 => cluster.patch(&pod, json!({"metadata": {"labels": {"app": app}}})),
        5 => cluster.delete(&pod, json!({"gracePeriodSeconds": rng.u8(..2)})),
        6 => cluster.patch(
            &format!("{SERVICES}/{app}"),
            json!({"spec": {"ports": [{"name": "http", "protocol": "TCP", "targetPort": port}]}}),
        ),
        7 => cluster.delete(&format!("{SLICES}/{slice}"), Value::Null),
        8 => cluster.delete(&format!("{ENDPOINTS}/{app}"), Value::Null),
        _ => cluster.patch(&format!("{ENDPOINTS}/db"), json!({"subsets": [{"addresses": [{"ip": ip(number)}]}]})),
    };
}

fn three_services() -> Scene {
    let scene = Scene::new();
    scene.service("web", json!({"trafficDistribution": "PreferClose"}));
    scene.service("api", json!({"selector": {"app": "api"}}));
    scene.service("db", json!({"selector": {}}));
    scene.0.create(ENDPOINTS, json!({"metadata": {"name": "db"}})).unwrap();
    scene
}

#[tokio::test(start_paused = true)]
async fn through_lag_lost_replies_and_new_leaders_every_service_ends_with_its_pods() {
    let (watch_lag, latency) = (Duration::from_secs(3), Duration::from_millis(300));
    let (faults, flags) =
        (Faults { watch_lag, latency, failed_writes: 0.15, lost_replies: 0.15 }, ["--max-endpoints-per-slice=2"]);
    for seed in 0..12 {
        let (mut rng, scene) = (fastrand::Rng::with_seed(seed), three_services());
        let mut leader = scene.start_with(faults, seed, &flags);
        for step in 0..60 {
            tokio::time::sleep(Duration::from_millis(rng.u64(..1500))).await;
            random_change(&scene, &mut rng);
            if rng.u8(..15) == 0 {
                leader = scene.start_with(faults, seed + step, &flags);
            }
        }
        wait(600).await;
        assert_eq!(scene.writes(async || ()).await, [0, 0], "seed {seed}");
        drop(leader);
        for app in ["web", "api"] {
            let target = scene.0.get(&format!("{SERVICES}/{app}")).unwrap()["spec"]["ports"][0]["targetPort"].take();
            let (mut routes, mut listed) = (BTreeMap::new(), BTreeMap::new());
            for pod in scene.0.list(&format!("{PODS}?labelSelector=app={app}")) {
                let (ip, is_ready) =
                    (text(&pod["status"]["podIPs"][0]["ip"]), pod["status"]["conditions"][0]["status"] == "True");
                let stays = pod["metadata"]["deletionTimestamp"].is_null();
                let port =
                    if target == "http" { &pod["spec"]["containers"][0]["ports"][0]["containerPort"] } else { &target };
                routes.insert(ip.clone(), json!([pod["metadata"]["uid"], port, is_ready && stays]));
                listed.extend(stays.then_some((ip, is_ready)));
            }
            let route = |it: Value| json!([it["targetRef"]["uid"], it["port"], it["conditions"]["ready"]]);
            let found: BTreeMap<_, _> = scene.routes(app).into_iter().map(|(ip, it)| (ip, route(it))).collect();
            assert_eq!((found, scene.listed(app)), (routes, listed), "seed {seed}");
            let sizes = scene.sizes(app);
            assert!(
                sizes == [0] || (!sizes.is_empty() && sizes.iter().all(|size| (1..=2).contains(size))),
                "seed {seed}"
            );
        }
        assert!(scene.routes("db").keys().eq(scene.listed("db").keys()), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_copy() {
    let (mut rng, scene, flags) = (fastrand::Rng::with_seed(1), three_services(), ["--max-endpoints-per-slice=2"]);
    let cidr = json!({"metadata": {"name": "extra"}, "spec": {"cidrs": ["10.200.0.0/24"]}});
    scene.0.create("/apis/networking.k8s.io/v1/servicecidrs", cidr).unwrap();
    let _shadow = start_in(&Context::new(scene.0.client()).for_controller(&WriteGate::shadow()), &flags);
    assert_eq!(scene.writes(async || ()).await, [0, 0]);
    let _live = scene.start_with(Faults { latency: Duration::from_millis(100), ..Faults::default() }, 0, &flags);
    for _ in 0..100 {
        wait(3).await;
        random_change(&scene, &mut rng);
    }
    wait(600).await;
    let metrics = metrics::encode();
    for controller in ["endpointslice", "endpoints", "endpointslice-mirroring", "service-cidr"] {
        let is_zero = |label: &str| metrics.contains(&format!("{{controller=\"{controller}\",{label}}} 0\n"));
        let open = [r#"result="disagreed""#, r#"state="overdue""#, r#"state="waiting""#];
        assert!(open.into_iter().all(is_zero) && !is_zero(r#"result="agreed""#), "{controller}: {metrics}");
    }
}
