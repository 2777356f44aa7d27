//! The ways in which a kubeconfig says who we are, and how each is renewed.

use std::process::Stdio;

use base64::{Engine, prelude::BASE64_STANDARD};
use client::{Client, ErrorKind, Method, Path, WriteGate};
use serde_json::{Value, json};
use testbed::{ADMIN, ADMIN_TOKEN, Authority, ControlPlane, When, objects::text, until};

use super::rig::{client_for, config_maps, kubeconfig, proxied};
use crate::support::BINARY;

scenarios! {
    a_rotated_token_file_is_read_again,
    an_exec_plugin_runs_again_when_its_token_is_refused,
    certificates_and_impersonation,
    a_renewed_certificate_is_used_before_the_old_one_is_refused,
    a_command_takes_kubectls_flags_and_lets_a_plugin_prompt,
    a_shadow_client_sends_no_write,
    refused_credentials_and_an_untrusted_server_are_named,
}

async fn whoami(client: &Client) -> client::Result<String> {
    let reviews = Path::new("authentication.k8s.io", "v1", "selfsubjectreviews");
    let review: Value = client.request(Method::POST, &reviews).body("application/json", "{}").json().await?;
    Ok(text(&review["status"]["userInfo"]["username"]).to_owned())
}

fn plugin(file: &std::path::Path) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [file], "interactiveMode": "Never"}})
}

fn credential(status: Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}

async fn a_rotated_token_file_is_read_again(plane: &ControlPlane) {
    plane.sandbox().write("token", "expired\n");
    let client = client_for(&kubeconfig(plane, "token-file.conf", json!({}), json!({"tokenFile": "token"}))).await;
    plane.sandbox().write("token", format!("{ADMIN_TOKEN}\r\n"));
    for user in futures::future::join_all((0..10).map(|_| whoami(&client))).await {
        assert_eq!(user.unwrap(), ADMIN);
    }
}

async fn an_exec_plugin_runs_again_when_its_token_is_refused(plane: &ControlPlane) {
    let output = plane.sandbox().write("plugin-token.json", credential(json!({"token": "expired"})));
    let client = client_for(&kubeconfig(plane, "exec-token.conf", json!({}), plugin(&output))).await;
    plane.sandbox().write("plugin-token.json", credential(json!({"token": ADMIN_TOKEN})));
    assert_eq!(whoami(&client).await.unwrap(), ADMIN);
}

async fn certificates_and_impersonation(plane: &ControlPlane) {
    let identity = plane.authority().client("certified", None);
    let status = json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key});
    let output = plane.sandbox().write("plugin-certificate.json", credential(status));
    plane.sandbox().write("client.crt", &identity.certificate);
    plane.sandbox().write("client.key", &identity.key);
    for (user, expected) in [
        (json!({"client-certificate": "client.crt", "client-key": "client.key"}), "certified"),
        (plugin(&output), "certified"),
        (json!({"token": ADMIN_TOKEN, "as": "impersonated"}), "impersonated"),
    ] {
        let client = client_for(&kubeconfig(plane, "identity.conf", json!({}), user)).await;
        assert_eq!(whoami(&client).await.unwrap(), expected);
    }
}

