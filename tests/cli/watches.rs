//! Shared watches on the real server, with whichever etcd the run has.

use std::sync::Arc;

use informer::{Context, Event, HasMeta, Query, Subscription};
use model::{Meta, Pod, Record};
use serde_json::json;
use testbed::{
    ControlPlane, Ending, Fault, PATIENCE, Proxy, When,
    objects::{self, Edit},
    paths, until,
};
use tokio::time::timeout;

use super::rig::{client_for, proxied};

scenarios! {
    lists_stream_where_the_server_can,
    subscribers_share_one_watch_and_its_records,
    an_ended_watch_resumes_and_an_expired_one_is_reconciled,
    catching_up_waits_for_a_lagging_watch_and_replaces_a_stalled_one,
    a_large_resource_is_paged_and_catches_up,
    a_narrowed_watch_widens_for_metadata,
    an_undecodable_pod_stops_nothing,
    an_optional_resource_may_come_later_and_a_removed_one_is_reported,
    a_forbidden_resource_is_never_taken_for_empty,
}

fn describe<T: HasMeta + ?Sized>(event: &Event<T>) -> String {
    match event {
        Event::Added(new) => format!("+{}", new.metadata().name),
        Event::Updated { new, .. } => format!("~{}", new.metadata().name),
        Event::Deleted(old) => format!("-{}", old.metadata().name),
        Event::Synced => "synced".into(),
        Event::CaughtUp(token) => format!("#{token}"),
        Event::Failed(error) => format!("{:?}", error.kind()),
    }
}

/// The events up to `last`, without it and without the 429s of a watch cache that is starting.
async fn before<T: Record>(subscription: &mut Subscription<T>, last: &str) -> Vec<String> {
    let mut seen = Vec::new();
    loop {
        let event = timeout(PATIENCE, subscription.recv()).await.unwrap_or_else(|_| panic!("no {last} after {seen:?}"));
        match describe(&event) {
            event if event == last => return seen,
            event if event == "Throttled" => {}
            event => seen.push(event),
        }
    }
}

async fn caught_up<T: Record>(subscription: &mut Subscription<T>) -> Vec<String> {
    subscription.catch_up(7);
    before(subscription, "#7").await
}

async fn context_in(plane: &ControlPlane, namespace: &str) -> (Proxy, Context) {
    plane.api().create_namespace(namespace).await;
    let (proxy, client) = proxied(plane).await;
    (proxy, Context::new(client))
}

fn maps(namespace: &str) -> Query {
    Query::new("", "v1", "configmaps").namespace(namespace)
}

async fn lists_stream_where_the_server_can(plane: &ControlPlane) {
    let can_stream = plane.serves_streaming_lists().await;
    // A server that is starting may refuse one, so a fresh watch gets several tries.
    until("a list is paged only where it cannot stream", async || {
        let (proxy, client) = proxied(plane).await;
        before(&mut Context::new(client).subscribe::<model::Node>(), "synced").await;
        (proxy.count(&When::get("*")) == 0) == can_stream
    })
    .await;
}

async fn subscribers_share_one_watch_and_its_records(plane: &ControlPlane) {
    let (api, ns, (proxy, context)) = (plane.api(), "sharing", context_in(plane, "sharing").await);
    let query = Query::of::<Pod>().namespace(ns).labels("app in (web)");
    api.create(&paths::pods(ns), objects::pod("other")).await;
    api.create(&paths::pods(ns), objects::pod("a").label("app", "web")).await;
    let mut first = context.subscribe_to::<Pod>(query.clone());
    assert_eq!(before(&mut first, "synced").await, ["+a"]);
    let by_tier = first.store().index(|pod: &Pod| pod.labels.get(&"tier".into()).map(|tier| tier.to_string()));

    let (mut late, mut metadata) = (context.subscribe_to::<Pod>(query.clone()), context.metadata_watches());
    metadata.start(query);
    let (_, Event::Added(rider)) = metadata.recv().await else { panic!("no replay") };
    assert!(std::ptr::addr_eq(Arc::as_ptr(&rider), Arc::as_ptr(&late.store().get(ns, "a").unwrap())));

    api.patch(&paths::pod(ns, "a"), json!({"metadata": {"annotations": {"unread": "1"}}})).await;
    for tier in ["front", "back"] {
        api.patch(&paths::pod(ns, "a"), json!({"metadata": {"labels": {"tier": tier}}})).await;
        assert!(before(&mut first, "~a").await.is_empty());
    }
    assert!(caught_up(&mut first).await.is_empty());
    assert_eq!((by_tier.get("front").len(), by_tier.get("back").len()), (0, 1));
    assert_eq!(caught_up(&mut late).await, ["+a", "synced", "~a", "~a"]);
    until("one watch serves all", async || proxy.watches(&When::watch("*")).len() == 1).await;

    drop((first, late, metadata, by_tier));
    until("the unused watch closes", async || proxy.watches(&When::watch("*")).is_empty()).await;
}

