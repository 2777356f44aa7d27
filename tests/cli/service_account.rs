//! The credentials that a kubelet gives a pod, and later replaces.

use std::{fs, os::unix::fs::symlink};

use client::{Client, Config, Path};
use serde_json::{Value, json};
use testbed::{
    ControlPlane, Sandbox,
    objects::{object, text},
    paths, until,
};

scenarios! {
    a_pod_acts_as_its_account_and_follows_its_rotated_token,
}

/// Writes a new token as a kubelet does: into a new directory, to which the link `..data` then turns.
async fn project(plane: &ControlPlane, volume: &Sandbox, version: &str) {
    let tokens = format!("{}/sternpost/token", paths::namespaced("v1", "default", "serviceaccounts"));
    let issued = plane.api().create(&tokens, json!({"spec": {}})).await;
    let directory = volume.dir().join(version);
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("token"), text(&issued["status"]["token"])).unwrap();
    fs::write(directory.join("ca.crt"), plane.authority().pem()).unwrap();
    symlink(version, volume.dir().join("..new")).unwrap();
    fs::rename(volume.dir().join("..new"), volume.dir().join("..data")).unwrap();
}

/// The user, and which of its tokens the server saw.
async fn whoami(client: &Client) -> [String; 2] {
    let reviews = Path::new("authentication.k8s.io", "v1", "selfsubjectreviews");
    let review: Value = client.create(&reviews, &json!({})).json().await.unwrap();
    let user = &review["status"]["userInfo"];
    [text(&user["username"]).to_owned(), user["extra"]["authentication.kubernetes.io/credential-id"].to_string()]
}

async fn a_pod_acts_as_its_account_and_follows_its_rotated_token(plane: &ControlPlane) {
    let accounts = paths::namespaced("v1", "default", "serviceaccounts");
    plane.api().create(&accounts, object("v1", "ServiceAccount", "sternpost")).await;
    let volume = Sandbox::new().unwrap();
    project(plane, &volume, "..first").await;
    for name in ["token", "ca.crt"] {
        symlink(format!("..data/{name}"), volume.dir().join(name)).unwrap();
    }
    let (host, port) = plane.url().trim_start_matches("https://").rsplit_once(':').unwrap();
    let client = Client::new(&Config::load_in_pod(volume.dir(), host, port).unwrap(), None).await.unwrap();
    let [user, first] = whoami(&client).await;
    assert_eq!(user, "system:serviceaccount:default:sternpost");

    // The first token stays valid, so no refusal prompts the change.
    project(plane, &volume, "..second").await;
    until("the new token is sent", async || whoami(&client).await[1] != first).await;
    assert_eq!(whoami(&client).await[0], user);
}
