use serde_json::{Value, json};
use simulator::Cluster;

use super::*;
use crate::fixtures::*;

const PUBLISHED: &str = "/api/v1/namespaces/team/configmaps/kube-root-ca.crt";

fn with_namespace() -> Cluster {
    let cluster = cluster();
    cluster.create("/api/v1/namespaces", named("team")).unwrap();
    cluster
}

#[tokio::test(start_paused = true)]
async fn the_bundle_is_restored_and_nothing_else_is_lost() {
    let pki = Pki::new(P256);
    let bundle = format!("a comment\r\n{}", String::from_utf8(pki.read("crt")).unwrap());
    pki.write("bundle", &bundle);
    for seed in 0..5 {
        let cluster = with_namespace();
        let leader =
            tokio::spawn(start(&faulty(&cluster, seed), &Options { root_ca_file: pki.flag("bundle") }).unwrap());
        seconds(60).await;
        cluster.delete(PUBLISHED, json!({})).unwrap();
        seconds(60).await;
        cluster.patch(PUBLISHED, json!({"metadata": {"labels": {"a": "b"}}, "future": 1})).unwrap();
        let undescribed = json!({"metadata": {"annotations": {DESCRIPTION_ANNOTATION: ""}}});
        for harm in
            [json!({"data": {KEY: "forged"}}), json!({"data": {"more": ""}}), json!({"data": null}), undescribed]
        {
            cluster.patch(PUBLISHED, harm).unwrap();
            seconds(60).await;
            let Value::Object(found) = cluster.get(PUBLISHED).unwrap() else { panic!() };
            assert_eq!((&found["data"], &found["future"]), (&json!({KEY: bundle}), &json!(1)), "seed {seed}");
            assert_eq!(found["metadata"]["annotations"][DESCRIPTION_ANNOTATION], DESCRIPTION);
            assert_eq!(found["metadata"]["labels"]["a"], "b");
        }
        let reworded = json!({"metadata": {"annotations": {DESCRIPTION_ANNOTATION: "ours"}}});
        let reworded = cluster.patch(PUBLISHED, reworded).unwrap();
        seconds(60).await;
        assert_eq!(cluster.get(PUBLISHED).unwrap(), reworded);
        leader.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_bundle_pods_can_start_and_no_bundle_is_erased() {
    let cluster = with_namespace();
    tokio::spawn(start(&context(&cluster), &Options::default()).unwrap());
    seconds(5).await;
    assert_eq!(cluster.get(PUBLISHED).unwrap()["data"], json!({KEY: ""}));
    let theirs = cluster.patch(PUBLISHED, json!({"data": {KEY: "theirs"}})).unwrap();
    seconds(60).await;
    assert_eq!(cluster.get(PUBLISHED).unwrap(), theirs);
}

#[test]
fn a_file_that_cannot_be_published_is_refused_by_name() {
    let pki = Pki::new(P256);
    pki.write("both", [pki.read("crt"), pki.read("key")].concat());
    pki.write("empty", "");
    pki.write("damaged", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    for (file, cause) in [("both", "private key"), ("empty", "no PEM"), ("damaged", "is damaged"), ("lost", "No such")]
    {
        let error = format!("{:#}", Options { root_ca_file: pki.flag(file) }.check().unwrap_err());
        assert!(error.starts_with("--root-ca-file /") && error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_the_publisher() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    for context in shadow_and_live(&cluster) {
        tokio::spawn(start(&context, &Options { root_ca_file: pki.flag("crt") }).unwrap());
    }
    seconds(5).await;
    cluster.create("/api/v1/namespaces", named("team")).unwrap();
    seconds(100).await;
    cluster.patch(PUBLISHED, json!({"data": {KEY: "forged"}})).unwrap();
    seconds(100).await;
    assert_shadow_agreed("root-ca-certificate-publisher", 2);
}
