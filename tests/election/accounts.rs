//! `--use-service-account-credentials`, with the roles that Kubernetes ships.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use testbed::{
    ControlPlane, Proxy, When,
    objects::{self, Edit},
    paths,
};

use super::rig::{EAGER, Scene};

scenarios! {
    a_controller_writes_as_its_account_and_renews_the_token,
}

const ACCOUNT: &str = "ttl-after-finished-controller";

fn subject(bearer: &str) -> Value {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(bearer.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice::<Value>(&claims).unwrap()["sub"].take()
}

async fn a_controller_writes_as_its_account_and_renews_the_token(plane: &ControlPlane) {
    let (api, scene) = (plane.api(), Scene::new(plane, "accounts").await);
    let flags = ["--controllers=ttl-after-finished", "--use-service-account-credentials", "-v=9"];
    let replica = scene.replica(Proxy::start(plane).await, EAGER, &flags);
    let jobs = paths::namespaced("batch/v1", scene.name, "jobs");
    let expire = async |name| {
        api.create(&jobs, objects::job(name).with(json!({"spec": {"ttlSecondsAfterFinished": 0}}))).await;
        api.complete_job(scene.name, name).await;
        api.until(&format!("{jobs}/{name}"), "is being deleted", objects::is_deleting).await;
        let delete = replica.proxy.seen(&When::delete(&format!("{jobs}/{name}"))).pop().unwrap();
        delete.header("authorization").unwrap().trim_start_matches("Bearer ").to_owned()
    };

    let token = expire("first").await;
    assert_eq!(subject(&token), format!("system:serviceaccount:kube-system:{ACCOUNT}"));
    assert!(!replica.process.log().contains(&token));
    let as_process = [When::watch("*/jobs"), When::any("*/leases*")].map(|when| replica.proxy.seen(&when)).concat();
    assert!(as_process.iter().all(|seen| seen.header("authorization").is_none_or(|header| !header.contains(&token))));

    // The server refuses a token whose account is gone.
    api.delete(&format!("/api/v1/namespaces/kube-system/serviceaccounts/{ACCOUNT}")).await;
    replica.proxy.inject(When::get("*/jobs/second").times(1), testbed::Fault::Status(401));
    assert_ne!(expire("second").await, token);
}
