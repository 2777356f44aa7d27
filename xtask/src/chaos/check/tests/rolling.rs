use super::*;

fn deployment() -> Value {
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}});
    identified(objects::deployment("api", 3).spec(json!({"strategy": strategy})))
}

fn set(name: &str, replicas: usize) -> Value {
    let set = objects::object("apps/v1", "ReplicaSet", name).owners([objects::controller(&deployment())]);
    identified(
        set.with(
            json!({"spec": {"replicas": replicas}, "status": {"replicas": replicas, "availableReplicas": replicas}}),
        ),
    )
}

/// The ReplicaSet `old` has all three pods.
fn settled() -> History {
    let pods = (0..3).map(|n| ready_pod(&format!("old-{n}"), &set("old", 3)));
    let status = json!({"status": {"replicas": 3, "updatedReplicas": 3, "readyReplicas": 3}});
    history([node("a"), deployment().with(status), set("old", 3)].into_iter().chain(pods))
}

#[test]
fn a_rollout_stays_within_its_surge() {
    settled().put(set("new", 1)).passes();
    settled().put(set("new", 2)).fails("surged to 5");
    settled().put(set("new", 1)).put(set("old", 2)).put(set("new", 2)).passes();
}

#[test]
fn a_rollout_stays_within_its_unavailability() {
    let begun = || settled().put(set("new", 1)).put(set("old", 2));
    begun().passes();
    begun().put(set("old", 1)).fails("left with 1 available");
    begun().edit(&set("old", 2), json!({"status": {"availableReplicas": 1}})).put(set("old", 1)).passes();
    begun().put(ready_pod("new-0", &set("new", 1))).put(set("old", 1)).passes();
    settled().remove(&set("old", 3)).fails("left with 0 available");
}

#[test]
fn a_rollout_ends_and_says_so() {
    settled().is_settled();
    let template = json!({"spec": {"template": json!({}).annotation(VERSION, "2")}});
    settled().edit(&deployment(), template).is_unsettled("0 of its 3 are updated");
    settled().edit(&deployment(), json!({"status": {"readyReplicas": 2}})).is_unsettled("but reports");
    settled().edit(&deployment(), json!({"metadata": {"generation": 2}})).is_unsettled("but reports");
}
