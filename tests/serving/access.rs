//! Who gets in.

use serde_json::json;
use testbed::{ADMIN_TOKEN, Authority, FRONT_PROXY, Fault, Proxy, When};

use super::rig::{Cluster, READER, Server, delegating_to};

scenarios! {
    callers_get_the_answers_that_kube_scheduler_gives,
    reviews_are_cached_and_a_failed_one_denies,
}

async fn callers_get_the_answers_that_kube_scheduler_gives(cluster: &Cluster) {
    let Cluster { plane, reader_token, nobody_token } = cluster;
    let flags = delegating_to(plane.kubeconfig());
    let upstream = Server::start_with(plane, |port, tls| {
        let own = ["--bind-address=127.0.0.1".into(), format!("--secure-port={port}")];
        plane.run_scheduler(&own.iter().chain(tls).chain(&flags).map(String::as_str).collect::<Vec<_>>())
    });
    let (upstream, ours) = tokio::join!(upstream, Server::start(plane, &flags));

    let (users, proxies, strangers) = (plane.authority(), plane.front_proxies(), Authority::generate());
    let [reader, nobody, admin] = [reader_token, nobody_token, ADMIN_TOKEN].map(|token| format!("Bearer {token}"));
    let token = |value| vec![("authorization", value)];
    let named = |name| vec![("x-remote-user", name)];
    let as_master = vec![("x-remote-user", "someone"), ("x-remote-group", "system:masters")];
    let cases = [
        (None, vec![], "/healthz", 200),
        (None, vec![], "/livez", 200),
        (None, vec![], "/livez/ping", 403),
        (None, vec![], "/metrics", 403),
        (None, vec![], "/missing", 403),
        (None, token("Bearer wrong"), "/metrics", 401),
        (None, token("Bearer wrong"), "/healthz", 401),
        (None, token("Basic d3Jvbmc="), "/healthz", 200),
        (None, token(&nobody), "/metrics", 403),
        (None, token(&reader), "/metrics", 200),
        (None, token(&reader), "/configz", 403),
        (None, token(&admin), "/metrics/slis", 200),
        (None, token(&admin), "/missing", 404),
        (None, as_master.clone(), "/metrics", 403),
        (Some(users.client(READER, None)), vec![], "/metrics", 200),
        (Some(users.client("someone", None)), token(&admin), "/metrics", 403),
        (Some(users.client("someone", Some("system:masters"))), vec![], "/metrics", 200),
        (Some(users.client(FRONT_PROXY, None)), as_master.clone(), "/metrics", 403),
        (Some(strangers.client(READER, None)), vec![], "/metrics", 401),
        (Some(strangers.client(READER, None)), token(&reader), "/metrics", 200),
        (Some(proxies.client(FRONT_PROXY, None)), named(READER), "/metrics", 200),
        (Some(proxies.client(FRONT_PROXY, None)), named("someone"), "/metrics", 403),
        (Some(proxies.client(FRONT_PROXY, None)), as_master, "/metrics", 200),
        (Some(proxies.client(FRONT_PROXY, None)), vec![], "/metrics", 401),
        (Some(proxies.client("another", None)), named(READER), "/metrics", 401),
    ];
    for (number, (identity, headers, path, status)) in cases.iter().enumerate() {
        let ask = async |server: &Server| server.caller(users, identity.as_ref()).try_get(path, headers).await.unwrap();
        let (theirs, ours) = tokio::join!(ask(&upstream), ask(&ours));
        assert_eq!((theirs.status, ours.status), (*status, *status), "case {number}: {theirs:?} {ours:?}");
        if matches!(status, 401 | 403) {
            let message = |body| serde_json::from_str::<serde_json::Value>(body).unwrap()["message"].clone();
            assert_eq!(message(&ours.body), message(&theirs.body), "case {number}");
        }
    }
    let by_certificate = users.client_config(Some(&users.client(READER, None)));
    assert_eq!(ours.get_over_http2(by_certificate, "/metrics").await, Some(200));
}

async fn reviews_are_cached_and_a_failed_one_denies(cluster: &Cluster) {
    let Cluster { plane, reader_token, nobody_token } = cluster;
    let proxy = Proxy::start(plane).await;
    let mut flags = delegating_to(proxy.kubeconfig());
    flags.extend(
        ["-v=9", "--authentication-token-webhook-cache-ttl=1h", "--authorization-webhook-cache-authorized-ttl=1h"]
            .into_iter()
            .chain(["--authorization-webhook-cache-unauthorized-ttl=0"])
            .map(String::from),
    );
    let server = Server::start(plane, &flags).await;
    let caller = server.caller(plane.authority(), None);
    let tokens = || When::post("/apis/authentication.k8s.io/v1/tokenreviews");
    let access = || When::post("/apis/authorization.k8s.io/v1/subjectaccessreviews");

    for fault in [Fault::Status(500), Fault::LoseRequest, Fault::Answer(201, json!({})), Fault::Hold] {
        proxy.inject(access(), fault.clone());
        assert_eq!(caller.get_with("/metrics", reader_token).await.status, 403, "{fault:?}");
        assert_eq!(caller.get("/livez").await.status, 200);
        assert_eq!(caller.get_with("/metrics", ADMIN_TOKEN).await.status, 200, "system:masters needs no review");
        proxy.heal();
    }
    server.process.until_logged("could not be reviewed").await;

    let quoting = json!({"kind": "Status", "code": 400, "message": format!("cannot parse {nobody_token}")});
    proxy.inject(tokens(), Fault::Answer(400, quoting));
    assert_eq!(caller.get_with("/metrics", nobody_token).await.status, 401);
    server.process.until_logged("cannot parse [secret]").await;
    proxy.heal();

    // No failure was remembered, and each answer is for as long as its flag says.
    let before = (proxy.count(&tokens()), proxy.count(&access()));
    for _ in 0..3 {
        assert_eq!(caller.get_with("/metrics", reader_token).await.status, 200);
        assert_eq!(caller.get_with("/metrics", nobody_token).await.status, 403);
        assert_eq!(caller.get_with("/metrics", "a-wrong-token").await.status, 401);
    }
    assert_eq!((proxy.count(&tokens()) - before.0, proxy.count(&access()) - before.1), (2, 1 + 3));

    let configz = caller.get_with("/configz", ADMIN_TOKEN).await;
    assert_eq!(configz.status, 200);
    let shown = server.process.log() + &configz.body + &caller.get_with("/metrics", ADMIN_TOKEN).await.body;
    for token in [reader_token, nobody_token, ADMIN_TOKEN, "a-wrong-token"] {
        assert!(!shown.contains(token), "{token} is shown");
    }
}