async fn an_ended_watch_resumes_and_an_expired_one_is_reconciled(plane: &ControlPlane) {
    let (api, ns, (proxy, context)) = (plane.api(), "ending", context_in(plane, "ending").await);
    let (collection, watching) = (paths::config_maps(ns), When::watch("*"));
    let lists =
        || proxy.count(&When::get("*").query("limit")) + proxy.count(&When::watch("*").query("sendInitialEvents"));
    let mut subscription = context.subscribe_to::<Meta>(maps(ns));
    before(&mut subscription, "synced").await;
    let first_lists = lists();
    for (name, ending) in [("kept", Ending::Clean), ("gone", Ending::Cut), ("reborn", Ending::Error(500))] {
        until("a watch is ended", async || proxy.end_watches(&watching, ending) == 1).await;
        api.create(&collection, objects::config_map(name)).await;
        before(&mut subscription, &format!("+{name}")).await;
    }
    assert_eq!(lists(), first_lists);

    let lag = proxy.inject(watching.clone(), Fault::HoldReply);
    api.delete(&paths::config_map(ns, "gone")).await;
    api.delete(&paths::config_map(ns, "reborn")).await;
    api.create(&collection, objects::config_map("reborn")).await;
    assert_eq!(proxy.end_watches(&watching, Ending::Error(410)), 1);
    lag.release();
    assert_eq!(before(&mut subscription, "-gone").await, ["-reborn", "+reborn"]);
}

async fn catching_up_waits_for_a_lagging_watch_and_replaces_a_stalled_one(plane: &ControlPlane) {
    let (api, ns, (proxy, context)) = (plane.api(), "lagging", context_in(plane, "lagging").await);
    context.disable_streaming_lists();
    api.create(&paths::config_maps(ns), objects::config_map("old")).await;
    let mut subscription = context.subscribe_to::<Meta>(maps(ns));
    before(&mut subscription, "synced").await;
    proxy.until_watching(&When::watch("*")).await;

    // Writes elsewhere move the server's version past that of the quiet watch.
    api.create(&paths::config_maps("default"), objects::config_map("elsewhere")).await;
    let requests = proxy.count(&When::any("*"));
    assert!(caught_up(&mut subscription).await.is_empty());
    assert_eq!(proxy.count(&When::any("*")), requests + 1);

    let lag = proxy.inject(When::watch("*"), Fault::HoldReply);
    api.delete(&paths::config_map(ns, "old")).await;
    let reads = proxy.count(&When::get("*"));
    let release = async {
        proxy.until_seen(&When::get("*"), reads + 1).await;
        until("the census is taken", async || proxy.seen(&When::get("*"))[reads].status.is_some()).await;
        lag.release();
    };
    assert_eq!(tokio::join!(caught_up(&mut subscription), release).0, ["-old"]);

    proxy.inject(When::watch("*"), Fault::HoldReply);
    api.create(&paths::config_maps(ns), objects::config_map("new")).await;
    assert_eq!(caught_up(&mut subscription).await, ["+new"]);
}

async fn a_large_resource_is_paged_and_catches_up(plane: &ControlPlane) {
    let (api, ns, (proxy, context)) = (plane.api(), "large", context_in(plane, "large").await);
    let secrets = paths::secrets(ns);
    api.create_all(&secrets, (0..2001).map(|n| objects::object("v1", "Secret", &format!("s-{n}")))).await;
    proxy.inject(When::watch("*").query("sendInitialEvents"), Fault::WatchError(500));
    proxy.inject(When::get("*").query("continue").skip(1), Fault::Status(410));
    let mut subscription = context.subscribe_to::<Meta>(Query::new("", "v1", "secrets").namespace(ns));
    assert_eq!(before(&mut subscription, "synced").await.len(), 2001);

    api.delete(&paths::secret(ns, "s-0")).await;
    api.create(&paths::config_maps("default"), objects::config_map("later")).await;
    assert_eq!(caught_up(&mut subscription).await, ["-s-0"]);
    assert_eq!(subscription.store().all().len(), 2000);
}

