use super::*;

fn running(ttl: i64) -> Value {
    objects::job("report").spec(json!({"ttlSecondsAfterFinished": ttl, "managedBy": "example.test/workload"}))
}

/// It finished at second 10.
fn finished(ttl: i64) -> Value {
    running(ttl).with(json!({"status": {"conditions": [{"type": "Complete", "lastTransitionTime": at(10)}]}}))
}

#[test]
fn a_job_goes_no_sooner_than_it_expires() {
    history([finished(2), finished(2).with(deleting(12))]).passes();
    history([finished(2), finished(2).with(deleting(11))]).fails("before it had expired");
    history([running(0), running(0).with(deleting(12))]).fails("before it had expired");
    history([finished(2)]).remove(&finished(2)).fails("not deleted in the foreground");
}

#[test]
fn no_expired_job_or_wrong_node_ttl_stays() {
    history([running(0), node("a")]).is_settled();
    history([finished(86_400)]).is_settled();
    history([finished(2)]).is_unsettled("outlived its TTL");
    history([objects::node("a")]).is_unsettled("wrong TTL");
}
