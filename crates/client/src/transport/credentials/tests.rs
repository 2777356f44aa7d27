use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::json;
use tokio::time::advance;

use super::*;

/// A pod's configuration is a server and a token file, which the kubelet replaces by turning a link.
#[tokio::test(start_paused = true)]
async fn a_projected_token_is_followed_without_waiting_for_a_refusal() {
    let volume = tempfile::tempdir().unwrap();
    let path = |name: &str| volume.path().join(name);
    let project = |version: &str, token: Option<&str>| {
        fs::create_dir(path(version)).unwrap();
        token.iter().for_each(|token| fs::write(path(version).join("token"), token).unwrap());
        symlink(version, path("..new")).unwrap();
        fs::rename(path("..new"), path("..data")).unwrap();
    };
    project("..first", Some("first"));
    symlink("..data/token", path("token")).unwrap();
    let mut config = Config::load(None, Some("http://never-dialled.invalid")).await.unwrap();
    config.kube.auth_info.token_file = Some(path("token").display().to_string());
    let credentials = Credentials::load(config, None).await.unwrap();
    let sent = async || credentials.headers().await[header::AUTHORIZATION].clone();
    assert_eq!(sent().await, "Bearer first");

    for (version, token, expected) in [
        ("..second", Some("second"), "Bearer second"),
        ("..missing", None, "Bearer second"),
        ("..empty", Some("\n"), "Bearer second"),
        ("..saved-on-windows", Some("\u{feff}third\r\n"), "Bearer third"),
    ] {
        let before = sent().await;
        project(version, token);
        assert_eq!(sent().await, before, "the file is read for every request");
        advance(REFRESH_EVERY).await;
        assert_eq!(sent().await, expected, "{version}");
    }
}

/// Credentials from a plugin that runs whatever the file `script` holds at the time.
async fn from_plugin(script: &Path) -> anyhow::Result<Arc<Credentials>> {
    let plugin = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": [script, "s3cret"],
        "env": [{"name": "KEY", "value": "s3cret"}], "interactiveMode": "Never",
    });
    let mut config = Config::load(None, Some("http://never-dialled.invalid")).await.unwrap();
    config.kube.auth_info.exec = Some(serde_json::from_value(plugin).unwrap());
    Credentials::load(config, None).await
}

/// The token is always about to expire, so kube runs the plugin for every set of headers.
const PRINT_TOKEN: &str = r#"echo '{"status": {"token": "s3cret", "expirationTimestamp": "2000-01-01T00:00:00Z"}}'"#;

#[tokio::test]
async fn a_failing_plugin_is_reported_without_its_secrets() {
    let script = tempfile::NamedTempFile::new().unwrap();
    for (failing, cause) in [
        (format!("{PRINT_TOKEN}; echo log in first >&2; exit 3"), r#"exit status: 3 and said "log in first""#),
        ("echo s3cret".to_owned(), "did not print an ExecCredential"),
        (r#"echo '{"status": {"token": "s3cret"'"#.to_owned(), "did not print an ExecCredential"),
    ] {
        fs::write(&script, PRINT_TOKEN).unwrap();
        let working = from_plugin(script.path()).await.unwrap();
        fs::write(&script, failing).unwrap();
        let (at_start, later) =
            (from_plugin(script.path()).await.err(), working.source.lock().await.headers().await.err());
        for message in [at_start, later].map(|error| format!("{:#}", error.unwrap())) {
            assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_hangs_does_not_hold_up_requests_for_ever() {
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, PRINT_TOKEN).unwrap();
    let credentials = from_plugin(script.path()).await.unwrap();
    fs::write(&script, r#"while [ -e "$0" ]; do sleep 0.05; done"#).unwrap();
    advance(REFRESH_EVERY).await;
    let (headers, renewed) = tokio::select! {
        outcome = async { (credentials.headers().await, credentials.renew(Instant::now()).await) } => outcome,
        () = async { for _ in 0..1000 { advance(LONGEST_RENEWAL).await } } => panic!("the request still waits"),
    };
    assert!(headers[header::AUTHORIZATION] == "Bearer s3cret" && !renewed);
}
