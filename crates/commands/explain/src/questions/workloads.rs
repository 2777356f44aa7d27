use serde_json::{Value, json};
use testbed::objects::{self, Edit, controller, object};

use super::objects::*;
use super::{ask, json, snapshot};

/// Two old pods are available, and the new ReplicaSet may have one.
fn rolling(deployment: Value, new_pod: impl Fn(&str, &Value) -> Vec<Value>) -> Vec<Value> {
    let (old, new) = (replica_set(&deployment, "old", [2; 3]), replica_set(&deployment, "new", [1, 1, 0]));
    let name = |suffix| format!("{}-{suffix}", objects::name(&deployment));
    let pods = [vec![ready(&name("old-0"), &old), ready(&name("old-1"), &old)], new_pod(&name("new-0"), &new)];
    [vec![deployment, old, new], pods.concat()].concat()
}

#[test]
fn deployments() {
    let pull = json!({"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image \"web:2\""}});
    let creating = || json!({"waiting": {"reason": "ContainerCreating"}});
    let timed_out = json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]});
    let recreate = deployment("recreate", 1).spec(json!({"strategy": {"type": "Recreate", "rollingUpdate": null}}));
    let stopped = replica_set(&recreate, "old", [0; 3]);
    let lingering =
        ready("recreate-old-0", &stopped).on_node("dead").with(json!({"metadata": {"deletionTimestamp": MORNING}}));
    let quota = deployment("quota", 3);
    let failure = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: ceiling"});
    let refused = status(replica_set(&quota, "new", [3, 0, 0]), json!({"conditions": [failure]}));
    let dump = [
        nodes(),
        rolled_out("done", 2, |pod| pod),
        rolling(deployment("pull", 2), |name, set| vec![unready(name, set, pull.clone())]),
        rolling(deployment("starting", 2), |name, set| vec![unready(name, set, creating())]),
        rolling(deployment("big", 2), |name, set| vec![pending(name, set).requests(json!({"cpu": "5"}))]),
        rolling(deployment("paused", 2).spec(json!({"paused": true})), |_, _| Vec::new()),
        rolling(status(deployment("mount", 2), timed_out), |name, set| {
            let pod = ready_since(unready(name, set, creating()), "False", MORNING);
            vec![warning(&pod, "FailedMount", "secret \"tls\" not found", JUST_NOW), pod]
        }),
        vec![recreate, stopped, lingering, quota, refused],
    ];
    let lines = ["deploy/done", "deployment/pull", "deploy starting", "deployments.apps/big", "deploy/paused"];
    snapshot(
        "deployments",
        &dump.concat(),
        &[&lines[..], &["deploy/mount", "deploy/recreate", "deploy/quota"]].concat(),
    );
}

#[test]
fn sets() {
    let stateful = |name, replicas, strategy: Value| {
        let set = workload("StatefulSet", name, replicas).spec(json!({"updateStrategy": strategy}));
        status(set, json!({"currentRevision": "old", "updateRevision": "new"}))
    };
    let partition = |first: u32| json!({"type": "RollingUpdate", "rollingUpdate": {"partition": first}});
    let at = |revision: &str, pod: Value| pod.label("controller-revision-hash", revision);
    let (db, canary) = (stateful("db", 3, partition(0)), stateful("canary", 2, partition(1)));
    let manual = stateful("manual", 1, json!({"type": "OnDelete"}));
    let disk = stateful("disk", 1, partition(0)).spec(json!({"volumeClaimTemplates": [objects::claim("data")]}));
    let going = stored(objects::claim("data-disk-0")).with(json!({"metadata": {"deletionTimestamp": MORNING}}));
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
    let agent = workload("DaemonSet", "agent", 0).spec(json!({"updateStrategy": strategy}));
    let revision = at("new", stored(object("apps/v1", "ControllerRevision", "agent-new")).owners([controller(&agent)]));
    let denied = workload("DaemonSet", "denied", 0);
    let legacy = workload("ReplicationController", "legacy", 1).with(json!({"apiVersion": "v1"}));
    let legacy = legacy.spec(json!({"selector": {"matchLabels": null, "app": "legacy"}, "minReadySeconds": 30}));
    let others = vec![
        at("old", crashing("db-0", &db)),
        at("old", ready("canary-0", &canary)),
        at("new", ready("canary-1", &canary)),
        at("old", ready("manual-0", &manual)),
        at("new", crashing("agent-x", &agent)),
        at("old", ready("agent-y", &agent).on_node("b")),
        warning(&denied, "FailedCreate", "Error creating: violates PodSecurity \"baseline\"", JUST_NOW),
        ready_since(ready("legacy-x", &legacy), "True", JUST_NOW),
    ];
    let dump = [nodes(), others, vec![db, canary, manual, disk, going, agent, revision, denied, legacy]].concat();
    snapshot("sets", &dump, &["sts/db", "sts/canary", "sts/manual", "sts/disk", "ds/agent", "ds/denied", "rc/legacy"]);
}

