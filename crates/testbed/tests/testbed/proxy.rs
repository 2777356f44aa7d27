use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{ControlPlane, Ending, Fault, Method, Proxy, SCHEDULER, Watch, When, holds_for, paths, until};
use tokio::time::timeout;

const MOMENT: Duration = Duration::from_millis(200);

#[tokio::test]
async fn the_fault_proxy() {
    let plane = ControlPlane::start().await;
    tokio::join!(
        answers_in_place_of_the_server(&plane),
        loses_requests_and_replies(&plane),
        delivers_a_held_write_after_its_client_left(&plane),
        holds_delays_and_rewrites_events(&plane),
        ends_watches(&plane),
        cuts_connections(&plane),
        serves_the_real_scheduler(&plane),
    );
}

async fn set_up(plane: &ControlPlane, namespace: &str) -> (Proxy, String) {
    (Proxy::start(plane).await, paths::config_maps(plane.api().create_namespace(namespace).await))
}

async fn next(watch: &mut Watch) -> Value {
    watch.next().await.unwrap().expect("the watch ended")
}

async fn answers_in_place_of_the_server(plane: &ControlPlane) {
    let (proxy, maps) = set_up(plane, "answers").await;
    let rule = proxy.inject(When::post("*/configmaps").body("unlucky").skip(1).times(2), Fault::Status(503));
    let mut statuses = Vec::new();
    for name in ["unlucky-1", "lucky", "unlucky-2", "unlucky-3", "unlucky-4"] {
        statuses.push(proxy.api().request(Method::POST, &maps, Some(&objects::config_map(name))).await.status);
    }
    assert_eq!(statuses, [201, 201, 503, 503, 201]);
    assert_eq!((rule.hits(), plane.api().list(&maps).await.len()), (2, 3));

    proxy.inject(When::get(&maps).query("limit=7").times(2), Fault::Status(429));
    assert_eq!(proxy.api().list(&format!("{maps}?limit=7")).await.len(), 3);
    let reads = proxy.seen(&When::get(&maps));
    assert_eq!([reads[0].status, reads[1].status, reads.last().unwrap().status], [429, 429, 200].map(Some));
    assert_eq!(reads[0].parameter("limit"), Some("7"));

    proxy.inject(When::any("*"), Fault::Answer(200, json!("made up")));
    assert_eq!(proxy.api().get(&maps).await, "made up");
    proxy.heal();
    assert_eq!(proxy.api().list(&maps).await.len(), 3);
}

async fn loses_requests_and_replies(plane: &ControlPlane) {
    let (proxy, maps) = set_up(plane, "losses").await;
    for (name, fault, status, stored) in [
        ("request", Fault::LoseRequest, None, false),
        ("reply", Fault::LoseReply, None, true),
        ("timeout", Fault::ReplaceReply(504), Some(504), true),
    ] {
        proxy.inject(When::write(&maps).times(1), fault);
        let reply = proxy.api().try_request(Method::POST, &maps, Some(&objects::config_map(name))).await;
        assert_eq!(reply.ok().map(|reply| reply.status), status, "{name}");
        assert_eq!(plane.api().exists(&format!("{maps}/{name}")).await, stored, "{name}");
    }
}

async fn delivers_a_held_write_after_its_client_left(plane: &ControlPlane) {
    let (proxy, maps) = set_up(plane, "held").await;
    let hold = proxy.inject(When::post(&maps), Fault::Hold);
    tokio::select! {
        _ = proxy.api().create(&maps, objects::config_map("late")) => panic!("the request was not held"),
        () = hold.until_hit() => {}
    }
    holds_for(MOMENT, "nothing is written", async || plane.api().list(&maps).await.is_empty()).await;
    hold.release();
    plane.api().until_exists(&format!("{maps}/late")).await;
}

async fn holds_delays_and_rewrites_events(plane: &ControlPlane) {
    let (proxy, maps) = set_up(plane, "events").await;
    let mut watch = proxy.api().watch(&maps, "0").await.unwrap();
    let hold = proxy.inject(When::watch(&maps), Fault::HoldReply);
    for name in ["a", "b"] {
        plane.api().create(&maps, objects::config_map(name)).await;
    }
    hold.until_hit().await;
    assert!(timeout(MOMENT, watch.next()).await.is_err());
    hold.release();
    for name in ["a", "b"] {
        assert_eq!(objects::name(&next(&mut watch).await["object"]), name);
    }

    proxy.inject(When::watch(&maps), Fault::DelayReply(MOMENT));
    proxy.inject(When::any(&maps), Fault::rewrite(r#""sound""#, "17"));
    let start = Instant::now();
    plane.api().create(&maps, objects::config_map("c").label("state", "sound")).await;
    assert_eq!(next(&mut watch).await["object"]["metadata"]["labels"]["state"], 17);
    assert!(start.elapsed() >= MOMENT);
    assert_eq!(proxy.api().list(&maps).await[2]["metadata"]["labels"]["state"], 17);
}

async fn ends_watches(plane: &ControlPlane) {
    let (proxy, maps) = set_up(plane, "endings").await;
    let watches = When::watch(&maps);
    plane.api().create(&maps, objects::config_map("never-delivered")).await;
    proxy.inject(watches.clone(), Fault::HoldReply);
    let ended = async |ending| {
        let watch = proxy.api().watch(&maps, "0").await.unwrap();
        assert_eq!(proxy.end_watches(&watches, ending), 1);
        watch
    };
    assert_eq!(ended(Ending::Clean).await.next().await.unwrap(), None);
    assert!(ended(Ending::Cut).await.next().await.is_err());
    assert_eq!(next(&mut ended(Ending::Error(410)).await).await["object"]["reason"], "Expired");

    let abandoned = proxy.api().watch(&maps, "0").await.unwrap();
    assert_eq!(proxy.watches(&watches).len(), 1);
    drop(abandoned);
    until("the proxy notices", async || proxy.watches(&watches).is_empty()).await;

    proxy.inject(watches, Fault::WatchError(410));
    assert_eq!(next(&mut proxy.api().watch(&maps, "0").await.unwrap()).await["object"]["code"], 410);
}

async fn cuts_connections(plane: &ControlPlane) {
    let (proxy, maps) = set_up(plane, "connections").await;
    let mut watch = proxy.api().watch(&maps, "0").await.unwrap();
    proxy.cut_connections();
    assert!(watch.next().await.is_err());
    until("a new connection works", async || proxy.api().watch(&maps, "0").await.is_ok()).await;
}

/// client-go judges the proxy's HTTP/2 and protobuf.
async fn serves_the_real_scheduler(plane: &ControlPlane) {
    let (api, proxy) = (plane.api(), Proxy::start_as(plane, SCHEDULER).await);
    assert_eq!(proxy.api().request(Method::GET, "/api/v1/secrets", None).await.status, 403);
    let scheduler = plane.run_scheduler(&[&proxy.kubeconfig_flag(), "-v=4"]);
    api.create(paths::NODES, objects::node("a")).await;
    api.create(&paths::pods("default"), objects::pod("web")).await;
    assert_eq!(api.until_bound("default", "web").await, "a");
    assert_eq!(proxy.seen(&When::post("*/web/binding"))[0].version, http::Version::HTTP_2);

    let nodes = When::watch(paths::NODES);
    proxy.until_watching(&nodes).await;
    assert!(proxy.watches(&nodes)[0].header("accept").unwrap().contains("protobuf"));
    proxy.end_watches(&nodes, Ending::Error(410));
    scheduler.until_logged("injected by the fault proxy").await;
}
