//! Requests from their creation to their deletion.

use features::Features;

use super::*;

const USAGES: &str = "digital signature,client auth";

fn by(mut csr: Value, user: &str, allowed: &str) -> Value {
    (csr["spec"]["username"], csr["spec"]["groups"]) = (user.into(), json!([allowed]));
    csr
}

/// A request, whether it keeps its signer's rules, and whether it needs no person.
fn random_request(name: &str, random: &mut fastrand::Rng) -> (Value, bool, bool) {
    let mut usually =
        |usual, others: &[&'static str]| if random.u8(..5) == 0 { *random.choice(others).unwrap() } else { usual };
    let (signer, groups) =
        (usually(KUBELET, &[CLIENT, SERVING]), usually("system:nodes", &["system:nodes,system:masters"]));
    let (common_name, host) = (usually("system:node:a", &["admin"]), usually("", &["kubernetes"]));
    let purpose = usually("client auth", &["server auth", "client auth,server auth"]);
    let (user, allowed) =
        (usually("system:node:a", &["system:node:b"]), usually("selfnodeclient", &["nodeclient", ""]));

    let names = if host.is_empty() { Vec::new() } else { alt_names(&[(DNS, host.as_bytes())]) };
    let request = request(&subject(&Vec::from_iter(groups.split(',')), common_name), &names);
    let is_node = groups == "system:nodes" && common_name != "admin";
    let is_valid = match signer {
        KUBELET => is_node && host.is_empty() && purpose == "client auth",
        SERVING => is_node && !host.is_empty() && purpose == "server auth",
        _ => purpose == "client auth",
    };
    let is_allowed = allowed == "nodeclient" || (allowed == "selfnodeclient" && user == common_name);
    let csr = by(csr(name, signer, &format!("digital signature,{purpose}"), request), user, allowed);
    (csr, is_valid, is_valid && signer == KUBELET && is_allowed)
}

/// Names are used again, so a stale decision could land on another request.
#[tokio::test(start_paused = true)]
async fn nothing_is_approved_or_signed_outside_the_rules() {
    let ca = Pki::new(P256);
    for seed in 0..30 {
        let (cluster, mut random) = (cluster_of_today(), fastrand::Rng::with_seed(seed));
        let lead = |seed| {
            let context = reviewing(&cluster, FAULTS, seed);
            [tokio::spawn(approver::start(&context)), tokio::spawn(signer::start(&context, &options(&ca)).unwrap())]
        };
        let (mut leader, mut truths) = (lead(seed), std::collections::HashMap::new());
        for step in 0..25 {
            let name = random.u8(..5).to_string();
            _ = cluster.delete(&format!("{CSRS}/{name}"), json!({}));
            let (csr, is_valid, is_automatic) = random_request(&name, &mut random);
            let uid = cluster.create(CSRS, csr).unwrap()["metadata"]["uid"].to_string();
            let verdict = random.choice(["", "", "Approved", "Denied"]).unwrap();
            if !verdict.is_empty() {
                decide(&cluster, &name, verdict);
            }
            let is_automatic = is_automatic && verdict.is_empty();
            truths.insert(uid, (is_automatic, is_valid && (is_automatic || verdict == "Approved")));
            if step % 10 == 9 {
                std::mem::replace(&mut leader, lead(seed + step)).iter().for_each(|task| task.abort());
            }
            seconds(random.u64(..2)).await;
        }
        seconds(120).await;
        leader.iter().for_each(|task| task.abort());

        let outcome = |csr: &Value| {
            let is_automatic = condition(&csr["status"], "Approved").is_some_and(|it| it["reason"] == "AutoApproved");
            (is_automatic, csr["status"]["certificate"].is_string())
        };
        let truth = |csr: &Value| truths[&csr["metadata"]["uid"].to_string()];
        assert!(cluster.list(CSRS).iter().all(|csr| outcome(csr) == truth(csr)), "seed {seed}");
        for (old, new) in cluster.history().into_iter().filter_map(|change| change.old.zip(change.new)) {
            let ((is_automatic, is_issued), (may_be_automatic, may_be_issued)) = (outcome(&new), truth(&new));
            assert!(is_automatic <= may_be_automatic && is_issued <= may_be_issued, "seed {seed}: {new}");
            assert!(!outcome(&old).1, "seed {seed}: an issued request was changed");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn requests_are_deleted_when_they_are_due_and_shadows_agree() {
    let (cluster, ca) = (cluster_of_today(), Pki::new(P256));
    let [shadow, live] = shadow_and_live(&cluster);
    for context in [&shadow, &live] {
        tokio::spawn(cleaner::start(context, Features::default()));
        tokio::spawn(signer::start(context, &options(&ca)).unwrap());
    }
    tokio::spawn(approver::start(&shadow));
    tokio::spawn(approver::start(&reviewing(&cluster, Faults::default(), 0)));
    seconds(5).await;
    let asked = request(&node(), &[]);
    let mut brief = by(csr("brief", KUBELET, USAGES, &asked), "joining", "nodeclient");
    brief["spec"]["expirationSeconds"] = 600.into();
    cluster.create(CSRS, brief).unwrap();
    for (name, signer, verdict) in [
        ("denied", CLIENT, "Denied"),
        ("failed", "foreign", "Failed"),
        ("issued", CLIENT, "Approved"),
        ("unsigned", "foreign", "Approved"),
    ] {
        cluster.create(CSRS, csr(name, signer, USAGES, &asked)).unwrap();
        decide(&cluster, name, verdict);
    }
    cluster.create(CSRS, csr("pending", CLIENT, USAGES, &asked)).unwrap();
    for (minutes, left) in [
        (9, "brief denied failed issued pending unsigned"),
        (2, "denied failed issued pending unsigned"),
        (48, "denied failed issued pending unsigned"),
        (2, "pending unsigned"),
        (23 * 60 - 2, "pending unsigned"),
        (2, "unsigned"),
    ] {
        seconds(minutes * 60).await;
        assert_eq!(names(&cluster, CSRS).join(" "), left);
    }
    for (controller, times) in [("approving", 1), ("signing", 2), ("cleaner", 5)] {
        assert_shadow_agreed(&format!("certificatesigningrequest-{controller}"), times);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_approved_unseen_is_not_cleaned() {
    let cluster = cluster();
    cluster.create(CSRS, csr("r", CLIENT, USAGES, "")).unwrap();
    seconds(24 * 3600 - 100).await;
    tokio::spawn(cleaner::start(&lagging(&cluster), Features::default()));
    seconds(99).await;
    decide(&cluster, "r", "Approved");
    seconds(600).await;
    assert_eq!(names(&cluster, CSRS), ["r"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_approved_on_the_last_day_of_time_is_signed_and_cleaned() {
    let ca = Pki::new(P256);
    let cluster = with_signer(&options(&ca));
    tokio::spawn(cleaner::start(&context(&cluster), Features::default()));
    cluster.create(CSRS, csr("r", CLIENT, USAGES, request(&node(), &[]))).unwrap();
    let approval = json!({"type": "Approved", "status": "True", "lastUpdateTime": "9999-12-31T23:59:59Z"});
    cluster.patch(&format!("{CSRS}/r/approval"), json!({"status": {"conditions": [approval]}})).unwrap();
    seconds(5).await;
    verified(&ca, &status(&cluster, "r"));
    seconds(49 * 3600).await;
    assert!(cluster.list(CSRS).is_empty());
}

#[tokio::test(start_paused = true)]
async fn newer_releases_give_a_signer_a_day_from_the_approval() {
    let cluster = cluster();
    cluster.create(CSRS, csr("r", "foreign", USAGES, "")).unwrap();
    tokio::spawn(cleaner::start(&context(&cluster), Features::of(features::NEWEST)));
    seconds(3600).await;
    decide(&cluster, "r", "Approved");
    for (wait, left) in [(24 * 3600 - 5, 1), (10, 0)] {
        seconds(wait).await;
        assert_eq!(cluster.list(CSRS).len(), left);
    }
}
