//! The ways in which a kubeconfig says who we are, and how each is renewed.

use base64::{Engine, prelude::BASE64_STANDARD};
use client::{Client, ErrorKind, Method, Path};
use serde_json::{Value, json};
use testbed::{ADMIN, ADMIN_TOKEN, Authority, ControlPlane, objects::text};

use crate::support::{client_for, kubeconfig};

pub(crate) async fn run(plane: &ControlPlane) {
    tokio::join!(
        a_rotated_token_file_is_read_again(plane),
        an_exec_plugin_runs_again_when_its_token_is_refused(plane),
        certificates_and_impersonation(plane),
        refused_credentials_and_an_untrusted_server_are_named(plane),
    );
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
