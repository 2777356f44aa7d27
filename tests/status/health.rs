//! What runs now.

use serde_json::json;
use testbed::{
    ControlPlane, Port, Process,
    objects::{self, Edit, items},
    paths, until,
};

use super::rig::{MANAGER, SCHEDULER, add_pod, ask, checks, lease, run, snapshot, this_host};
use crate::support::BINARY;

scenarios! {
    stock_and_sternpost_are_told_apart_and_both_are_well,
    a_holder_that_lacks_a_permission_and_a_replica_without_a_lease_are_problems,
    each_problem_comes_with_its_next_step,
    what_cannot_be_seen_is_not_health,
}

async fn until_well_under(plane: &ControlPlane, program: &str) {
    until(&format!("{program} holds both Leases"), async || {
        let (code, answer) = ask(plane.kubeconfig(), "");
        assert!(!checks(&answer["problems"]).contains(&"permissions"), "{:#}", answer["problems"]);
        let programs = Vec::from_iter(items(&answer["leases"]).iter().map(|lease| &lease["program"]));
        if code == 0 && programs == [program; 2] { Ok(()) } else { Err(answer.to_string()) }
    })
    .await;
}

async fn stock_and_sternpost_are_told_apart_and_both_are_well(plane: &ControlPlane) {
    let kubeconfig = |component| plane.kubeconfig_for(&format!("system:{component}")).display().to_string();
    let (files, ca) = (plane.sandbox(), plane.authority().own());
    let [certificate, key] = [("ca.crt", ca.certificate), ("ca.key", ca.key)].map(|(name, pem)| files.write(name, pem));
    let (certificate, key) = (certificate.display(), key.display());
    let every_controller = format!(
        "--use-service-account-credentials --allocate-node-cidrs --cluster-cidr=10.244.0.0/16 \
         --service-account-private-key-file={key} --cluster-signing-cert-file={certificate} \
         --cluster-signing-key-file={key} --controllers=*,bootstrapsigner,tokencleaner"
    );
    let ours = [(MANAGER, &*every_controller), (SCHEDULER, "")].map(|(component, flags)| {
        let flags = Vec::from_iter(flags.split_whitespace().chain(["--secure-port=0"]));
        Process::run(BINARY, [component, "--kubeconfig", &kubeconfig(component)].iter().chain(&flags))
    });
    until_well_under(plane, "sternpost").await;
    for process in &ours {
        process.terminate().await;
    }
    until("no one leads", async || checks(&ask(plane.kubeconfig(), "").1["problems"]) == ["runs-nowhere"; 2]).await;

    // The pod stands for a manager with every controller, which would be slow to start.
    add_pod(plane, MANAGER, &this_host(), &format!("--kubeconfig={}", kubeconfig(MANAGER))).await;
    let elect = ["--leader-elect=true"];
    let _stock = (plane.run_controller_manager("ttl", &elect), plane.run_scheduler(&elect));
    until_well_under(plane, "stock").await;
    let (_, answer) = ask(plane.kubeconfig(), "");
    assert!(items(&answer["certificates"]).iter().any(|it| it["name"] == kubeconfig(MANAGER)), "{answer}");
}

