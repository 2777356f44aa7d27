//! Two API servers on one etcd.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{Api, ApiServer, ControlPlane, Proxy, Sandbox, When, paths};

use super::command::{expect, start};
use super::kinds::{Kind, contents};

scenarios! {
    a_key_is_rotated,
    both_servers_may_write_during_a_migration,
}

/// Nothing writes while these commands run, so they need not wait a minute.
const SHORT_WAIT: &str = "--server-request-timeout=1s";
const KEYS: [&str; 2] = ["old", "new"];

fn secret(key: &str) -> String {
    BASE64_STANDARD.encode(format!("{key:32}"))
}

/// The path of a configuration that encrypts Secrets and one group with the first key, and reads both.
fn configuration(files: &Sandbox, keys: [&str; 2]) -> String {
    let secrets = keys.map(|name| json!({"name": name, "secret": secret(name)}));
    let rule = json!({"resources": ["secrets", "*.sealed.test"], "providers": [{"aescbc": {"keys": secrets}}]});
    let config =
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [rule]});
    files.write(keys[0], config.to_string()).display().to_string()
}

async fn a_key_is_rotated() {
    let files = Sandbox::new().unwrap();
    let (old_file, new_file) = (configuration(&files, KEYS), configuration(&files, ["new", "old"]));
    let plane = &ControlPlane::builder().flag(format!("--encryption-provider-config={old_file}")).start().await;
    let second = &plane.add_server(&[&format!("--encryption-provider-config={new_file}")]).await;
    let (api, collection) = (plane.api(), paths::secrets("default"));
    let object = |n: u32| {
        let content = json!({"stringData": {"password": format!("p{n}")}, "immutable": n == 0});
        objects::object("v1", "Secret", &format!("s-{n}")).with(content)
    };
    api.create_all(&collection, (0..30).map(object)).await;
    api.create_crd(objects::crd("sealed.test", "Letter", &["v1"])).await;
    let letters = paths::namespaced("sealed.test/v1", "default", "letters");
    api.create(&letters, objects::object("sealed.test/v1", "Letter", "first")).await;
    second.api().until_exists(&format!("{letters}/first")).await;
    let before = contents(plane, &collection).await;
    let under = async |key: &str| {
        let stored = plane.etcd().values("/registry/se").await;
        stored.values().filter(|bytes| bytes.starts_with(format!("k8s:enc:aescbc:v1:{key}:").as_bytes())).count()
    };
    let run = async |server: &ApiServer, args: &[&str], code, says: &str| {
        let kubeconfig = format!("--kubeconfig={}", server.kubeconfig().display());
        let output = expect(start(&kubeconfig, &[args, &[SHORT_WAIT]].concat()), code, says).await;
        assert!(!KEYS.iter().any(|key| output.contains(&secret(key))), "{output}");
        output
    };
    let (first, expect_new) = (plane.server(), &*format!("--expect-config={new_file}"));

    let output = run(first, &["secrets"], 1, "nothing needed a new key").await;
    if api.minor_version().await < 34 {
        run(second, &[expect_new], 1, "a server does not report its configuration").await;
        run(second, &[expect_new, "--vouch-for=all"], 0, "2 of 2 resources are migrated").await;
        return assert_eq!(under("new").await, 31);
    }
    assert!(output.contains(r#"30 already current, 0 deleted meanwhile, 0 refused; encrypted with aescbc key "old""#));
    run(first, &[expect_new], 1, "give every API server exactly that file").await;
    run(second, &["secrets", &format!("--check-server={}", first.url())], 1, "the 2 API servers differ").await;
    assert_eq!(under("old").await, 31);

    add_unreachable_server(api, "far").await;
    let output = run(second, &["secrets"], 1, "another API server, far, could not be checked").await;
    assert!(output.contains("--vouch-for=far") && under("old").await == 31);
    an_unverified_server_gets_no_request(plane, second).await;

    let output = run(second, &["secrets", "--vouch-for=far"], 0, "secrets: 30 rewritten, 0 already current").await;
    assert!(output.contains(r#"encrypted with aescbc key "new""#) && output.contains("NOT checked: far"), "{output}");
    assert_eq!(contents(plane, &collection).await, before);
    let output = run(second, &[expect_new, "--vouch-for=far"], 0, "letters.sealed.test: 1 rewritten").await;
    assert!(output.contains("secrets: 0 rewritten, 30 already current"), "{output}");
    assert_eq!((under("old").await, under("new").await), (0, 31));
    run(second, &["*.sealed.test", "--vouch-for=far"], 1, "nothing needed a new key").await;
    run(second, &["*.sealed.test", "--ignore-encryption"], 0, "1 already current").await;

    // Only the second server's watch cache has read a Parcel, which its metrics do not attribute to the resource.
    api.create_crd(objects::crd("sealed.test", "Parcel", &["v1", "v2"])).await;
    let parcels = paths::namespaced("sealed.test/v1", "default", "parcels");
    api.create(&parcels, objects::object("sealed.test/v1", "Parcel", "first")).await;
    second.api().until_exists(&parcels).await;
    run(second, &["parcels.sealed.test", "--dry-run"], 1, "far, could not be checked").await;
    run(second, &["namespaces"], 1, "far, could not be checked").await;
    run(second, &["namespaces", "--vouch-for=far"], 0, "; not encrypted; other API servers were NOT checked").await;
    run(second, &["secrets", "--expect-kms-key-id=2"], 1, "to ask their KMS plugins").await;
}

/// It is only an identity Lease.
pub(crate) async fn add_unreachable_server(api: &Api, host: &str) {
    let lease = objects::object("coordination.k8s.io/v1", "Lease", &format!("apiserver-{host}"))
        .label("apiserver.kubernetes.io/identity", "kube-apiserver")
        .label("kubernetes.io/hostname", host)
        .spec(json!({"renewTime": objects::now().replace('Z', ".000000Z"), "leaseDurationSeconds": 3600}));
    api.create(&paths::leases("kube-system"), lease).await;
}

async fn an_unverified_server_gets_no_request(plane: &ControlPlane, second: &ApiServer) {
    let proxy = Proxy::start(plane).await;
    let mut config: Value = serde_json::from_slice(&std::fs::read(second.kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"] = json!({"server": second.url(), "insecure-skip-tls-verify": true});
    let flag = format!("--kubeconfig={}", plane.sandbox().write("unverified", config.to_string()).display());
    let command = start(&flag, &["secrets", &format!("--check-server={}", proxy.url())]);
    expect(command, 1, "the kubeconfig verifies no certificate").await;
    assert_eq!(proxy.count(&When::get("*")), 0);
}

/// The CRD changes through the first server, and the migration goes through the second.
async fn both_servers_may_write_during_a_migration(plane: &ControlPlane) {
    let second = plane.add_server(&[]).await;
    let kind = Kind::stale(plane, "Shared", 40).await;
    second.api().until_exists(&kind.path("o-000")).await;
    let command = start(&format!("--kubeconfig={}", second.kubeconfig().display()), &[&kind.name()]);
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
