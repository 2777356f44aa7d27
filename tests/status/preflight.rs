//! Whether a cluster can switch.

use serde_json::json;
use testbed::{
    ControlPlane, Proxy, When,
    objects::{self, Edit},
    paths,
};

use super::rig::{MANAGER, SCHEDULER, add_pod, ask, checks, snapshot, this_host};
use crate::support::{nobody, scheduler_config};

scenarios! {
    kubeadms_flags_and_the_stock_roles_pass_and_nothing_is_written,
    each_obstacle_is_named,
}

async fn kubeadms_flags_and_the_stock_roles_pass_and_nothing_is_written(plane: &ControlPlane) {
    let (files, ca) = (plane.sandbox(), plane.authority().own());
    let [certificate, key] =
        [("signer.crt", ca.certificate), ("signer.key", ca.key)].map(|(name, pem)| files.write(name, pem));
    let (certificate, key) = (certificate.display(), key.display());
    let flags = format!(
        "--controllers=*,bootstrapsigner,tokencleaner --use-service-account-credentials=true --leader-elect=true \
         --allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16 --cluster-name=kubernetes --bind-address=127.0.0.1 \
         --root-ca-file={certificate} --service-account-private-key-file={key} \
         --cluster-signing-cert-file={certificate} --cluster-signing-key-file={key}"
    );
    add_pod(plane, MANAGER, &this_host(), &flags).await;
    add_pod(plane, SCHEDULER, "elsewhere", "--config=/etc/scheduler.yaml").await;
    let (code, answer) = ask(plane.kubeconfig(), "--preflight");
    assert_eq!(
        (code, checks(&answer["problems"]), checks(&answer["unseen"])),
        (2, vec![], vec!["flags"]),
        "{answer:#}"
    );

    let proxy = Proxy::start(plane).await;
    let (kubeconfig, config) = (proxy.kubeconfig().to_owned(), scheduler_config(files, json!({})));
    let asked = tokio::task::spawn_blocking(move || ask(&kubeconfig, &format!("--preflight {config}")));
    let (code, answer) = asked.await.unwrap();
    assert_eq!((code, &answer["warnings"]), (0, &json!([])), "{answer:#}");
    let reviews = proxy.count(&When::post("*/subjectaccessreviews"));
    assert!(reviews > 100 && proxy.count(&When::write("*")) == reviews, "{reviews}");

    let config =
        scheduler_config(files, json!({"profiles": [{"plugins": {"filter": {"enabled": [{"name": "Own"}]}}}]}));
    let (code, answer) = ask(plane.kubeconfig(), &format!("--preflight {config}"));
    assert!(code == 1 && answer["problems"][0]["message"].to_string().contains("Own"), "{answer:#}");
}

/// It edits a stock role, so it has a control plane of its own.
async fn each_obstacle_is_named() {
    let plane = &ControlPlane::start().await;
    let api = plane.api();
    let flags = "--use-service-account-credentials --enable-leader-migration --feature-gates=JobManagedBy=false";
    add_pod(plane, MANAGER, "n1", flags).await;
    add_pod(plane, SCHEDULER, "n1", "").await;
    let kubeadm = "scheduler:\n  extraArgs:\n  - {name: unheard-of, value: x}\n";
    let kubeadm = objects::config_map("kubeadm-config").with(json!({"data": {"ClusterConfiguration": kubeadm}}));
    api.create(&paths::config_maps("kube-system"), kubeadm).await;
    api.delete(&format!("{}/system:controller:ttl-controller", paths::CLUSTER_ROLE_BINDINGS)).await;

    let flex = json!({"name": "data", "flexVolume": {"driver": "example.test/disk"}});
    api.create(&paths::pods("default"), objects::pod("flex").spec(json!({"volumes": [flex]}))).await;
    let recycled = objects::volume_from("recycled", json!({"nfs": {"server": "files.test", "path": "/"}}));
    api.create(paths::VOLUMES, recycled.spec(json!({"persistentVolumeReclaimPolicy": "Recycle"}))).await;
    let living = objects::owner(&api.create(&paths::deployments("default"), objects::deployment("web", 0)).await);
    let dependents = [
        objects::config_map("left").owners([nobody("apps/v1beta2", "Deployment")]),
        objects::config_map("owned").owners([living.with(json!({"apiVersion": "apps/v1beta2"}))]),
        objects::config_map("unknown").owners([nobody("gone.test/v1", "Widget")]),
    ];
    api.create_all(&paths::config_maps("default"), dependents).await;
    snapshot(plane, "obstacles", "--preflight").await;
}
