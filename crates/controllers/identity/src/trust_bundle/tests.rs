use simulator::{Cluster, Faults, Interception};
use tokio::task::JoinHandle;

use super::*;
use crate::fixtures::*;

const BUNDLES: &str = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles";

fn serve(cluster: &Cluster) {
    cluster.add_to_discovery("certificates.k8s.io/v1beta1", "clustertrustbundles", "ClusterTrustBundle", false);
}

fn run(context: &Context, pki: &Pki) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(start(context, &Options { root_ca_file: pki.flag("crt") }).unwrap())
}

fn add(cluster: &Cluster, name: &str, signer: &str) {
    cluster.create(BUNDLES, json!({"metadata": {"name": name}, "spec": {"signerName": signer}})).unwrap();
}

fn expected_name(pki: &Pki) -> String {
    format!("kubernetes.io:kube-apiserver-serving:{}", &pki.openssl("dgst -sha256 -r crt")[..24])
}

#[tokio::test(start_paused = true)]
async fn each_leader_replaces_the_bundle_without_a_gap_whatever_is_lost() {
    let authorities = [Pki::new(P256), Pki::new(P256)];
    for seed in 0..5 {
        let cluster = cluster();
        serve(&cluster);
        add(&cluster, "foreign", "example.test/other");
        for pki in &authorities {
            let (leader, name) = (run(&faulty(&cluster, seed), pki), expected_name(pki));
            seconds(120).await;
            let path = format!("{BUNDLES}/{name}");
            cluster.patch(&path, json!({"spec": {"trustBundle": "forged", "future": 1}})).unwrap();
            seconds(120).await;
            assert_eq!(names(&cluster, BUNDLES), ["foreign", &name], "seed {seed}");
            let (bundle, pem) = (cluster.get(&path).unwrap(), String::from_utf8(pki.read("crt")).unwrap());
            assert_eq!(bundle["spec"], json!({"signerName": SIGNER, "trustBundle": pem, "future": 1}));
            assert_eq!(bundle["apiVersion"], "certificates.k8s.io/v1beta1");
            leader.abort();
        }
        let comings_and_goings = cluster.history().into_iter().filter(|it| it.old.is_none() || it.new.is_none());
        assert_eq!(Vec::from_iter(comings_and_goings.map(|it| it.new.is_some())), [true, true, true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_old_bundle_stays_while_the_new_is_refused() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    serve(&cluster);
    add(&cluster, "old", SIGNER);
    let client = cluster.intercepted_client(Faults::default(), 0, |request| {
        if request.method() == "POST" { Interception::Refuse(422, "Invalid") } else { Interception::Pass }
    });
    run(&Context::new(client), &pki);
    seconds(120).await;
    assert_eq!(names(&cluster, BUNDLES), ["old"]);
    assert!(metrics::encode().contains(r#"clustertrustbundle_publisher_sync_total{code="422"}"#));
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_the_api_and_a_shadow_agrees() {
    let (cluster, pki) = (cluster(), Pki::new(P256));
    shadow_and_live(&cluster).iter().for_each(|context| drop(run(context, &pki)));
    seconds(100).await;
    assert!(cluster.history().is_empty());
    serve(&cluster);
    seconds(60).await;
    add(&cluster, "old", SIGNER);
    seconds(60).await;
    assert_eq!(names(&cluster, BUNDLES), [expected_name(&pki)]);
    assert_shadow_agreed("clustertrustbundle-publisher", 2);
}
