//! The recorder against the server's validation, and under faults.

use client::{Event, ObjectRef, Path, Recorder};
use model::Meta;
use serde_json::json;
use testbed::{ControlPlane, Fault, When, holds, objects::text, paths};

use super::rig::proxied;

scenarios! {
    core_events_count_repeats_and_return_after_expiry,
    v1_events_form_series,
    events_yield_to_other_requests_and_outlast_faults,
}

fn object(kind: &str, namespace: &str, name: &str) -> ObjectRef {
    let meta = Meta { namespace: namespace.into(), name: name.into(), uid: name.into(), ..Meta::default() };
    ObjectRef::new("v1", kind, &meta)
}

async fn core_events_count_repeats_and_return_after_expiry(plane: &ControlPlane) {
    let (api, (_proxy, client)) = (plane.api(), proxied(plane).await);
    let recorder = Recorder::start(&client);
    let repeat = async || {
        recorder.core("tester", Event::warning(object("Node", "", "odd:name"), "Stuck", "it is stuck"));
        recorder.flush().await;
        let [event] = api.events("default", "odd:name", "Stuck").await.try_into().unwrap();
        event
    };
    assert_eq!(repeat().await["count"], 1);
    let event = repeat().await;
    assert_eq!(json!([event["count"], event["type"], event["source"]["component"]]), json!([2, "Warning", "tester"]));
    api.delete(&paths::event("default", text(&event["metadata"]["name"]))).await;
    assert_eq!(repeat().await["count"], 3);
}

async fn v1_events_form_series(plane: &ControlPlane) {
    let (api, (proxy, client)) = (plane.api(), proxied(plane).await);
    let (recorder, namespace) = (Recorder::start(&client), api.create_namespace("series").await);
    for repeats in [1, 9] {
        for _ in 0..repeats {
            let event = Event::normal(object("Pod", namespace, "victim"), "Preempted", "é".repeat(600));
            recorder.v1("default-scheduler", "Preempting", event.related(object("Pod", namespace, "preemptor")));
        }
        recorder.flush().await;
    }
    let [event] = api.list(&paths::namespaced("events.k8s.io/v1", namespace, "events")).await.try_into().unwrap();
    assert_eq!(
        json!([event["series"]["count"], event["action"], event["related"]["name"], event["reportingController"]]),
        json!([10, "Preempting", "preemptor", "default-scheduler"])
    );
    assert_eq!(text(&event["note"]), "é".repeat(510) + " ...");
    assert_eq!(proxy.count(&When::write("*")), 2);
}

async fn events_yield_to_other_requests_and_outlast_faults(plane: &ControlPlane) {
    let (api, (proxy, client)) = (plane.api(), proxied(plane).await);
    let (recorder, namespace) = (Recorder::start(&client), api.create_namespace("yielding").await);
    let busy = proxy.inject(When::get("/version"), Fault::Hold);
    let urgent =
        tokio::spawn(futures::future::try_join_all((0..40).map(|_| client.get(&Path::fixed("/version")).discard())));
    busy.until_hits(40).await;

    for pod in 0..100 {
        recorder.v1("tester", "Binding", Event::normal(object("Pod", namespace, &format!("p-{pod}")), "Scheduled", ""));
    }
    holds("events wait", async || proxy.count(&When::write("*")) == 0).await;
    let faults = [Fault::Status(500), Fault::LoseRequest, Fault::LoseReply]
        .map(|fault| proxy.inject(When::post("*").times(5), fault));
    busy.release();
    urgent.await.unwrap().unwrap();
    proxy.until_seen(&When::write("*"), 100).await;
    recorder.flush().await;
    assert_eq!(faults.map(|fault| fault.hits()), [5; 3]);
    assert_eq!(api.list(&paths::events(namespace)).await.len(), 100);
}
