use super::super::counting::TRACKING;
use super::*;

fn job() -> Value {
    identified(objects::job("batch").spec(json!({"completions": 1})))
}

fn pod() -> Value {
    ready_pod("p", &job()).finalizers(&[TRACKING])
}

fn status(uncounted: &[&str], succeeded: usize) -> Value {
    json!({"status": {"uncountedTerminatedPods": {"succeeded": uncounted}, "succeeded": succeeded}})
}

fn untracked() -> Value {
    json!({}).finalizers(&[])
}

fn ended() -> History {
    history([node("a"), job(), pod()]).edit(&pod(), json!({"status": {"phase": "Succeeded"}}))
}

fn listed() -> History {
    ended().edit(&job(), status(&["p"], 0))
}

fn counted() -> History {
    listed().edit(&pod(), untracked()).edit(&job(), status(&[], 1))
}

#[test]
fn no_pod_is_counted_twice() {
    counted().passes();
    counted().edit(&job(), status(&["p"], 1)).fails("counts pod p twice");
    listed().edit(&job(), status(&[], 2)).fails("from 0 to 2 for 1 pods");
    listed().edit(&job(), json!({"status": {"uncountedTerminatedPods": {"failed": ["p"]}}})).fails("twice");
}

#[test]
fn no_pod_goes_uncounted() {
    ended().edit(&pod(), untracked()).fails("never counted");
    history([job(), pod()]).edit(&pod(), deleting(1)).remove(&pod()).fails("never counted");
    listed().edit(&job(), status(&[], 0)).fails("from 0 to 0 for 1 pods");
    history([job(), pod()]).edit(&pod(), untracked()).passes();
    ended().disown(&job()).remove(&job()).edit(&pod(), untracked()).passes();
}

#[test]
fn a_job_completes_and_lets_its_pods_go() {
    let complete = || json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
    counted().is_unsettled("has not completed");
    counted().edit(&job(), complete()).is_settled();
    counted().edit(&job(), complete()).edit(&job(), status(&[], 0)).is_unsettled("has not completed");
    listed().edit(&job(), status(&[], 1)).edit(&job(), complete()).is_unsettled("still tracked");
}

#[test]
fn a_job_has_few_pods_more_than_it_needs() {
    let with_pods =
        |count| (0..count).map(|n| ready_pod(&format!("p{n}"), &job())).fold(history([job()]), History::put);
    with_pods(8).passes();
    with_pods(9).fails("beside 8 other pods");
}
