//! Each flag works, or says that it does not.

use std::{net::TcpListener, path::PathBuf};

use serde_json::json;
use testbed::{Authority, ControlPlane, Port, Process, Sandbox, until};

use super::rig::{Server, certified_by, delegating_to, flag, sternpost};

scenarios! {
    bad_flags_are_refused_by_name,
    it_is_live_but_not_ready_before_the_api_server_answers,
    port_zero_starts_no_thread,
    an_unreadable_config_map_is_fatal_only_on_request,
}

/// A kubeconfig for a server that refuses connections.
fn unreachable(files: &Sandbox, closed: &Port) -> PathBuf {
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{closed}")}}],
    });
    files.write("kubeconfig", config.to_string())
}

async fn assert_refused(process: Process, expected: &str) {
    assert!(!process.exited().await.success());
    assert!(process.log().contains(expected), "no {expected:?} in:\n{}", process.log());
}

async fn bad_flags_are_refused_by_name() {
    let (files, port, closed) = (Sandbox::new().unwrap(), Port::reserve(), Port::reserve());
    let (kubeconfig, missing) = (unreachable(&files, &closed), files.dir().join("missing"));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for bad in [
        "--tls-sni-cert-key=a.crt,a.key".into(),
        "--tls-min-version=TLS12".into(),
        "--tls-cipher-suites=TLS_NONE".into(),
        "--bind-address=localhost".into(),
        "--authorization-always-allow-paths=/*/graph".into(),
        "--authentication-token-webhook-cache-ttl=10".into(),
        format!("--secure-port={}", taken.local_addr().unwrap().port()),
        flag("tls-cert-file", &kubeconfig),
        flag("cert-dir", &kubeconfig),
        flag("client-ca-file", &kubeconfig),
        flag("requestheader-client-ca-file", &missing),
        flag("authentication-kubeconfig", &missing),
        flag("authorization-kubeconfig", &missing),
    ] {
        let name = bad.split_once('=').unwrap().0;
        assert_refused(sternpost(&port, &kubeconfig, std::slice::from_ref(&bad)), name).await;
    }
}

async fn it_is_live_but_not_ready_before_the_api_server_answers() {
    let (files, port, closed) = (Sandbox::new().unwrap(), Port::reserve(), Port::reserve());
    let (kubeconfig, authority) = (unreachable(&files, &closed), Authority::generate());
    let idle = ["--tls-min-version=VersionTLS10", "--permit-address-sharing", "--requestheader-allowed-names"];
    let mut flags = [certified_by(&authority, &files), delegating_to(&kubeconfig)].concat();
    flags.extend(idle.into_iter().chain(["front", "--disable-http2-serving"]).map(String::from));
    let server = Server { process: sternpost(&port, &kubeconfig, &flags), port, files };

    let caller = server.caller(&authority, None);
    assert_eq!(until("it serves", async || caller.try_get("/livez", &[]).await).await.status, 200);
    assert_eq!(caller.get("/readyz").await.status, 500);
    assert_eq!(caller.get("/metrics").await.status, 403);
    assert_eq!(caller.get_with("/metrics", "any").await.status, 401);
    server.process.until_logged(&format!("it would go to http://127.0.0.1:{closed} in clear")).await;
    assert_eq!(server.get_over_http2(authority.client_config(None), "/livez").await, None);
    for flag in idle {
        server.process.until_logged(&format!("{flag} has no effect")).await;
    }
    assert!(server.process.terminate().await.success());
}

async fn port_zero_starts_no_thread() {
    let (files, port, closed) = (Sandbox::new().unwrap(), Port::reserve(), Port::reserve());
    for (flags, expected) in [(vec![], true), (vec!["--secure-port=0".into()], false)] {
        let process = sternpost(&port, &unreachable(&files, &closed), &flags);
        process.until_logged("waiting for the API server").await;
        let threads = std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
        let mut names = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
        assert_eq!(names.any(|name| name == "serving\n"), expected);
    }
}

async fn an_unreadable_config_map_is_fatal_only_on_request(plane: &ControlPlane) {
    let mut flags = delegating_to(&plane.kubeconfig_for("powerless"));
    let hint = "extension-apiserver-authentication-reader";
    Server::start(plane, &flags).await.process.until_logged(hint).await;

    flags.push("--authentication-tolerate-lookup-failure=false".into());
    assert_refused(sternpost(&Port::reserve(), plane.kubeconfig(), &flags), hint).await;

    flags.push("--authentication-skip-lookup".into());
    assert!(!Server::start(plane, &flags).await.process.log().contains(hint));
}