#[test]
fn jobs() {
    let job =
        |name: &str| status(stored(objects::job(name)).spec(json!({"completions": 1})), json!({"startTime": MORNING}));
    let ended = |name, kind, reason| {
        let condition = json!({"type": kind, "status": "True", "reason": reason, "message": "it gave up"});
        status(job(name), json!({"conditions": [condition]}))
    };
    let failed_pod = |name, owner: &Value| {
        let end = json!({"terminated": {"exitCode": 3, "reason": "Error", "finishedAt": "2026-03-02T11:59:56Z"}});
        status(unready(name, owner, end), json!({"phase": "Failed"}))
    };
    let (failed, retrying) = (ended("failed", "Failed", "BackoffLimitExceeded"), job("retrying"));
    let long = job("long").spec(json!({"completions": 5, "activeDeadlineSeconds": 18_000}));
    let cron = |name, spec: Value| {
        let cron =
            stored(object("batch/v1", "CronJob", name)).spec(json!({"schedule": "0 9 * * *", "timeZone": "UTC"}));
        cron.spec(spec)
    };
    let hourly = cron("hourly", json!({"schedule": "@hourly", "concurrencyPolicy": "Forbid"}));
    let run = job("hourly-1").owners([controller(&hourly)]);
    let hourly = status(hourly, json!({"active": [{"name": "hourly-1", "uid": run["metadata"]["uid"]}]}));
    let pods = vec![
        failed_pod("failed-x", &failed),
        failed_pod("failed-y", &failed),
        failed_pod("retrying-x", &retrying),
        ready("long-x", &long),
        pending("hourly-1-x", &run).spec(json!({"nodeSelector": {"disk": "ssd"}})),
    ];
    let jobs =
        vec![ended("done", "Complete", ""), failed, retrying, long, job("queued").spec(json!({"suspend": true})), run];
    let crons = vec![
        hourly,
        cron("late", json!({"startingDeadlineSeconds": 60})),
        cron("idle", json!({})),
        cron("mars", json!({"timeZone": "Mars/Olympus"})),
    ];
    let lines = [
        "job/done",
        "job/failed",
        "job/retrying",
        "job/long",
        "job/queued",
        "cj/hourly",
        "cj/late",
        "cj/idle",
        "cj/mars",
    ];
    snapshot("jobs", &[nodes(), pods, jobs, crons].concat(), &lines);
}

#[test]
fn the_release_decides_how_many_pods_a_stateful_set_updates() {
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0, "maxUnavailable": 2}});
    let set = status(
        workload("StatefulSet", "db", 3).spec(json!({"updateStrategy": strategy})),
        json!({"updateRevision": "new"}),
    );
    let pods = Vec::from_iter((0..3).map(|ordinal| ready(&format!("db-{ordinal}"), &set)));
    let newer = status(objects::node("c"), json!({"nodeInfo": {"kubeletVersion": "v1.37.1-gke.5"}}));
    let (old, new) = ([vec![set], pods, nodes()].concat(), vec![newer]);
    let (mixed, one, two) = ([old.clone(), new].concat(), "delete db-2.", "delete db-2, db-1.");
    for (dump, flags, expected) in [
        (&old, "", one),
        (&mixed, "", two),
        (&old, " --emulated-version=1.37", two),
        (&mixed, " --feature-gates=MaxUnavailableStatefulSet=false", one),
    ] {
        let text = ask(dump, &format!("sts/db{flags}")).unwrap().0;
        assert!(text.contains(expected), "{flags}: {text}");
    }
}

#[test]
fn a_refusal_from_before_the_last_pod_is_not_a_cause() {
    let set = workload("ReplicaSet", "web", 2);
    let state = |time| json(&[ready("web-x", &set), warning(&set, "FailedCreate", "no", time), set.clone()], "rs/web");
    assert_eq!([&state("2026-03-02T07:00:00Z")["state"], &state(JUST_NOW)["state"]], ["Progressing", "Stuck"]);
}

#[test]
fn only_so_many_unlike_pods_are_held_against_the_nodes() {
    let set = workload("ReplicaSet", "web", 60);
    let pods = (0..60).map(|n| pending(&format!("web-{n}"), &set).requests(json!({"cpu": 10 + n % 30})));
    let answer = json(&[nodes(), pods.collect(), vec![set.clone()]].concat(), "rs/web");
    let names = objects::items(&answer["causes"]).iter().map(|cause| objects::items(&cause["names"]).len());
    assert_eq!(names.sum::<usize>(), 60);
    assert!(answer["warnings"].to_string().contains("after 20 unlike pending pods"), "{answer}");
}

#[test]
fn a_wrong_name_gets_advice_and_text_stays_text() {
    let nasty = json!({"waiting": {"reason": "Error", "message": "\u{1b}[2J\n\u{202e}"}});
    let dump = rolling(deployment("web", 2), |name, set| vec![unready(name, set, nasty.clone())]);
    let text = ask(&dump, "deploy/web").unwrap().0;
    assert!(text.contains(r"\u{1b}[2J\n\u{202e}"), "{text}");
    for (line, expected) in [
        ("deploymnt/web", "did you mean deployments.apps?"),
        ("secret/web", "not secrets"),
        ("web", "expected one KIND/NAME"),
        ("deploy -n other web", "there is one in default"),
        ("deploy pod", "deployment \"pod\" not found"),
    ] {
        let error = ask(&dump, line).unwrap_err().to_string();
        assert!(error.contains(expected), "{line}: {error}");
    }
}
