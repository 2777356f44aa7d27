use super::*;

fn subset(ready: &[&str], unready: &[&str], port: u16) -> Value {
    let addresses = |ips: &[&str]| Value::from_iter(ips.iter().map(|ip| json!({"ip": ip})));
    let ports = json!([{"port": port, "protocol": "TCP"}]);
    json!({"addresses": addresses(ready), "notReadyAddresses": addresses(unready), "ports": ports})
}

fn by_hand(scene: &Scene, subsets: Value) -> Value {
    let annotations = json!({"note": "x", "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let metadata = json!({"name": "db", "labels": {"team": "y"}, "annotations": annotations});
    scene.0.create(ENDPOINTS, json!({"metadata": metadata, "subsets": subsets})).unwrap()
}

#[tokio::test(start_paused = true)]
async fn subsets_are_mirrored_by_family_and_ports_up_to_a_limit() {
    let scene = Scene::new();
    scene.service("db", json!({"selector": {}}));
    let first = subset(&["010.2.0.1", "FD00::1", "nonsense", "10.2.0.2"], &[], 80);
    let subsets = json!([first, subset(&[], &["10.2.0.2", "10.2.0.3"], 80), subset(&["10.2.0.4"], &[], 81)]);
    let source = by_hand(&scene, subsets);
    let _running = scene.start(&["--mirroring-max-endpoints-per-subset=3"]);
    wait(60).await;
    let routes = scene.routes("db").into_iter().map(|(ip, it)| json!([ip, it["port"], it["conditions"]["ready"]]));
    let expected =
        json!([["10.2.0.1", 80, true], ["10.2.0.2", 80, false], ["10.2.0.4", 81, true], ["fd00::1", 80, true]]);
    assert_eq!((Value::from_iter(routes), scene.sizes("db").len()), (expected, 3));
    let metadata = &scene.slices("db")[0]["metadata"];
    let labels = json!({"team": "y", SERVICE_NAME: "db", MANAGED_BY: "endpointslicemirroring-controller.k8s.io"});
    assert_eq!([&metadata["labels"], &metadata["annotations"]], [&labels, &json!({"note": "x"})]);
    assert_eq!(metadata["ownerReferences"][0]["uid"], source["metadata"]["uid"]);
    assert!(scene.events("InvalidIPAddress")[0].starts_with("Skipped 1 invalid"));
    assert!(scene.events("TooManyAddressesToMirror")[0].ends_with("2 addresses were skipped"));
    assert_eq!(scene.endpoints("db"), source);
}

#[tokio::test(start_paused = true)]
async fn a_mirror_lasts_only_while_it_is_wanted() {
    let scene = Scene::new();
    let subsets = json!([subset(&["10.2.0.1"], &[], 80)]);
    by_hand(&scene, subsets.clone());
    let _running = scene.start(&[]);
    let is_mirrored = async || {
        wait(60).await;
        scene.routes("db").contains_key("10.2.0.1")
    };
    assert!(!is_mirrored().await);
    scene.service("db", json!({"selector": {}}));
    assert!(is_mirrored().await);
    for (part, key) in [
        ("labels", "endpointslice.kubernetes.io/skip-mirror"),
        ("annotations", "control-plane.alpha.kubernetes.io/leader"),
    ] {
        for value in [Some("true"), None] {
            scene.patch(ENDPOINTS, "db", json!({"metadata": {part: {key: value}}}));
            assert_eq!(is_mirrored().await, value.is_none(), "{key}");
        }
    }
    scene.delete(ENDPOINTS, "db");
    let source = by_hand(&scene, subsets);
    assert!(is_mirrored().await);
    assert_eq!(scene.slices("db")[0]["metadata"]["ownerReferences"][0]["uid"], source["metadata"]["uid"]);
    scene.patch(SERVICES, "db", json!({"spec": {"selector": {"app": "db"}}}));
    assert!(!is_mirrored().await);
}
