use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use model::{Encoding, Record};
use serde_json::{Value, json};
use simulator::Cluster;

use super::{cleaner, signer, token::BootstrapToken};
use crate::fixtures::*;

const TOKENS: &str = "/api/v1/namespaces/kube-system/secrets";
const MAPS: &str = "/api/v1/namespaces/kube-public/configmaps";
const INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const SECRET: &str = "0123456789abcdef";

fn token(id: &str, changes: &[(&str, &str)]) -> Value {
    let data = [("token-id", id), ("token-secret", SECRET), ("usage-bootstrap-signing", "true")];
    let data: Value = data.iter().chain(changes).map(|(key, value)| (*key, encoded(value))).collect();
    json!({"metadata": {"name": format!("bootstrap-token-{id}")}, "type": "bootstrap.kubernetes.io/token", "data": data})
}

fn with_cluster_info() -> Cluster {
    let (cluster, data) = (cluster(), json!({"kubeconfig": "first", "more": "kept", "jws-kubeconfig-gone00": "stale"}));
    cluster.create(MAPS, json!({"metadata": {"name": "cluster-info"}, "data": data})).unwrap();
    cluster
}

fn signers(cluster: &Cluster) -> Vec<String> {
    let info = cluster.get(INFO).unwrap();
    info["data"]
        .as_object()
        .unwrap()
        .keys()
        .filter_map(|key| Some(key.strip_prefix("jws-kubeconfig-")?.into()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn well_formed_tokens_sign_until_they_expire_even_without_the_cleaner() {
    let (cluster, pki) = (with_cluster_info(), Pki::new(P256));
    for token in [
        token("always", &[]),
        token("moment", &[("expiration", "2030-01-10T12:05:00Z")]),
        token("lapsed", &[("expiration", "2030-01-10T11:59:59Z")]),
        token("garble", &[("expiration", "soon")]),
        token("silent", &[("usage-bootstrap-signing", "True")]),
        token("hollow", &[("token-secret", "")]),
        token("forged", &[("token-id", "always")]),
        token("too-long", &[]),
    ] {
        cluster.create(TOKENS, token).unwrap();
    }
    cluster.create(SECRETS, token("tenant", &[])).unwrap();
    tokio::spawn(signer::start(&faulty(&cluster, 1)));
    seconds(100).await;
    assert_eq!(signers(&cluster), ["always", "moment"]);

    cluster.patch(INFO, json!({"data": {"kubeconfig": "second"}})).unwrap();
    seconds(100).await;
    cluster
        .patch(&format!("{TOKENS}/bootstrap-token-always"), json!({"data": {"token-secret": encoded("new")}}))
        .unwrap();
    seconds(50).await;
    let header = BASE64.encode(r#"{"alg":"HS256","kid":"always"}"#);
    pki.write("message", format!("{header}.{}", BASE64.encode("second")));
    pki.openssl("dgst -sha256 -hmac new -binary -out signature message");
    let data = cluster.get(INFO).unwrap()["data"].take();
    assert_eq!(data["jws-kubeconfig-always"], format!("{header}..{}", BASE64.encode(pki.read("signature"))));
    assert_eq!(data["more"], "kept");
    seconds(100).await;
    assert_eq!(signers(&cluster), ["always"]);
}

#[tokio::test(start_paused = true)]
async fn tokens_are_deleted_when_they_expire_and_shadows_agree() {
    let cluster = with_cluster_info();
    for context in shadow_and_live(&cluster) {
        tokio::spawn(cleaner::start(&context));
        tokio::spawn(signer::start(&context));
    }
    seconds(5).await;
    for (id, expiry) in
        [("always", ""), ("garble", "soon"), ("latest", "9999-12-31T23:59:59Z"), ("moment", "2030-01-10T14:00:00Z")]
    {
        cluster.create(TOKENS, token(id, &[("expiration", expiry)])).unwrap();
        seconds(1).await;
    }
    let left = || names(&cluster, TOKENS).join(" ").replace("bootstrap-token-", "");
    seconds(7190).await;
    assert_eq!(left(), "always latest moment");
    seconds(100).await;
    assert_eq!(left(), "always latest");
    assert_shadow_agreed("token-cleaner", 2);
    assert_shadow_agreed("bootstrap-signer", 5);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_was_renewed_unseen_is_kept() {
    let cluster = cluster();
    cluster.create(TOKENS, token("abcdef", &[("expiration", "2030-01-10T12:01:00Z")])).unwrap();
    tokio::spawn(cleaner::start(&lagging(&cluster)));
    seconds(59).await;
    cluster.patch(&format!("{TOKENS}/bootstrap-token-abcdef"), json!({"data": {"expiration": null}})).unwrap();
    seconds(600).await;
    assert_eq!(cluster.list(TOKENS).len(), 1);
}

#[test]
fn a_record_shows_nothing_of_the_secret() {
    let [one, other] = [SECRET, "another"].map(|secret| {
        let token = token("abcdef", &[("token-secret", secret)]).to_string();
        BootstrapToken::decode(Encoding::Json, token.as_bytes()).unwrap().record
    });
    assert!(one != other && format!("{one:?}") == format!("{other:?}"), "{one:?}");
}
