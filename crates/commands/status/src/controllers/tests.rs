use jiff::Timestamp;
use serde_json::json;

use super::*;

const MANAGER: &str = "kube-controller-manager";
const BOTH: Option<&[&str]> = Some(&["job", "ttl"]);
const JOB: Option<&[&str]> = Some(&["job"]);

fn lease(name: &str, holder: &str) -> Lease {
    let now = Timestamp::UNIX_EPOCH;
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": now});
    Lease::new(&json!({"metadata": {"name": name, "namespace": KUBE_SYSTEM}, "spec": spec}), now)
}

fn sternpost(running: &[&str]) -> Lease {
    let mut lease = lease(MANAGER, "n1_id_sternpost");
    lease.running = Some(running.iter().map(|name| name.to_string()).collect());
    lease
}

/// The manager has a pod on n1, n2 and so on for each list of controllers.
fn judged(leases: &[Lease], lists: &[Option<&[&'static str]>], elects: bool) -> Findings {
    let table = ["job", "ttl"].map(|name| Controller { name, lease: Some("sternpost-group".into()) });
    let running =
        ComponentPod { component: Some(Component::ControllerManager), is_running: true, ..Default::default() };
    let pod = |n| ComponentPod { name: format!("m{n}"), node: format!("n{n}"), ..running.clone() };
    let pods = Vec::from_iter((1..=lists.len()).map(pod));
    let checked = |list: &[&'static str]| Checked {
        controllers: list.to_vec(),
        unelected: if elects { Vec::new() } else { list.to_vec() },
        lease: elects.then(|| format!("{KUBE_SYSTEM}/{MANAGER}")),
        ..Checked::default()
    };
    let pods = pods.iter().zip(lists.iter().map(|list| list.map(checked))).collect();
    let manager = Replicas { component: Component::ControllerManager, expected: vec!["job", "ttl"], pods };
    let mut findings = Findings::default();
    judge(&table, leases, &[manager], &[], &mut findings);
    findings
}

#[test]
fn the_leaders_command_line_decides_what_a_stock_manager_runs() {
    let checks = |holder, lists| judged(&[lease(MANAGER, holder)], lists, true).checks();
    assert_eq!(checks("n1_id", &[BOTH, JOB, None]), ["", ""]);
    assert_eq!(checks("n2_id", &[BOTH, JOB, None]), ["runs-nowhere", ""]);
    assert_eq!(checks("n3_id", &[BOTH, JOB, None]), ["", "controllers"]);
    assert_eq!(checks("renamed_id", &[BOTH, BOTH]), ["", ""]);
    assert_eq!(checks("renamed_id", &[BOTH, JOB]), ["", "controllers"]);
}

#[test]
fn a_manager_out_of_sight_is_neither_well_nor_missing() {
    assert_eq!(judged(&[], &[], true).checks(), ["", "controllers"]);
    assert_eq!(judged(&[lease(MANAGER, "n1_id")], &[], true).checks(), ["", "controllers"]);
    assert_eq!(judged(&[], &[None], true).checks(), ["", "controllers"]);
}

#[test]
fn without_a_leader_everything_runs_nowhere() {
    for findings in [judged(&[lease(MANAGER, "")], &[], true), judged(&[], &[BOTH], true)] {
        assert_eq!(findings.checks(), ["runs-nowhere", ""]);
        assert_eq!(findings.problems[0].objects, ["job", "ttl"]);
    }
}

#[test]
fn sternpost_says_what_it_runs_and_gives_way_to_a_replica_beside_it() {
    assert_eq!(judged(&[sternpost(&["job", "ttl"])], &[], true).checks(), ["", ""]);
    assert_eq!(judged(&[sternpost(&["job"])], &[BOTH], true).problems[0].objects, ["ttl"]);
    let leases = [sternpost(&["job", "ttl"]), lease("sternpost-group", "n2_id")];
    assert_eq!(judged(&leases, &[], true).checks(), ["", ""]);
}

#[test]
fn a_controller_beside_a_stock_manager_must_be_off_in_every_replica() {
    let mut group = lease("sternpost-group", "n9_id");
    group.separate = vec!["job".into()];
    let leases = [lease(MANAGER, "n1_id"), group];
    assert_eq!(judged(&leases, &[JOB, JOB], true).checks(), ["", ""]);
    for lists in [[BOTH, JOB], [JOB, BOTH]] {
        let findings = judged(&leases, &lists, true);
        assert_eq!(findings.checks(), ["runs-twice", ""]);
        assert_eq!(findings.problems[0].objects, ["ttl"]);
    }
    let own = [lease(MANAGER, "n1_id"), lease("sternpost-job", "n9_id")];
    assert_eq!(judged(&own, &[BOTH], true).problems[0].objects, ["job"]);
}

#[test]
fn without_an_election_every_running_pod_counts() {
    assert_eq!(judged(&[], &[BOTH], false).checks(), ["", ""]);
    assert_eq!(judged(&[], &[JOB, JOB], false).checks(), ["runs-nowhere runs-twice", ""]);
}

#[test]
fn a_sternpost_beside_that_takes_no_lease_doubles_a_controller_or_is_not_seen() {
    let pod = ComponentPod { name: "beside".into(), is_running: true, ..ComponentPod::default() };
    let checks = |checked: Option<Checked>, holder: &str| {
        let (mut own, mut findings) = (lease("sternpost-second", holder), Findings::default());
        own.running = Some(vec!["scheduler".into()]);
        let table = [Controller { name: "ttl", lease: Some("sternpost-ttl".into()) }];
        judge(&table, &[lease("sternpost-ttl", "n1_id"), own], &[], &[(&pod, checked)], &mut findings);
        findings.checks()
    };
    let running = |name| Checked { controllers: vec![name], unelected: vec![name], ..Checked::default() };
    assert_eq!(checks(Some(running("ttl")), ""), ["runs-twice", ""]);
    assert_eq!(checks(Some(running("job")), ""), ["", ""]);
    for unclear in [None, Some(Checked { unread_config: Some("elsewhere".into()), ..running("scheduler") })] {
        assert_eq!(checks(unclear.clone(), "other_id"), ["", "controllers"]);
        assert_eq!(checks(unclear, "beside_id"), ["", ""]);
    }
}

#[test]
fn a_second_scheduler_does_not_stand_in_for_a_dead_first_one() {
    let (pod, table) = (ComponentPod::default(), [Controller { name: "scheduler", lease: None }]);
    let checks = |names: &[&str]| {
        let checked = |name| Checked { lease: Some(format!("{KUBE_SYSTEM}/{name}")), ..Checked::default() };
        let pods = names.iter().map(|name| (&pod, Some(checked(name)))).collect();
        let scheduler = Replicas { component: Component::Scheduler, expected: vec!["scheduler"], pods };
        let mut findings = Findings::default();
        judge(&table, &[lease("kube-scheduler", ""), lease("other", "n1_id")], &[scheduler], &[], &mut findings);
        findings.checks()
    };
    assert_eq!(checks(&["kube-scheduler", "other"]), ["runs-nowhere", ""]);
    assert_eq!(checks(&["other"]), ["", ""]);
}
