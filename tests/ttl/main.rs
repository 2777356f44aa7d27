//! The TTL controllers against a real API server.

mod jobs;
mod nodes;

use serde_json::json;
use testbed::{ControlPlane, Process, Proxy};

const USER: &str = "ttl";

fn run(proxy: &Proxy, controller: &str) -> Process {
    let flags =
        [&format!("--controllers={controller}"), &proxy.kubeconfig_flag(), "--leader-elect=false", "--secure-port=0"];
    Process::run(env!("CARGO_BIN_EXE_sternpost"), flags)
}

#[tokio::test]
async fn both_controllers_work_with_their_documented_permissions() {
    let plane = ControlPlane::start().await;
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get", "list", "watch", "delete"]},
    ]);
    plane.grant(USER, rules).await;
    let (api, proxy) = (plane.api(), Proxy::start_as(&plane, USER).await);

    let job_scenarios = async {
        let _controller = run(&proxy, "ttl-after-finished");
        tokio::join!(
            jobs::a_job_goes_when_it_expires(api, &proxy),
            jobs::a_ttl_extended_during_the_delete_is_honoured(api, &proxy),
        );
        jobs::a_namespace_whose_deletes_hang_delays_no_other(api, &proxy).await;
        jobs::a_ttl_removed_behind_the_watch_is_honoured(api, &proxy).await;
    };
    tokio::join!(job_scenarios, nodes::annotations_follow_the_count(&plane, &proxy));
}