async fn a_renewed_certificate_is_used_before_the_old_one_is_refused(plane: &ControlPlane) {
    let issue = |user: &str| {
        let identity = plane.authority().client(user, None);
        plane.sandbox().write("renewed.crt", &identity.certificate);
        plane.sandbox().write("renewed.key", &identity.key);
        let [certificate, key] = [identity.certificate, identity.key].map(|pem| BASE64_STANDARD.encode(pem));
        kubeconfig(
            plane,
            "embedded.conf",
            json!({}),
            json!({"client-certificate-data": certificate, "client-key-data": key}),
        )
    };
    let files = json!({"client-certificate": "renewed.crt", "client-key": "renewed.key"});
    let embedded = client_for(&issue("old")).await;
    let clients =
        [embedded.dedicated(), embedded, client_for(&kubeconfig(plane, "named.conf", json!({}), files)).await];
    for client in &clients {
        assert_eq!(whoami(client).await.unwrap(), "old");
    }
    issue("new");
    for client in &clients {
        until("the new certificate is used", async || whoami(client).await.unwrap() == "new").await;
    }
    let exposed = metrics::encode();
    for file in ["embedded.conf", "renewed.crt"] {
        let label = format!("{file}\"}} ");
        let expiry: i64 = exposed.lines().find_map(|line| line.split_once(&label)?.1.parse().ok()).unwrap();
        assert!(expiry > jiff::Timestamp::now().as_second());
    }

    kubeconfig(plane, "named.conf", json!({}), json!({"token": ADMIN_TOKEN}));
    until("the token is used", async || whoami(&clients[2]).await.unwrap() == ADMIN).await;
    assert!(!metrics::encode().contains("renewed.crt"), "the unused certificate is still reported");
}

async fn a_command_takes_kubectls_flags_and_lets_a_plugin_prompt(plane: &ControlPlane) {
    let script = format!("echo Enter ABCD >&2; echo '{}'", credential(json!({"token": ADMIN_TOKEN})));
    let mut user = plugin("".as_ref());
    (user["exec"]["command"], user["exec"]["args"]) = (json!("sh"), json!(["-c", script]));
    let file = kubeconfig(plane, "flags.conf", json!({"server": "https://replaced.invalid"}), user);
    for (flags, expected, prompts) in [
        ("--as nobody", r#"User "nobody" cannot"#, 1),
        ("--as nobody --as-group system:masters", "not found", 1),
        ("--token s3cret", "refused the credentials", 0),
        ("--user other", r#"no user named "other""#, 0),
    ] {
        let mut command = tokio::process::Command::new(BINARY);
        command.args(["--server", plane.url()]).args(flags.split(' ')).args(["explain", "pod", "absent"]);
        let output = command.env("KUBECONFIG", &file).stdin(Stdio::null()).output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(expected) && !said.contains("s3cret"), "{flags}: {said}");
        assert_eq!(said.matches("Enter ABCD").count(), prompts, "{flags}: {said}");
    }
}

async fn a_shadow_client_sends_no_write(plane: &ControlPlane) {
    let (proxy, client) = proxied(plane).await;
    let shadow = client.with_gate(WriteGate::shadow());
    for client in [shadow.with_gate(WriteGate::open()), shadow.with_rate(None), shadow.dedicated(), shadow] {
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            let refusal = client.request(method, &config_maps("default").name("kept")).discard().await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Shadow);
        }
        client.get(&config_maps("default")).discard().await.unwrap();
    }
    assert_eq!(proxy.count(&When::write("*")), 0);
    let host = proxy.url().trim_start_matches("https://");
    let counted = format!("rest_client_requests_total{{code=\"200\",host=\"{host}\",method=\"GET\"}} 4\n");
    assert!(metrics::encode().contains(&counted));
}

async fn refused_credentials_and_an_untrusted_server_are_named(plane: &ControlPlane) {
    let stranger = BASE64_STANDARD.encode(Authority::generate().pem());
    for (cluster, kind, cause) in [
        (json!({}), ErrorKind::Unauthorized, "refused the credentials"),
        (json!({"certificate-authority-data": stranger}), ErrorKind::Unreachable, "invalid peer certificate"),
        (json!({"tls-server-name": "other.test"}), ErrorKind::Unreachable, "other.test"),
    ] {
        let client = client_for(&kubeconfig(plane, "refused.conf", cluster, json!({"token": "s3cret"}))).await;
        let error = whoami(&client).await.unwrap_err();
        let line = error.to_string();
        assert!(error.kind() == kind && line.contains(plane.url()) && line.contains(cause), "{line}");
        assert!(!line.contains("s3cret"));
    }
}
