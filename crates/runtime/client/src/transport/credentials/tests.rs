use std::{fs, os::unix::fs::PermissionsExt, thread};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::join_all};
use serde_json::{Value, json};
use tokio::time::advance;

use super::*;
use crate::{
    config::tests::{Home, exec},
    transport::{authenticator::MAX_WAIT, exec::parse},
};

const VERSION: &str = "client.authentication.k8s.io/v1";

async fn sent(credentials: &Credentials) -> HeaderValue {
    credentials.headers().await[header::AUTHORIZATION].clone()
}

#[tokio::test(start_paused = true)]
async fn a_pods_token_and_ca_are_followed_without_waiting_for_a_refusal() {
    let home = Home::new().in_a_pod("first");
    let credentials = Credentials::load(home.controller(None, None).unwrap(), None).await.unwrap();
    assert_eq!(sent(&credentials).await, "Bearer first");

    let generation = credentials.generation();
    for (version, token, expected) in [
        ("..second", Some("second"), "Bearer second"),
        ("..missing", None, "Bearer second"),
        ("..empty", Some("\n"), "Bearer second"),
        ("..saved-on-windows", Some("\u{feff}third\r\n"), "Bearer third"),
    ] {
        let before = sent(&credentials).await;
        home.project_token(version, token);
        assert_eq!(sent(&credentials).await, before, "the file is read for every request");
        advance(CHECK_FILES_EVERY).await;
        assert_eq!(sent(&credentials).await, expected, "{version}");
    }
    assert_eq!(credentials.generation(), generation, "a new token costs the connections");

    home.certify("ca");
    home.project_token("..new-ca", Some("fourth"));
    advance(CHECK_FILES_EVERY).await;
    assert_eq!(sent(&credentials).await, "Bearer fourth");
    assert_eq!(lock(&credentials.state).tls.0, Trust::new(Some(home.read("ca.crt").as_bytes()), false).unwrap());
    assert!(credentials.generation() > generation);
}

/// Has the plugin of [`from_plugin`] note its run, and then do `this`.
fn plugin_does(home: &Home, this: &str) {
    home.write("script", format!("cd \"${{0%/*}}\"; echo \"$KUBERNETES_EXEC_INFO\" >> runs; {this}"));
}

fn print(status: Value) -> String {
    format!("printf %s '{}'", json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}))
}