async fn a_holder_that_lacks_a_permission_and_a_replica_without_a_lease_are_problems(plane: &ControlPlane) {
    let rule = |group, resource, verbs: &str| json!({"apiGroups": [group], "resources": [resource], "verbs": Vec::from_iter(verbs.split(' '))});
    let rules = [
        rule("coordination.k8s.io", "leases", "get watch create update"),
        rule("", "nodes", "list watch"),
        rule("batch", "jobs", "get delete"),
    ];
    plane.grant("short", json!(rules)).await;
    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig_for("short").display());
    let _holder = Process::run(BINARY, ["--controllers=ttl,ttl-after-finished", "--secure-port=0", &kubeconfig]);
    let answer = until("the holder is judged", async || {
        let (_, answer) = ask(plane.kubeconfig(), "");
        if checks(&answer["problems"]) == ["permissions"] { Ok(answer) } else { Err(answer.to_string()) }
    })
    .await;
    let lacking = ["list jobs in the group batch", "patch nodes", "watch jobs in the group batch"];
    assert_eq!(answer["problems"][0]["objects"], json!(lacking), "{answer}");

    let namespace = plane.api().create_namespace("beside").await;
    let mut pod = objects::pod("sternpost-a");
    pod["spec"]["containers"][0]["args"] = json!(["--controllers=ttl", "--leader-elect=false"]);
    plane.api().create(&paths::pods(namespace), pod).await;
    plane.api().patch_status(&paths::pod(namespace, "sternpost-a"), json!({"phase": "Running"})).await;
    let (_, answer) = ask(plane.kubeconfig(), &format!("-n {namespace}"));
    assert_eq!(checks(&answer["problems"]), ["runs-twice", "permissions"], "{answer}");
}

async fn each_problem_comes_with_its_next_step(plane: &ControlPlane) {
    add_pod(plane, MANAGER, "n1", "--controllers=*,-job,-attachdetach --kubeconfig=/etc/manager.conf").await;
    let evidence = "kube-controller-manager attached \u{1b}[2Jdisk";
    let leases = [
        lease(MANAGER, "n1_id"),
        lease(SCHEDULER, "n2_id_sternpost"),
        lease("sternpost-ttl", "n2_id_sternpost"),
        lease("sternpost-attach-detach", "n2_id_sternpost").annotation("sternpost/second-controller", evidence),
        lease("sternpost-second", "n3_id").spec(json!({"renewTime": "2020-01-01T00:00:00.000000Z"})),
    ];
    plane.api().create_all(&paths::leases("kube-system"), leases).await;
    let record = objects::config_map("sternpost-orphaned").with(json!({"data": {"widgets.example.test": "a\nb\n"}}));
    plane.api().create(&paths::config_maps("kube-system"), record).await;
    snapshot(plane, "problems", "").await;

    let spec = json!({
        "group": "dead.example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "absent"},
    });
    let dead = objects::object("apiregistration.k8s.io/v1", "APIService", "v1.dead.example.test").spec(spec);
    plane.api().create("/apis/apiregistration.k8s.io/v1/apiservices", dead).await;
    plane.api().delete(&paths::lease("kube-system", "sternpost-second")).await;
    let is_reported =
        async || ask(plane.kubeconfig(), "").1["problems"][0]["objects"] == json!(["v1.dead.example.test"]);
    until("the failing API is reported", is_reported).await;
}

async fn what_cannot_be_seen_is_not_health(plane: &ControlPlane) {
    snapshot(plane, "managed", "").await;
    let stranger = plane.kubeconfig_for("stranger");
    let (code, answer) = ask(&stranger, "");
    assert_eq!((code, checks(&answer["unseen"])), (2, vec!["controllers", "leases", "orphans"]), "{answer}");
    assert!(answer["ok"] == false && answer["leases"].is_null() && answer["problems"] == json!([]), "{answer}");
    for kubeconfig in [&*stranger, plane.kubeconfig()] {
        let (code, answer) = ask(kubeconfig, "--preflight");
        assert!(code == 2 && checks(&answer["unseen"]).contains(&"flags"), "{answer}");
    }

    let silent = lease("sternpost-ttl", "n1_id_sternpost").annotation("sternpost/holder", "");
    plane.api().create(&paths::leases("kube-system"), silent).await;
    assert!(checks(&ask(plane.kubeconfig(), "").1["unseen"]).contains(&"permissions"));

    let closed = Port::reserve();
    let address = format!("https://127.0.0.1:{}", closed.number());
    let (code, err, out) = run(plane.kubeconfig(), &format!("--server={address}"));
    assert!(code == 2 && out.is_empty() && err.contains(&address), "{err}{out}");
}
