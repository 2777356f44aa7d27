//! Mistakes get a clear error, and text from a cluster stays text.

use serde_json::json;
use testbed::objects::{Edit, node};

use super::dumps::{cpu, files, shop};
use super::rig::run;

scenarios! {
    a_bad_manifest_gives_its_file_line_and_cause,
    a_bad_command_exits_with_2,
    control_characters_never_reach_the_terminal,
}

const WEB: &str =
    "---\n# Source: web.yaml\napiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: api\n  annotations:\nspec:
  replicas: 1\n  selector: {matchLabels: {app: api}}\n  template:\n    metadata: {labels: {app: api}}\n    spec:
      nodeSelector: {}\n      containers: [{name: app, resources: {requests: {cpu: 0.5}}}]\n";

fn a_bad_manifest_gives_its_file_line_and_cause() {
    let here = files(&[("shop", shop(5))]);
    std::fs::create_dir(here.path().join("chart")).unwrap();
    std::fs::write(here.path().join("chart/NOTES.txt"), "not: [yaml").unwrap();
    let spread = |fields| format!("topologySpreadConstraints: [{{whenUnsatisfiable: DoNotSchedule, {fields}}}]");
    let prefer = |fields| {
        format!("affinity: {{podAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{{{fields}}}]}}}}")
    };
    for (from, to, code, expected) in [
        ("nodeSelector", "nodeSelecter", 0, "nodeSelecter is ignored; did you mean nodeSelector?"),
        ("cpu", "cpus", 1, "requests.cpus is not a resource"),
        ("replicas: 1", "replicas: many", 2, "line 3: Deployment api: spec.replicas: invalid type"),
        ("replicas: 1", "replicas: 2000000000", 2, "limit of 150000"),
        ("0.5", "-1", 2, "requests.cpu is negative"),
        ("cpu: 0.5", "memory: 512m", 0, "did you mean Mi?"),
        (
            "nodeSelector: {}",
            "tolerations: [{effect: NoSchedul}]",
            2,
            "tolerations[0].effect is \"NoSchedul\"; expected",
        ),
        ("nodeSelector: {}", &spread("maxSkew: 0, topologyKey: a"), 2, "[0].maxSkew must be at least 1"),
        ("nodeSelector: {}", &spread("topologyKey: a"), 2, "[0].maxSkew must be at least 1"),
        ("nodeSelector: {}", &spread("maxSkew: 1, topologyKey: a, minDomains: 0"), 2, "minDomains must be at least 1"),
        ("nodeSelector: {}", &spread("maxSkew: 1"), 2, "[0].topologyKey is required"),
        (
            "nodeSelector: {}",
            &prefer("weight: 101, podAffinityTerm: {topologyKey: a}"),
            2,
            "weight must be at most 100",
        ),
        ("nodeSelector: {}", &prefer("weight: 100"), 2, "podAffinityTerm.topologyKey is required"),
        ("name: app", "name: app, ports: [{hostPort: 80}]", 2, "containerPort must be at least 1"),
        ("kind: Deployment", "kind: deployment", 2, "no such kind"),
        ("0.5", "1core", 2, "containers[0].resources.requests.cpu: \"1core\" is not a quantity"),
        ("nodeSelector: {}", "nodeName: gone", 1, "\"gone\", is not a node"),
        ("replicas: 1", "replicas: 999\n  replicas: 1", 0, "line 10: the key \"replicas\" is repeated; the last"),
        ("kind: Deployment", "kind: Service\nkind: Deployment", 2, "is a --- missing?"),
        ("apps/v1\nkind: Deployment", "serving.knative.dev/v1\nkind: Service", 0, "pods are not simulated"),
        ("name: api", "name: {{ .Name }}", 2, "line 6: a key must be text"),
        ("  replicas", "\treplicas", 2, "line 9"),
    ] {
        std::fs::write(here.path().join("chart/web.yaml"), WEB.replace(from, to)).unwrap();
        let done = run(here.path(), "what-if --cluster shop --apply chart --add-nodes 3 --like node-0");
        assert!(done.err.contains("chart/web.yaml: line ") && done.err.contains(expected), "{to}: {}", done.err);
        assert_eq!(done.code, code, "{to}: {}", done.out);
    }
}

fn a_bad_command_exits_with_2() {
    let odd = |field| vec![node("a").with(field)];
    let (word, number) = (json!({"spec": {"unschedulable": "yes"}}), json!({"metadata": {"labels": {"rack": 12}}}));
    let here = files(&[("shop", shop(5)), ("empty", Vec::new()), ("word", odd(word)), ("number", odd(number))]);
    for (line, expected) in [
        ("explain pod report -n other --cluster shop", "there is one in default"),
        ("-n other explain pod Pod/report --cluster shop", "there is one in default"),
        ("explain pod default/report --cluster shop", "-n gives the namespace"),
        ("explain pod report --cluster nothing", "nothing: No such file"),
        ("explain pod report --cluster shop -o dot", "only `explain delete`"),
        ("explain delete deploymnt/web --cluster shop", "did you mean deployments.apps"),
        ("explain delete web --cluster shop", "KIND/NAME"),
        ("what-if --cluster shop --drain node-9", "no node has that name"),
        ("what-if --cluster shop --add-nodes 5001 --like node-0", "limit of 5000"),
        ("what-if --cluster shop --add-nodes 1", "--like"),
        ("what-if --cluster word", "word: line 1: Node \"a\": spec.unschedulable: invalid type"),
        ("what-if --cluster number", "metadata.labels.rack: invalid type"),
        ("what-if --cluster empty", "no objects"),
        ("what-if --cluster shop --apply empty", "no objects"),
        ("what-if --cluster - --apply -", "both"),
    ] {
        let done = run(here.path(), line);
        assert!(done.code == 2 && done.err.contains(expected), "{line}: {}", done.err);
    }
}

fn control_characters_never_reach_the_terminal() {
    let nasty = "\u{1b}[2J\u{9b}\r\u{202e}\"";
    let tainted = node("a").spec(json!({"taints": [{"key": nasty, "effect": "NoSchedule"}]}));
    let here = files(&[("dump", vec![tainted, cpu("p", "1").finalizers(&[nasty])])]);
    for line in
        ["explain pod p", "explain pod p -o json", "explain delete pod/p", "explain delete pod/p -o dot", "what-if"]
    {
        let out = run(here.path(), &format!("{line} --cluster dump")).out;
        assert!(out.contains("[2J") && !out.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}']), "{line}: {out:?}");
    }
}
