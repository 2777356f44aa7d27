use super::*;

const CIDRS: &str = "/apis/networking.k8s.io/v1/servicecidrs";
const ADDRESSES: &str = "/apis/networking.k8s.io/v1/ipaddresses";

impl Scene {
    fn cidr(&self, name: &str, ranges: &[&str]) {
        self.0.create(CIDRS, json!({"metadata": {"name": name}, "spec": {"cidrs": ranges}})).unwrap();
    }

    fn allocate(&self, ip: &str, manager: &str) {
        let metadata = json!({"name": ip, "labels": {"ipaddress.kubernetes.io/managed-by": manager}});
        self.0.create(ADDRESSES, json!({"metadata": metadata})).unwrap();
    }

    /// The status of its `Ready` condition, if it exists.
    fn readiness(&self, name: &str) -> Option<String> {
        self.0.get(&format!("{CIDRS}/{name}")).ok().map(|cidr| text(&cidr["status"]["conditions"][0]["status"]))
    }
}

#[tokio::test(start_paused = true)]
async fn an_unused_range_goes_ten_seconds_after_its_deletion() {
    let scene = Scene::new();
    scene.cidr("extra", &["10.200.0.0/24", "nonsense"]);
    scene.allocate("10.200.0.9", "someone-else");
    scene.allocate("10.200.0.255", "ipallocator.k8s.io");
    let _running = scene.start(&[]);
    wait(60).await;
    scene.delete(CIDRS, "extra");
    wait(9).await;
    assert_eq!(scene.readiness("extra").unwrap(), "True");
    wait(2).await;
    assert_eq!(scene.readiness("extra"), None);
}

#[tokio::test(start_paused = true)]
async fn an_address_keeps_its_ranges_until_it_goes_or_has_another() {
    let scene = Scene::new();
    scene.cidr("dual", &["10.200.0.0/24", "fd00::/112"]);
    scene.cidr("wide", &["fd00::/108"]);
    scene.allocate("fd00::9", "ipallocator.k8s.io");
    let _running = scene.start(&[]);
    wait(60).await;
    ["dual", "wide"].iter().for_each(|name| scene.delete(CIDRS, name));
    wait(60).await;
    assert_eq!(["dual", "wide"].map(|name| scene.readiness(name).unwrap()), ["False", "False"]);
    scene.cidr("narrow", &["fd00::/120"]);
    wait(60).await;
    assert_eq!(scene.0.list(CIDRS).len(), 1);
    scene.delete(CIDRS, "narrow");
    wait(60).await;
    assert_eq!(scene.readiness("narrow").unwrap(), "False");
    scene.delete(ADDRESSES, "fd00::9");
    wait(1).await;
    assert_eq!(scene.readiness("narrow"), None);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_the_watch_has_yet_to_show_keeps_its_range() {
    for seed in 0..10 {
        let scene = Scene::new();
        scene.cidr("extra", &["10.200.0.0/24"]);
        let _running = scene.start_with(Faults { watch_lag: Duration::from_secs(20), ..Faults::default() }, seed, &[]);
        wait(120).await;
        scene.delete(CIDRS, "extra");
        wait(9).await;
        scene.allocate("10.200.0.9", "ipallocator.k8s.io");
        wait(120).await;
        assert_eq!(scene.readiness("extra").as_deref(), Some("False"), "seed {seed}");
    }
}
