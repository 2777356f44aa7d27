use serde_json::json;
use testbed::objects::{self, Edit};
use testbed::{Baseline, ControlPlane, Method, SCHEDULER, paths};

#[tokio::test]
async fn a_control_plane() {
    let plane = ControlPlane::builder()
        .feature_gates("StorageVersionMigrator=true")
        .runtime_config("storagemigration.k8s.io/v1alpha1=true")
        .start()
        .await;
    assert!(plane.api().exists("/apis/storagemigration.k8s.io/v1alpha1").await);
    let (baseline, joined) = (plane.baseline().await, ControlPlane::join(&plane.export()).unwrap());
    accepts_what_the_builders_make(&joined).await;
    knows_its_users(&joined).await;
    shows_what_etcd_stores(&joined).await;
    a_reset_takes_back_every_write(&plane, &baseline).await;
    knows_whether_lists_stream(&plane).await;
    restarts_beside_a_second_server(&plane).await;
}

async fn accepts_what_the_builders_make(plane: &ControlPlane) {
    let api = plane.api();
    let ns = api.create_namespace("builders").await;
    let deployment = api.create(&paths::deployments(ns), objects::deployment("web", 2)).await;
    let pod = objects::pod("web").requests(json!({"example.test/gpu": "1"})).owners([objects::controller(&deployment)]);
    let pod = api.create(&paths::pods(ns), pod).await;
    assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], objects::uid(&deployment));

    api.create(&paths::jobs(ns), objects::job("once")).await;
    assert_eq!(objects::condition(&api.complete_job(ns, "once").await, "Complete")["status"], "True");

    let claim = api.create_bound_volume(ns, objects::volume("built")).await;
    assert_eq!(api.get(&paths::volume("built")).await["spec"]["claimRef"]["uid"], objects::uid(&claim));

    api.create_crd(objects::crd("example.test", "Widget", &["v1", "v2"])).await;
    let widgets = paths::namespaced("example.test/v2", ns, "widgets");
    api.create_all(&widgets, (0..20).map(|i| objects::object("example.test/v2", "Widget", &format!("w{i}")))).await;
    assert_eq!(api.list(&widgets).await.len(), 20);
}

async fn knows_its_users(plane: &ControlPlane) {
    let status = async |user, path| plane.api_as(user).request(Method::GET, path, None).await.status;
    assert_eq!(status(SCHEDULER, paths::NODES).await, 200);
    assert_eq!(status(SCHEDULER, "/api/v1/secrets").await, 403);
    assert_eq!(status("visitor", paths::NODES).await, 403);
    plane.grant("visitor", json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}])).await;
    assert_eq!(status("visitor", paths::NODES).await, 200);

    for (kubeconfig, user) in [(plane.kubeconfig(), "admin"), (&plane.kubeconfig_for(SCHEDULER), SCHEDULER)] {
        let cache = format!("--cache-dir={}", plane.sandbox().dir().join("kubectl").display());
        let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
        let whoami = [&kubeconfig, &cache, "auth", "whoami", "-o=jsonpath={.status.userInfo.username}"];
        let kubectl = testbed::Process::run(testbed::Tool::Kubectl.path(), whoami);
        assert!(kubectl.exited().await.success());
        assert_eq!(kubectl.log(), user);
    }
}

async fn shows_what_etcd_stores(plane: &ControlPlane) {
    let ns = plane.api().create_namespace("stored").await;
    plane.api().create(&paths::config_maps(ns), objects::config_map("a")).await;
    let stored = plane.etcd().values("/registry/configmaps/stored/").await;
    assert_eq!(stored.keys().collect::<Vec<_>>(), ["/registry/configmaps/stored/a"]);
    assert!(stored.values().all(|value| value.starts_with(b"k8s\0")));

    let planted = objects::config_map("b").with(json!({"metadata": {"namespace": ns}, "data": {"not valid": "yet"}}));
    plane.etcd().put("/registry/configmaps/stored/b", planted.to_string()).await;
    assert_eq!(plane.api().get(&paths::config_map(ns, "b")).await["data"], planted["data"]);

    let pairs =
        |count: u8, size| (0..count).map(move |index| (format!("/bulk/{index:03}").into_bytes(), vec![index; size]));
    plane.etcd().put_all(pairs(200, 10)).await.unwrap();
    assert!(
        plane
            .etcd()
            .values("/bulk/")
            .await
            .into_iter()
            .map(|(key, value)| (key.into_bytes(), value))
            .eq(pairs(200, 10))
    );
    let error = plane.etcd().put_all(pairs(1, 1600 << 10)).await.unwrap_err().to_string();
    assert!(error.contains("request is too large"), "{error}");
}

async fn a_reset_takes_back_every_write(plane: &ControlPlane, baseline: &Baseline) {
    let (api, default) = (plane.api(), format!("{}/default", paths::NAMESPACES));
    api.create(&paths::config_maps("default"), objects::config_map("held").finalizers(&["example.test/hold"])).await;
    api.patch(&default, json!({}).label("edited", "yes")).await;
    api.delete(&format!("{}/cluster-admin", paths::CLUSTER_ROLE_BINDINGS)).await;
    plane.reset(baseline).await;
    assert!(!api.exists(&paths::config_map("default", "held")).await);
    assert!(!api.exists(&paths::volume("built")).await);
    assert!(api.get(&default).await["metadata"]["labels"]["edited"].is_null());
    assert!(api.exists(&format!("{}/cluster-admin", paths::CLUSTER_ROLE_BINDINGS)).await);
    api.until_gone("/apis/example.test/v1/widgets").await;
}

async fn knows_whether_lists_stream(plane: &ControlPlane) {
    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let streams = match plane.api().watch(&format!("{}?{query}", paths::NAMESPACES), "").await {
        Ok(mut watch) => watch.next().await.unwrap().unwrap()["type"] == "ADDED",
        Err(_) => false,
    };
    assert_eq!(plane.serves_streaming_lists().await, streams, "etcd {}", plane.etcd().version());
}

async fn restarts_beside_a_second_server(plane: &ControlPlane) {
    let path = paths::config_map("default", "survivor");
    plane.server().stop();
    assert!(plane.api().try_request(Method::GET, &path, None).await.is_err());
    let (second, ()) = tokio::join!(plane.add_server(&[]), plane.server().restart());
    let created = second.api().create(&paths::config_maps("default"), objects::config_map("survivor")).await;
    assert_eq!(plane.api().get(&path).await, created);
}

#[tokio::test]
async fn a_refused_flag_fails_the_start_with_the_reason() {
    let error = ControlPlane::builder().flag("--no-such-flag").try_start().await.err().unwrap();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}
