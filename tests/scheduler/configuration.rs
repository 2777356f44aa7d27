//! The configuration file, passed back and forth between sternpost and the real kube-scheduler.

use std::path::Path;

use serde_json::json;
use testbed::{Process, Tool};

use super::scene::Scene;
use crate::support::BINARY;

scenarios! {
    each_scheduler_reads_what_the_other_writes,
    a_wrong_file_is_refused_by_path_and_field => "words its errors differently",
}

/// Has `program` read `input`, and returns what it writes.
async fn rewrite(scene: &Scene, program: &Path, input: &str) -> String {
    let (input, output) = (scene.plane.sandbox().write("in.yaml", input), scene.plane.sandbox().write("out.yaml", ""));
    let flags = [format!("--config={}", input.display()), format!("--write-config-to={}", output.display())];
    let process = Process::run(program, flags.into_iter().chain(["--secure-port=0".into()]));
    assert!(process.exited().await.success());
    std::fs::read_to_string(output).unwrap()
}

async fn each_scheduler_reads_what_the_other_writes(scene: &Scene) {
    let original = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": scene.plane.kubeconfig()},
        "leaderElection": {"leaderElect": false},
        "extenders": [{"urlPrefix": "http://extender.example.test", "filterVerb": "filter", "httpTimeout": "1500ms"}],
        "profiles": [{
            "plugins": {
                "multiPoint": {"disabled": [{"name": "NodePorts"}], "enabled": [{"name": "ImageLocality", "weight": 4}]},
                "score": {"enabled": [{"name": "NodeAffinity", "weight": 9}]},
            },
            "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
        }],
    });
    let (ours, theirs, original) = (Path::new(BINARY), &Tool::Scheduler.path(), &original.to_string());
    let by_us = rewrite(scene, ours, original).await;
    let by_them = rewrite(scene, theirs, original).await;
    rewrite(scene, ours, &by_them).await;

    if scene.predates(34).await {
        return testbed::stand_aside(
            "this kube-scheduler has no DynamicResourcesArgs, so it cannot read what we write",
        );
    }
    assert_eq!(rewrite(scene, theirs, &by_us).await, by_them);
}

async fn a_wrong_file_is_refused_by_path_and_field(scene: &Scene) {
    let scheduler =
        scene.scheduler_with(json!({"profiles": [{"plugins": {"permit": {"enabled": [{"name": "Gang"}]}}}]}));
    assert_eq!(scheduler.exited().await.code(), Some(1));
    let expected = ".json: profiles[0].plugins.permit.enabled[0].name: the plugin \"Gang\" is not built in";
    assert!(scheduler.log().contains(expected));
}