async fn a_narrowed_watch_widens_for_metadata(plane: &ControlPlane) {
    let (api, ns, (_proxy, context)) = (plane.api(), "narrow", context_in(plane, "narrow").await);
    api.create_all(&paths::pods(ns), ["done", "running"].map(objects::pod)).await;
    api.patch_status(&paths::pod(ns, "done"), json!({"phase": "Succeeded"})).await;
    let query = Query::of::<Pod>().namespace(ns);
    let mut narrow = context.subscribe_to::<Pod>(query.clone().fields_if_unshared("status.phase!=Succeeded"));
    assert_eq!(before(&mut narrow, "synced").await, ["+running"]);

    let mut metadata = context.metadata_watches();
    metadata.start(query);
    for expected in ["+running", "+done", "synced"] {
        assert_eq!(describe(&timeout(PATIENCE, metadata.recv()).await.unwrap().1), expected);
    }
    assert_eq!(caught_up(&mut narrow).await, ["+done"]);
}

async fn an_undecodable_pod_stops_nothing(plane: &ControlPlane) {
    let (api, ns, (proxy, context)) = (plane.api(), "garbled", context_in(plane, "garbled").await);
    proxy.inject(When::any("*"), Fault::rewrite("1234m", "?!?!?"));
    api.create(&paths::pods(ns), objects::pod("bad").on_node("n").requests(json!({"cpu": "1234m"}))).await;
    api.create(&paths::pods(ns), objects::pod("good")).await;
    let mut pods = context.subscribe_to::<Pod>(Query::of::<Pod>().namespace(ns));
    before(&mut pods, "synced").await;
    assert_eq!(["bad", "good"].map(|name| pods.store().get(ns, name).unwrap().unreadable), [true, false]);
    api.delete(&paths::pod(ns, "bad")).await;
    before(&mut pods, "-bad").await;
}

async fn an_optional_resource_may_come_later_and_a_removed_one_is_reported(plane: &ControlPlane) {
    let (api, ns, (_proxy, context)) = (plane.api(), "optional", context_in(plane, "optional").await);
    let query = Query::new("later.test", "v1", "widgets");
    let mut optional = context.subscribe_to::<Meta>(query.clone().optional());
    assert_eq!(caught_up(&mut optional).await, ["synced"]);
    let mut required = context.subscribe_to::<Meta>(query);
    assert!(before(&mut required, "UnknownPath").await.is_empty());

    api.create_crd(objects::crd("later.test", "Widget", &["v1"])).await;
    until("discovery has it", async || context.client().serves("later.test", "v1", "widgets").await.unwrap()).await;
    api.create(&paths::namespaced("later.test/v1", ns, "widgets"), objects::object("later.test/v1", "Widget", "w"))
        .await;
    assert_eq!(caught_up(&mut optional).await.last().unwrap(), "+w");
    assert!(caught_up(&mut required).await.contains(&"+w".into()));

    api.delete(&format!("{}/widgets.later.test", paths::CRDS)).await;
    assert_eq!(before(&mut required, "UnknownPath").await[0], "-w");
}

async fn a_forbidden_resource_is_never_taken_for_empty(plane: &ControlPlane) {
    let context = Context::new(client_for(&plane.kubeconfig_for("newcomer")).await);
    let mut unserved = context.subscribe_to::<Meta>(Query::new("never.test", "v1", "things").optional());
    assert!(before(&mut unserved, "synced").await.is_empty());

    let mut namespaces = context.subscribe_to::<Meta>(
        Query::new("", "v1", "namespaces").labels("kubernetes.io/metadata.name=default").optional(),
    );
    assert!(before(&mut namespaces, "Forbidden").await.is_empty());
    plane
        .grant("newcomer", json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}]))
        .await;
    assert!(caught_up(&mut namespaces).await.ends_with(&["+default".into(), "synced".into()]));
}
