use super::*;

fn set() -> Value {
    let status = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1});
    identified(objects::object("apps/v1", "StatefulSet", "db").with(json!({"spec": {"replicas": 1}, "status": status})))
}

fn running(name: &str) -> History {
    history([node("a"), set(), ready_pod(name, &set())])
}

#[test]
fn an_ordinal_runs_again_only_once_its_containers_have_ended() {
    let first = ready_pod("db-0", &set());
    let second = || first.clone().with(json!({"metadata": {"uid": "second"}}));
    running("db-0").edit(&first, json!({"status": {"phase": "Failed"}})).remove(&first).put(second()).passes();
    running("db-0").remove(&first).put(second()).fails("ordinal 0 runs twice");
    running("db-0").put(ready_pod("db-00", &set())).fails("ordinal 0 runs twice");
}

#[test]
fn a_stateful_set_has_its_ordinals_and_no_others() {
    running("db-3").passes();
    running("db-4").fails("nobody asked for its ordinal");
    running("db-0").is_settled();
    running("db-1").is_unsettled("db-1 is beyond");
    history([set()]).is_unsettled("wants 1 pods");
}
