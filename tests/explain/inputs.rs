//! Dumps and manifests, in the forms that people have at hand.

use std::path::Path;

use serde_json::json;
use testbed::objects::{self, Edit, node, object};

use super::dumps::{cpu, files, stored};
use super::rig::{column, run};

scenarios! {
    a_support_bundle_is_read_but_for_its_other_files,
    what_needs_rendering_or_mending_says_how,
    a_dumps_own_definitions_give_its_names,
}

fn write(directory: &Path, file: &str, text: impl ToString) {
    let path = directory.join(file);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text.to_string()).unwrap();
}

fn a_support_bundle_is_read_but_for_its_other_files() {
    let here = files(&[("nodes.json", vec![node("a"), node("b")])]);
    let big =
        json!({"metadata": {"name": "big", "namespace": "default"}, "spec": cpu("big", "3").on_node("a")["spec"]});
    let pods = json!({"kind": "PodList", "apiVersion": "v1", "items": [big]}).to_string();
    write(here.path(), "pods/default.json", &pods);
    write(here.path(), "pods/default/big/logs.txt", "not: [yaml");
    write(here.path(), "more/again.yaml", json!([cpu("new", "2"), node("a")]));
    write(here.path(), "pvs-errors.json", json!(["forbidden"]));
    let done = run(here.path(), "explain pod new --cluster . -o json");
    let fitting = done.json()["nodes"].as_array().unwrap().iter().map(|it| it["score"].is_number()).collect::<Vec<_>>();
    assert_eq!((column(&done.json()["nodes"], "name"), fitting), (vec!["a".into(), "b".into()], vec![true, false]));
    assert_eq!(done.json()["warnings"], json!(["no object could be read from 1 file: ./pvs-errors.json"]));

    write(here.path(), "pods/default.json", &pods[..pods.len() / 2]);
    let done = run(here.path(), "explain pod new --cluster .");
    assert!(done.code == 2 && done.err.contains("default.json: line 1"), "{}", done.err);
}

fn what_needs_rendering_or_mending_says_how() {
    let here = files(&[("dump", vec![node("a")]), ("slip", vec![node("a").with(json!({"kind": "node"}))])]);
    write(here.path(), "app/kustomization.yaml", "resources: [base]");
    write(here.path(), "app/base/kustomization.yaml", "resources: []");
    write(here.path(), "chart/Chart.yaml", "name: web");
    std::fs::write(here.path().join("bundle.tgz"), [0x1f, 0x8b, 8]).unwrap();
    for (line, expected) in [
        ("what-if --cluster dump -f app", "`kubectl kustomize app | sternpost what-if -f -`"),
        ("what-if --cluster dump -f chart/Chart.yaml", "`helm template chart |"),
        ("what-if --cluster dump -f https://charts.test/a.yaml", "`curl -L https://charts.test/a.yaml |"),
        ("explain pod a --cluster bundle.tgz", "unpack it with `tar -xf`"),
        (
            "explain pod a --cluster slip",
            "slip: line 1: node \"a\": there is no kind \"node\" in v1; did you mean Node?",
        ),
        ("explain pod a --cluster dump --emulated-version 1.99", "the newest release"),
    ] {
        let done = run(here.path(), line);
        assert!(done.code == 2 && done.err.contains(expected), "{line}: {}", done.err);
    }
}

fn a_dumps_own_definitions_give_its_names() {
    let names = json!({"kind": "Goose", "plural": "geese", "singular": "gander", "shortNames": ["gs"]});
    let crd = objects::crd("farm.test", "Goose", &["v1"]).spec(json!({"names": names}));
    let here = files(&[("dump", vec![stored(object("farm.test/v1", "Goose", "grey")), crd])]);
    for name in ["geese", "gs", "gander", "Goose.v1.farm.test"] {
        let done = run(here.path(), &format!("explain delete {name}/grey --cluster dump -o json"));
        assert_eq!(column(&done.json()["deleted"], "name"), ["grey"], "{name}");
    }
    assert!(run(here.path(), "explain delete netpol/a --cluster dump").err.contains("the dump has no networkpolicies"));
}