fn runs(home: &Home) -> Vec<Value> {
    home.read("runs").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn from_plugin(home: &Home, cluster: Value) -> Result<Credentials> {
    let mut plugin = exec("sh");
    plugin["args"] = json!([home.path("script"), "s3cret"]);
    plugin["env"] = json!([{"name": "KEY", "value": "s3cret"}, {"name": "NONE", "value": null}]);
    plugin["provideClusterInfo"] = (cluster != json!({})).into();
    Credentials::load(home.with(cluster, json!({"exec": plugin}))?, None).await
}

#[tokio::test]
async fn a_plugin_runs_once_for_every_client_until_its_credential_is_refused() {
    let home = Home::new();
    let certified = |token: &str| {
        home.certify("user");
        let (certificate, key, never) = (home.read("user.crt"), home.read("user.key"), "0001-01-01T00:00:00Z");
        print(
            json!({"token": token, "clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": never}),
        )
    };
    plugin_does(&home, &certified("first"));
    let mut clients = vec![from_plugin(&home, json!({})).await.unwrap(), from_plugin(&home, json!({})).await.unwrap()];
    clients.push(clients[0].independent());
    tokio::time::pause();
    advance(Duration::from_secs(86_400)).await;
    tokio::time::resume();
    assert_eq!(join_all(clients.iter().map(sent)).await, ["Bearer first"; 3]);
    assert_eq!(runs(&home), [json!({"apiVersion": VERSION, "kind": "ExecCredential", "spec": {"interactive": false}})]);

    plugin_does(&home, &certified("second"));
    let begun_at = Instant::now();
    for client in &clients {
        let generation = client.generation();
        assert!(client.renew(begun_at));
        assert_eq!(sent(client).await, "Bearer second");
        assert!(client.renew(begun_at) && client.generation() > generation);
    }
    assert_eq!(runs(&home).len(), 2);
}

#[tokio::test]
async fn a_plugin_is_told_of_the_cluster_and_gets_its_own_environment() {
    let home = Home::new();
    plugin_does(&home, r#"echo "status: {token: $1-$KEY-${NONE-unset}-$(cat)}""#);
    let extensions = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
    let credentials = from_plugin(&home, json!({"extensions": extensions})).await.unwrap();
    assert_eq!(sent(&credentials).await, "Bearer s3cret-s3cret--");
    let authority = BASE64_STANDARD.encode(home.read("ca.crt"));
    assert_eq!(
        runs(&home)[0]["spec"]["cluster"],
        json!({"server": "https://server.test", "certificate-authority-data": authority, "config": {"audience": "a"}})
    );

    let mut elsewhere = exec("sh");
    elsewhere["args"] = json!(["-c", r#"echo "status: {token: $PATH}""#]);
    elsewhere["env"] = json!([{"name": "PATH", "value": "/its/own"}]);
    let credentials = Credentials::load(home.with(json!({}), json!({"exec": elsewhere})).unwrap(), None).await;
    assert_eq!(sent(&credentials.unwrap()).await, "Bearer /its/own");
}

#[tokio::test]
async fn a_failing_plugin_is_reported_without_its_secrets() {
    let home = Home::new();
    for (failing, cause) in [
        (format!("{}; exit 3", print(json!({"token": "s3cret"}))), "sh failed with exit status: 3"),
        ("echo s3cret".into(), "did not print an ExecCredential"),
        (r#"echo '{"status": {"token": "s3cret"'"#.into(), "did not print an ExecCredential"),
        (print(json!({"token": ""})), "neither a token nor a certificate"),
        (print(json!({"token": "s3cret", "clientKeyData": "s3cret"})), "only one of a certificate and a key"),
        (print(json!({"token": "s3cret", "expirationTimestamp": "s3cret"})), "is not a time"),
        (print(json!({"token": "s3cret"})).replace("/v1", "/v1beta1"), "its apiVersion"),
        ("exec yes s3cret 2> /dev/null".into(), "sh failed with"),
    ] {
        plugin_does(&home, &failing);
        let message = format!("{:#}", from_plugin(&home, json!({})).await.err().unwrap());
        assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
    }

    fs::set_permissions(home.write("login", ""), fs::Permissions::from_mode(0o600)).unwrap();
    for (command, cause) in
        [("./login", "login cannot be run"), ("./missing", "missing was not found. Get it \u{fffd}[1m here")]
    {
        let mut plugin = exec(command);
        plugin["installHint"] = "Get it\n\u{1b}[1m here".into();
        let outcome = Credentials::load(home.with(json!({}), json!({"exec": plugin})).unwrap(), None).await;
        let message = format!("{:#}", outcome.err().unwrap());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn no_output_of_a_plugin_causes_a_panic() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(13));
    let status = json!({
        "token": "s3cret", "expirationTimestamp": "9999-12-30T22:00:00+00:00",
        "clientCertificateData": home.read("user.crt"), "clientKeyData": home.read("user.key"),
    });
    let whole = json!({"apiVersion": VERSION, "status": status}).to_string().into_bytes();
    parse(&whole, VERSION).unwrap();
    for _ in 0..1000 {
        let mut output = whole.clone();
        output[random.usize(..whole.len())] = random.u8(..);
        let message = parse(&output, VERSION).err().map(|error| format!("{error:#}")).unwrap_or_default();
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[tokio::test]
async fn a_plugin_that_hangs_does_not_hold_up_requests_for_ever() {
    let home = Home::new();
    plugin_does(&home, &print(json!({"token": "old", "expirationTimestamp": "2000-01-01T00:00:00Z"})));
    let credentials = from_plugin(&home, json!({})).await.unwrap();
    plugin_does(&home, r#"while [ -e "$0" ]; do sleep 0.05; done"#);
    tokio::time::pause();
    advance(MAX_WAIT).await;
    let start = Instant::now();
    for _ in 0..3 {
        assert_eq!(sent(&credentials).await, "Bearer old");
        assert_eq!(start.elapsed().as_secs(), MAX_WAIT.as_secs());
    }
    while runs(&home).len() < 2 {
        thread::sleep(Duration::from_millis(10));
    }
}

/// The runtime of the test stands for a main thread that stalls in the middle of a renewal.
#[tokio::test]
async fn an_independent_copy_needs_nothing_from_a_stalled_runtime() {
    let home = Home::new();
    plugin_does(&home, &print(json!({"token": "old"})));
    let credentials = from_plugin(&home, json!({})).await.unwrap();
    let (copy, begun_at) = (credentials.independent(), Instant::now());
    plugin_does(&home, &format!("until [ -e go ]; do sleep 0.05; done; {}", print(json!({"token": "new"}))));
    assert!(credentials.renew(begun_at));
    let mut stalled = Box::pin(credentials.headers());
    assert!((&mut stalled).now_or_never().is_none());

    home.write("go", "");
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!(thread::spawn(move || runtime().block_on(sent(&copy))).join().unwrap(), "Bearer new");
}
