//! Two API servers on one etcd.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use testbed::objects::{self, Edit};
use testbed::{ApiServer, ControlPlane, Sandbox, paths};

use crate::command::{expect, start};
use crate::kinds::{Kind, contents};

/// The flag for a server that encrypts Secrets with the first key, and reads both.
fn encryption_flag(files: &Sandbox, keys: [&str; 2]) -> String {
    let secrets = keys.map(|name| json!({"name": name, "secret": BASE64_STANDARD.encode(format!("{name:32}"))}));
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [{"aescbc": {"keys": secrets}}]}]});
    format!("--encryption-provider-config={}", files.write(keys[0], config.to_string()).display())
}

#[tokio::test]
async fn on_one_etcd() {
    let files = Sandbox::new().unwrap();
    let plane = ControlPlane::builder().flag(encryption_flag(&files, ["old", "new"])).start().await;
    let second = plane.add_server(&[&encryption_flag(&files, ["new", "old"])]).await;
    let through_second = format!("--kubeconfig={}", second.kubeconfig().display());
    tokio::join!(
        secrets_move_to_the_new_key(&plane, &through_second),
        both_servers_may_write_during_a_migration(&plane, &second, &through_second),
    );
}

async fn secrets_move_to_the_new_key(plane: &ControlPlane, through_second: &str) {
    let collection = paths::secrets("default");
    let secret = |n: u32| {
        let content = json!({"stringData": {"password": format!("p{n}")}, "immutable": n == 0});
        objects::object("v1", "Secret", &format!("s-{n}")).with(content)
    };
    plane.api().create_all(&collection, (0..30).map(secret)).await;
    let before = contents(plane, &collection).await;
    let under = async |key: &str| {
        let stored = plane.etcd().values("/registry/secrets/").await;
        stored.values().filter(|bytes| bytes.starts_with(format!("k8s:enc:aescbc:v1:{key}:").as_bytes())).count()
    };
    assert_eq!(under("old").await, 30);

    expect(start(through_second, &["secrets"]), 0, "secrets: 30 rewritten, 0 already current").await;
    assert_eq!((under("old").await, under("new").await), (0, 30));
    assert_eq!(contents(plane, &collection).await, before);
    expect(start(through_second, &["secrets"]), 0, "secrets: 0 rewritten, 30 already current").await;
}

/// The CRD changes through the first server, and the migration goes through the second.
async fn both_servers_may_write_during_a_migration(plane: &ControlPlane, second: &ApiServer, through_second: &str) {
    let kind = Kind::stale(plane, "Shared", 40).await;
    second.api().until_exists(&kind.path("o-000")).await;
    let command = start(through_second, &[&kind.name()]);
    let mut edits = 0;
    while command.status().is_none() {
        let (api, name) = ([plane.api(), second.api()][edits % 2], format!("o-{:03}", edits % 7));
        api.patch(&kind.path(&name), json!({"spec": {"edit": edits}})).await;
        edits += 1;
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    expect(command, 0, "the only stored version is v2").await;
    kind.assert_migrated("v2", 40).await;
    for edit in edits.saturating_sub(7)..edits {
        assert_eq!(plane.api().get(&kind.path(&format!("o-{:03}", edit % 7))).await["spec"]["edit"], edit);
    }
}
