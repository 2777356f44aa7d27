//! Certificates and CAs change under a running server.

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::json;
use testbed::{Authority, ControlPlane, until};

use super::rig::{CONFIG_MAP, Caller, Server, certified_by, delegating_to, flag};

scenarios! {
    renewed_files_take_effect,
    the_clusters_client_ca_is_followed,
}

fn master(server: &Server, trusting: &Authority, signer: &Authority) -> Caller {
    server.caller(trusting, Some(&signer.client("someone", Some("system:masters"))))
}

async fn renewed_files_take_effect(plane: &ControlPlane) {
    let (old, new) = (plane.authority(), &Authority::generate());
    let bundle = plane.sandbox().write("client-cas.crt", old.pem());
    let server = Server::start(plane, &[flag("client-ca-file", &bundle)]).await;
    let (before, after) = (master(&server, old, old), master(&server, old, new));
    assert_eq!((before.get("/metrics").await.status, after.get("/metrics").await.status), (200, 401));

    std::fs::write(&bundle, new.pem()).unwrap();
    until("the new CA is trusted", async || after.get("/metrics").await.status == 200).await;
    assert_eq!(before.get("/metrics").await.status, 401, "an open connection outlives its CA");

    server.files.write("serving.crt", new.server().certificate);
    until("half a renewal is reported, and the old pair still serves", async || {
        assert_eq!(server.caller(old, None).get("/livez").await.status, 200);
        server.process.log().contains("the key does not belong to the certificate")
    })
    .await;
    certified_by(new, &server.files);
    until("the new pair serves", async || server.caller(new, None).try_get("/livez", &[]).await).await;

    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.not_after = date_time_ymd(2100, 1, 1);
    server.files.write("serving.key", key.serialize_pem());
    let file = server.files.write("serving.crt", params.self_signed(&key).unwrap().pem());
    let line = format!("sternpost_serving_certificate_expiration_timestamp_seconds{{file={file:?}}} 4102444800\n");
    until("a scraper that stays connected sees the expiry", async || after.get("/metrics").await.body.contains(&line))
        .await;
}

async fn the_clusters_client_ca_is_followed(plane: &ControlPlane) {
    let server = Server::start(plane, &delegating_to(plane.kubeconfig())).await;
    let added = Authority::generate();
    let caller = master(&server, plane.authority(), &added);
    assert_eq!(caller.get("/metrics").await.status, 401);
    let bundle = plane.authority().pem() + &added.pem();
    plane.api().patch(CONFIG_MAP, json!({"data": {"client-ca-file": bundle}})).await;
    until("the added CA is trusted", async || caller.get("/metrics").await.status == 200).await;
}
