use super::*;

/// Nodes `a` and `b` have 4 CPUs each.
fn cluster(objects: impl IntoIterator<Item = Value>) -> History {
    history([node("a").label(ZONE, "east"), node("b").label(ZONE, "west")].into_iter().chain(objects))
}

impl History {
    fn bind(self, pod: Value, node: &str) -> Self {
        self.put(pod.clone()).put(pod.on_node(node))
    }
}

fn pod(name: &str, cpu: &str) -> Value {
    objects::pod(name).requests(json!({"cpu": cpu}))
}

fn parked(pod: Value) -> Value {
    pod.with(json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}))
}

fn device_claim(name: &str) -> Value {
    objects::object("resource.k8s.io/v1", "ResourceClaim", name)
}

fn allocated(claim: &str, pool: &str) -> Value {
    let results = json!([{"pool": pool, "device": "gpu-0"}]);
    device_claim(claim).with(json!({"status": {"allocation": {"devices": {"results": results}}}}))
}

fn device_user(claim: &str) -> Value {
    objects::pod("web").spec(json!({"resourceClaims": [{"resourceClaimName": claim}]}))
}

fn local_volume(node: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"values": [node]}]}]);
    objects::volume_from(node, json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}))
}

fn given(node: &str, claim: &str) -> Value {
    local_volume(node).spec(json!({"claimRef": {"uid": claim}}))
}

#[test]
fn a_node_is_not_overfilled() {
    let big = || pod("big", "3").on_node("a");
    cluster([big()]).bind(pod("web", "1"), "a").passes();
    cluster([big().with(json!({"status": {"phase": "Succeeded"}}))]).bind(pod("web", "4"), "a").passes();
    cluster([big()]).bind(pod("web", "1001m"), "a").fails("a is overfilled with cpu");
    cluster([big().with(deleting(1))]).bind(pod("web", "2"), "a").fails("a is overfilled with cpu");
}

#[test]
fn a_late_binding_excuses_only_its_own_pod() {
    let overfilled = |write| {
        cluster([pod("big", "3").on_node("a")]).lead(leases::SCHEDULER, 0, 0).send(write).bind(pod("web", "2"), "a")
    };
    overfilled(binding("web", 1, 20)).passes();
    overfilled(binding("web", 1, 2)).fails("overfilled");
    overfilled(Write { status: 409, ..binding("web", 1, 20) }).fails("overfilled");
    overfilled(Write { uid: Some("a namesake".into()), ..binding("web", 1, 20) }).fails("overfilled");
}

#[test]
fn a_pod_is_bound_to_a_node_that_it_selects() {
    let eastern = || pod("web", "1").spec(json!({"nodeSelector": {ZONE: "east"}}));
    cluster([]).bind(eastern(), "a").passes();
    cluster([]).bind(eastern(), "b").fails("outside its zone");
    cluster([]).bind(eastern(), "c").fails("does not exist");
}

#[test]
fn a_host_port_goes_to_one_pod() {
    let listener = |name| objects::pod(name).spec(json!({"containers": [{"ports": [{"hostPort": 80}]}]}));
    cluster([listener("old").on_node("a")]).bind(listener("new"), "b").passes();
    cluster([listener("old").on_node("a")]).bind(listener("new"), "a").fails("old has its host port");
}

#[test]
fn a_single_pod_claim_goes_to_one_pod() {
    let shared = |mode| {
        let user = |name| objects::pod(name).claims(&["data"]);
        let claim = objects::claim("data").spec(json!({"accessModes": [mode]}));
        cluster([claim, given("a", "data"), user("old").on_node("a")]).bind(user("new"), "a")
    };
    shared("ReadWriteOnce").passes();
    shared("ReadWriteOncePod").fails("old has its single-pod claim");
}

#[test]
fn a_volume_goes_to_one_claim_and_its_pod_to_its_node() {
    let bound = || cluster([objects::claim("data"), local_volume("a"), local_volume("b"), given("a", "data")]);
    let user = || objects::pod("web").claims(&["data"]);
    bound().put(given("b", "other")).bind(user(), "a").passes();
    bound().put(given("a", "other")).fails("taken from one claim");
    bound().put(given("b", "data")).fails("already given a");
    bound().bind(user(), "b").fails("no volume on b");
}

#[test]
fn a_device_goes_to_one_claim_and_its_pod_to_its_node() {
    let taken = || cluster([device_claim("first"), device_claim("second"), allocated("first", "a")]);
    taken().put(allocated("second", "b")).bind(device_user("first"), "a").passes();
    taken().put(allocated("second", "a")).fails("also allocated to first");
    taken().bind(device_user("first"), "b").fails("no device on b");
    taken().bind(device_user("second"), "a").fails("no device on a");
}

#[test]
fn preemption_has_a_reason_and_keeps_to_the_budget() {
    let victim = |name| {
        let conditions = json!([{"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}]);
        let pod = objects::pod(name).requests(json!({SEAT: "1"})).label("guarded", "yes").on_node("a");
        pod.with(json!({"status": {"conditions": conditions}}))
    };
    let budget = objects::object("policy/v1", "PodDisruptionBudget", "guarded")
        .spec(json!({"selector": {"matchLabels": {"guarded": "yes"}}}))
        .with(json!({"status": {"disruptionsAllowed": 1}}));
    let preempted_for = |priority| {
        let preemptor = objects::pod("urgent").spec(json!({"priority": priority}));
        cluster([budget.clone(), victim("one"), victim("two"), preemptor]).remove(&victim("one"))
    };
    preempted_for(100).passes();
    preempted_for(100).remove(&victim("two")).fails("its budget was spent");
    preempted_for(0).fails("no pod had a reason");
}

#[test]
fn no_parked_pod_fits() {
    let full = || cluster([pod("x", "4").on_node("a"), pod("y", "3").on_node("b")]);
    full().put(parked(pod("web", "2"))).is_settled();
    full().put(parked(pod("web", "1"))).edit(&node("b"), json!({"spec": {"unschedulable": true}})).is_settled();
    full().put(parked(pod("web", "1"))).is_unsettled("fits on b");
    full().put(parked(pod("web", "2")).spec(json!({"priority": 1}))).is_unsettled("fits on a");
    full().put(pod("web", "2")).is_unsettled("does not say why");
}

#[test]
fn no_parked_pod_could_have_its_claim() {
    let waiting = |volume| cluster([objects::claim("data"), parked(objects::pod("web").claims(&["data"])), volume]);
    waiting(given("b", "other")).is_settled();
    waiting(local_volume("b")).is_unsettled("fits on b");

    let slice =
        objects::object("resource.k8s.io/v1", "ResourceSlice", "b").spec(json!({"devices": [{"name": "gpu-0"}]}));
    let waiting = |rival| cluster([slice.clone(), device_claim("mine"), parked(device_user("mine")), rival]);
    waiting(allocated("other", "b")).is_settled();
    waiting(device_claim("other")).is_unsettled("fits on b");
}
