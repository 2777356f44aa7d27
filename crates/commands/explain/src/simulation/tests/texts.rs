//! The answers in words, at 80 columns.

use std::path::Path;

use super::*;

fn snapshot(name: &str, cluster: &[Value], manifests: &[Value], lines: &[&str]) {
    let mut transcript = String::new();
    for line in lines {
        let (out, yes) = run(cluster, manifests, line).unwrap();
        assert!(out.lines().all(|row| row.chars().count() <= 80), "{out}");
        let answer = Answer::of(cluster, manifests, line);
        let warnings =
            String::from_iter(items(&answer.0["warnings"]).iter().map(|it| format!("warning: {}\n", text(it))));
        transcript += &format!("$ sternpost {line}\n{warnings}{out}[exit {}]\n\n", u8::from(!yes));
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/simulation/tests/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &transcript).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == transcript, "{name} now reads:\n{transcript}");
}

fn shop() -> Vec<Value> {
    let mut disk = disk("data", "Delete");
    let zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]});
    disk[1] = disk[1].take().spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}}}));
    let db = running(&workload("StatefulSet", "db", 1).template(mounting("data")), "a");
    disk[0] = disk[0].take().owners([controller(&db[0])]);
    let web = running(&workload("Deployment", "web", 3), "aab");
    let settings = stored(objects::config_map("settings")).owners([objects::owner(&web[0]), objects::owner(&db[0])]);
    let backup = stored(objects::config_map("backup")).owners([controller(&web[1])]).finalizers(&["example.test/keep"]);
    let policies = [budget("web", json!({"maxUnavailable": 1})), quota(json!({"cpu": "8"}))];
    let job = running(&workload("Job", "report", 1).spec(json!({"backoffLimit": 0})), "a");
    [nodes(&[4, 5, 2]), disk, db, web, job, policies.to_vec(), vec![settings, backup]].concat()
}

#[test]
fn what_if_in_words() {
    let lines = [
        "what-if -f MANIFESTS",
        "what-if --drain a",
        "what-if --drain a,b --add-nodes auto --like a",
        "what-if --fail topology.kubernetes.io/zone=a",
        "what-if --headroom deploy/web",
        "what-if --remove-nodes auto",
    ];
    snapshot("what_if", &shop(), &[workload("Deployment", "api", 4)], &lines);
}

#[test]
fn deletions_in_words() {
    let lines = [
        "explain delete deploy/web --cascade=foreground",
        "explain delete sts/db",
        "explain delete pvc/data",
        "explain delete node/b",
    ];
    snapshot("delete", &shop(), &[], &lines);
}
