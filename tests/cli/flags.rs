//! What the binary says before it starts a controller.

use std::process::Command;

use serde_json::{Value, json};
use testbed::{ControlPlane, Port, Process, Sandbox};

use super::rig::{command, kubeconfig_text, sternpost};
use crate::support::{BINARY, scheduler_config};

scenarios! {
    help_and_version_need_nothing_else,
    what_cannot_work_is_refused_by_name,
    a_gate_is_judged_by_the_servers_release,
    an_election_that_cannot_work_is_refused,
    completions_know_the_flags,
    a_bad_kubeconfig_is_named_with_its_fault_and_its_secrets_stay_out,
    only_a_shadow_falls_back_to_kubectls_context,
    two_servers_are_refused,
    an_unreachable_server_is_named_in_json_and_sigterm_ends_the_wait,
}

async fn fails_with(home: &Sandbox, args: &[&str], expected: &str) -> String {
    let process = sternpost(home, args);
    let (status, log) = (process.exited().await, process.log());
    assert!(matches!(status.code(), Some(1 | 2)) && log.contains(expected), "{args:?} ended with {status}:\n{log}");
    log
}

fn closed_server(home: &Sandbox, name: &str, port: &Port) -> String {
    let server = format!("https://127.0.0.1:{}", port.number());
    home.write(name, kubeconfig_text(json!({"server": server, "insecure-skip-tls-verify": true}), json!({})));
    server
}

async fn help_and_version_need_nothing_else() {
    let home = Sandbox::new().unwrap();
    for (flag, expected) in [("--version", env!("CARGO_PKG_VERSION")), ("--help", "ttl-controller (ttl)")] {
        let process = sternpost(&home, &[flag]);
        assert!(process.exited().await.success() && process.log().contains(expected), "{}", process.log());
    }
}

async fn what_cannot_work_is_refused_by_name() {
    let home = Sandbox::new().unwrap();
    fails_with(&home, &[], "sternpost --controllers=scheduler").await;
    for (flag, expected) in [
        ("--controllers=nonesuch", "garbage-collector-controller (garbagecollector)"),
        ("--secure-port=65536", "--secure-port"),
        ("--emulated-version=1.99", "the newest release that sternpost knows"),
        ("--feature-gates=GenericWorkload=true", "GenericWorkload=true is not supported"),
        ("--feature-gates=WatchListClients=false", "did you mean WatchListClient?"),
        ("--kube-api-qps=NaN", "--kube-api-qps"),
        ("--logging-format=xml", "text, json"),
        ("--no-such-flag=1", "--no-such-flag"),
        ("--config=missing.yaml", "missing.yaml"),
        ("--kubeconfig=missing.conf", "kubeconfig missing.conf: No such file"),
        ("--master=ftp://127.0.0.1", "must start with https://"),
        ("-v=2", "no --kubeconfig was given"),
    ] {
        fails_with(&home, &["--controllers=scheduler", flag], expected).await;
    }
}

async fn a_gate_is_judged_by_the_servers_release(plane: &ControlPlane) {
    let gates = "--feature-gates=InformerResourceVersion=false,JobManagedBy=false";
    let flags = ["--controllers=job,svm", gates, &plane.kubeconfig_flag(), "--emulated-version=1.31"];
    sternpost(plane.sandbox(), &flags).until_logged("deciding as").await;
    if plane.api().minor_version().await > 31 {
        fails_with(plane.sandbox(), &flags[..3], "JobManagedBy=false is not supported").await;
    }
}

async fn an_election_that_cannot_work_is_refused() {
    let home = Sandbox::new().unwrap();
    for (controller, flag, expected) in [
        ("ttl", "lease-duration=10s", "lease duration (10s) must exceed the renew deadline (10s)"),
        ("scheduler", "renew-deadline=2s", "renew deadline (2s) must be more than 1.2 times the retry period (2s)"),
        ("ttl", "retry-period=0", "retry period must be more than zero"),
        ("ttl", "retry-period=2", "--leader-elect-retry-period"),
        ("ttl", "resource-lock=endpoints", "only \"leases\" is supported"),
        ("ttl", "resource-namespace=Kube System", "cannot name a namespace"),
        ("ttl", "resource-name=mine", "the scheduler is off"),
        ("scheduler", "resource-name=kube-controller-manager", "belongs to other controllers"),
    ] {
        let args = [&format!("--controllers={controller}"), "--leader-elect", &format!("--leader-elect-{flag}")];
        fails_with(&home, &args, expected).await;
    }
}

fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let output = Command::new(BINARY).args(["completion", shell]).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("kube-api-qps"), "{shell}");
    }
}

async fn a_bad_kubeconfig_is_named_with_its_fault_and_its_secrets_stay_out() {
    let (home, closed) = (Sandbox::new().unwrap(), Port::reserve());
    let cluster = || json!({"server": format!("https://127.0.0.1:{closed}"), "insecure-skip-tls-verify": true});
    home.write("blank", "\n");
    for (text, expected) in [
        (String::new(), "bad.conf: current-context is not set"),
        ("current-context: prod".into(), "no context named \"prod\""),
        ("users:\n- name: a\n  user: {token: s3cret\nclusters: [\n".into(), "line "),
        (kubeconfig_text(cluster(), json!({"tokenFile": "no-token"})), "no-token"),
        (kubeconfig_text(cluster(), json!({"tokenFile": "blank"})), "blank does not hold a token: it is empty"),
        (kubeconfig_text(cluster(), json!({"exec": {"command": "./no-plugin"}})), "exec: apiVersion must be"),
    ] {
        home.write("bad.conf", text);
        let log = fails_with(&home, &["--controllers=ttl", "--kubeconfig=bad.conf"], expected).await;
        assert!(!log.contains("s3cret"), "{log}");
    }
}

async fn only_a_shadow_falls_back_to_kubectls_context() {
    let (home, port) = (Sandbox::new().unwrap(), Port::reserve());
    std::fs::create_dir(home.dir().join(".kube")).unwrap();
    let server = closed_server(&home, ".kube/config", &port);
    for variable in ["", ".kube/config"] {
        let start = |flag| {
            let mut command = command(&home, &[flag]);
            command.env("KUBECONFIG", variable);
            Process::spawn(command)
        };
        let (writer, shadow) = (start("--controllers=ttl"), start("--shadow"));
        assert!(writer.exited().await.code() == Some(1) && writer.log().contains("no --kubeconfig was given"));
        assert!(shadow.until_logged("waiting for the API server").await.contains(&server));
    }

    let config = scheduler_config(&home, json!({"clientConnection": {"kubeconfig": ".kube/config"}}));
    let named_by_the_file = sternpost(&home, &["--controllers=scheduler,ttl", &config]);
    assert!(named_by_the_file.until_logged("waiting for the API server").await.contains(&server));
}

async fn two_servers_are_refused() {
    let (home, ports) = (Sandbox::new().unwrap(), [Port::reserve(), Port::reserve()]);
    let servers = [closed_server(&home, "a.conf", &ports[0]), closed_server(&home, "b.conf", &ports[1])];
    let config = scheduler_config(&home, json!({"clientConnection": {"kubeconfig": "a.conf"}}));
    let args = ["--controllers=scheduler,ttl", &config, "--kubeconfig=b.conf", "--leader-elect=false"];
    fails_with(&home, &args, &format!("names {} and the flags {}", servers[0], servers[1])).await;
}

async fn an_unreachable_server_is_named_in_json_and_sigterm_ends_the_wait() {
    let (home, port) = (Sandbox::new().unwrap(), Port::reserve());
    let server = closed_server(&home, "closed.conf", &port);
    let saved_on_windows = format!("\u{feff}{}", std::fs::read_to_string(home.dir().join("closed.conf")).unwrap());
    home.write("closed.conf", saved_on_windows.replace('\n', "\r\n"));
    let process =
        sternpost(&home, &["--controllers=*", "--kubeconfig=closed.conf", "--logging-format=json", "--profiling"]);
    let line = process.until_logged("waiting for the API server").await;
    assert!(line.contains(&server) && line.contains("Connection refused"), "{line}");
    assert_eq!(process.terminate().await.code(), Some(0));

    let entries: Vec<Value> = process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let warns = |entry: &&Value| entry["message"].as_str().unwrap().contains("--profiling has no effect");
    assert_eq!(entries.iter().filter(warns).count(), 1);
}
