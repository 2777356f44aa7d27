//! The pods of the scheduler, the controller manager and sternpost, which a cluster shows if they run on its nodes.

use client::{Client, Path};
use futures::{StreamExt, TryStreamExt, stream};
use model::{Format, Parts, Pod, Record};
use serde_json::Value;

use crate::{
    Component, KUBE_SYSTEM,
    findings::Findings,
    read::{AT_ONCE, Seen, get, items, list, text},
};

const STERNPOST: &str = "sternpost";
/// The labels by which installers name a component.
const LABELS: [&str; 3] = ["component", "k8s-app", "app.kubernetes.io/name"];
/// The flags whose lists add up.
const LISTS: [&str; 2] = ["--controllers", "--feature-gates"];

#[derive(Clone, Debug, Default)]
pub(crate) struct ComponentPod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) node: String,
    /// `None` for a sternpost beside Kubernetes.
    pub(crate) component: Option<Component>,
    /// For such a sternpost, the component that its first argument names.
    pub(crate) invoked_as: Option<Component>,
    pub(crate) is_running: bool,
    /// The kubelet's reason why its container is down. The phase stays `Running` in a crash loop.
    pub(crate) failure: Option<String>,
    /// It runs on this machine, and its flags name files as this machine does.
    pub(crate) is_local: bool,
    /// One word for each flag, and for each item of a list. `None` if a script or a variable hides them.
    pub(crate) flags: Option<Vec<String>>,
}

impl ComponentPod {
    /// `None` if the pod has ended, or is something else with a similar name.
    fn new(pod: &Value, this_host: &str) -> Option<Self> {
        let (name, spec, phase) = (text(&pod["metadata"]["name"]), &pod["spec"], text(&pod["status"]["phase"]));
        let has_label = |value: &str| LABELS.iter().any(|key| pod["metadata"]["labels"][key] == value);
        let component = Component::ALL.into_iter().find(|it| has_label(it.name()) || name.starts_with(it.name()));
        let program = component.map_or(STERNPOST, Component::name);
        let found = items(&spec["containers"]).iter().find_map(|container| {
            let words = items(&container["command"]).iter().chain(items(&container["args"])).map(text);
            // Its image starts the program.
            let entry_point = (component.is_none() && container["command"].is_null()).then_some(STERNPOST);
            Some((container, stock_manager::arguments(entry_point.into_iter().chain(words), program)?))
        });
        if matches!(phase, "Succeeded" | "Failed") || (found.is_none() && !has_label(program)) {
            return None;
        }
        let is_own = |status: &&Value| found.as_ref().is_none_or(|(container, _)| container["name"] == status["name"]);
        let failure = items(&pod["status"]["containerStatuses"]).iter().filter(is_own).find_map(failure_of);
        let is_running = phase == "Running" && failure.is_none();
        let node = text(&spec["nodeName"]);
        let is_local = is_host(node, this_host);
        let first = found.as_ref().and_then(|(_, words)| words.first());
        let invoked_as = Component::ALL.into_iter().find(|it| first.is_some_and(|word| word == it.name()));
        let flags =
            found.filter(|(_, words)| !words.iter().any(|word| word.contains('$'))).map(|(container, words)| {
                let on_host = |flag: String| on_host(&flag, container, spec).filter(|_| is_local).unwrap_or(flag);
                one_word_each(&words).into_iter().map(on_host).collect()
            });
        let namespace = text(&pod["metadata"]["namespace"]).into();
        Some(Self {
            namespace,
            name: name.into(),
            node: node.into(),
            component,
            invoked_as,
            is_running,
            failure,
            is_local,
            flags,
        })
    }

    /// Whether its processes have this host name.
    pub(crate) fn is_on(&self, host: &str) -> bool {
        self.name == host || is_host(&self.node, host)
    }

    /// The last value of a flag, unless that is empty.
    pub(crate) fn flag(&self, name: &str) -> Option<&str> {
        let mut values = self.flags.iter().flatten().filter_map(|flag| flag.strip_prefix(name)?.strip_prefix('='));
        values.next_back().filter(|value| !value.is_empty())
    }
}

/// Leaves out the states of an ordinary start or stop.
fn failure_of(status: &Value) -> Option<String> {
    let reason = ["waiting", "terminated"].into_iter().find_map(|state| status["state"][state]["reason"].as_str())?;
    (!matches!(reason, "ContainerCreating" | "PodInitializing" | "Completed")).then(|| reason.to_owned())
}

/// No Lease shows a broken replica while another one leads.
pub(crate) fn judge(pods: &[ComponentPod], findings: &mut Findings) {
    for pod in pods {
        if let Some(reason) = &pod.failure {
            let next = format!("See why with `kubectl -n {} describe pod`, and read each one's log.", pod.namespace);
            findings.problem("pod-failing", "These pods do not run.", &next).about([format!("{}: {reason}", pod.name)]);
        }
    }
}

/// A node is named after its host, with or without the domain.
fn is_host(node: &str, host: &str) -> bool {
    let is_short_for =
        |long: &str, short: &str| long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short));
    !node.is_empty() && (node.eq_ignore_ascii_case(host) || is_short_for(node, host) || is_short_for(host, node))
}

/// Leaves out whatever is not a flag, such as a shell's redirections.
pub(crate) fn one_word_each(words: &[String]) -> Vec<String> {
    let (mut words, mut flags) = (words.iter().peekable(), Vec::new());
    while let Some(word) = words.find(|word| word.starts_with('-')) {
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let is_list = LISTS.contains(&name);
        let is_value = |next: &&String| match next.strip_prefix('-') {
            Some(rest) => is_list || rest.starts_with(|first: char| first.is_ascii_digit()),
            None => !next.contains(['>', '|', '&', ';']),
        };
        match value.or_else(|| words.next_if(is_value).map(String::as_str)) {
            Some(list) if is_list => flags.extend(list.split(',').map(|item| format!("{name}={item}"))),
            Some(value) => flags.push(format!("{name}={value}")),
            None => flags.push(name.to_owned()),
        }
    }
    flags
}

/// The flag with the node's path in place of the container's, if it names a file in a `hostPath` volume.
fn on_host(flag: &str, container: &Value, spec: &Value) -> Option<String> {
    let (name, path) = flag.split_once('=')?;
    let mounts = items(&container["volumeMounts"]).iter();
    let within =
        mounts.filter_map(|it| Some((it, std::path::Path::new(path).strip_prefix(it["mountPath"].as_str()?).ok()?)));
    let (mount, rest) = within.min_by_key(|(_, rest)| rest.as_os_str().len())?;
    let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?;
    let parts = [volume["hostPath"]["path"].as_str()?, text(&mount["subPath"]), rest.to_str()?];
    let path: std::path::PathBuf = parts.into_iter().filter(|part| !part.is_empty()).collect();
    Some(format!("{name}={}", path.display()))
}

/// kube-system may have several pods for each node, so only the likely ones are read whole. Elsewhere only
/// sternpost's count, since a component there serves another cluster.
pub(crate) async fn read(client: &Client, namespace: &str) -> Seen<Vec<ComponentPod>> {
    let (pods, mut likely) = (Path::of::<Pod>().namespace(namespace), Vec::new());
    list(client, &pods, Format::Metadata, |encoding, object| {
        let Pod { meta, labels, .. } = Pod::decode_parts(encoding, object, Parts::NONE)?.record;
        let has_label = |name: &str| LABELS.iter().any(|key| labels.get_str(key).is_some_and(|value| *value == name));
        let mut names = Component::ALL.map(Component::name).into_iter().chain([STERNPOST]);
        if names.any(|name| has_label(name) || meta.name.starts_with(name)) {
            likely.push(pods.clone().name(&meta.name));
        }
        Ok(())
    })
    .await?;
    let whole: Vec<_> = stream::iter(&likely).map(|path| get(client, path)).buffered(AT_ONCE).try_collect().await?;
    let host = nix::unistd::gethostname().unwrap_or_default();
    let pods = whole.iter().flatten().filter_map(|pod| ComponentPod::new(pod, &host.to_string_lossy()));
    Ok(pods.filter(|pod| namespace == KUBE_SYSTEM || pod.component.is_none()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, command: &[&str]) -> Value {
        let mounts = json!([{"name": "all", "mountPath": "/etc"}, {"name": "one", "mountPath": "/etc/s.yaml"}]);
        let volume = |name, path| json!({"name": name, "hostPath": {"path": path}});
        json!({"metadata": {"name": name}, "spec": {
            "nodeName": "n1.example.test",
            "containers": [{"command": ["sidecar"]}, {"command": command, "volumeMounts": mounts}],
            "volumes": [volume("all", "/host"), volume("one", "/root/mine.yaml")],
        }})
    }

    fn flags(script: &str, host: &str) -> Option<String> {
        let pod = ComponentPod::new(&pod("kube-scheduler-n1", &["sh", "-c", script]), host).unwrap();
        pod.flags.map(|flags| flags.join(" "))
    }

    #[test]
    fn each_flag_and_each_item_of_a_list_becomes_one_word() {
        let script =
            "exec /bin/kube-scheduler --controllers '-a,*' --on -v 2 --qps -1 --gates=a=b,c --last >>/log 2>&1";
        let expected = "--controllers=-a --controllers=* --on -v=2 --qps=-1 --gates=a=b,c --last";
        assert_eq!(flags(script, "other").unwrap(), expected);
        assert_eq!(flags("kube-scheduler $FLAGS", "other"), None);
    }

    #[test]
    fn on_its_own_node_a_pods_files_are_found_through_its_mounts() {
        let script = "kube-scheduler --a=/etc/s.yaml --b=/etc/pki/ca --c=/etcetera";
        assert_eq!(flags(script, "N1").unwrap(), "--a=/root/mine.yaml --b=/host/pki/ca --c=/etcetera");
        assert_eq!(flags(script, "n1.elsewhere.test").unwrap(), "--a=/etc/s.yaml --b=/etc/pki/ca --c=/etcetera");
    }

    #[test]
    fn a_replica_whose_own_container_fails_is_a_problem_and_does_not_run() {
        for (container, state, reason, fails) in [
            ("own", "waiting", "CrashLoopBackOff", true),
            ("own", "waiting", "ErrImageNeverPull", true),
            ("own", "terminated", "Error", true),
            ("own", "waiting", "ContainerCreating", false),
            ("sidecar", "waiting", "CrashLoopBackOff", false),
        ] {
            let mut pod = pod("kube-scheduler-n1", &["kube-scheduler"]);
            pod["spec"]["containers"][1]["name"] = json!("own");
            let status = json!({"name": container, "state": {state: {"reason": reason}}});
            pod["status"] = json!({"phase": "Running", "containerStatuses": [status]});
            let (pods, mut findings) = ([ComponentPod::new(&pod, "").unwrap()], Findings::default());
            judge(&pods, &mut findings);
            assert_eq!(findings.checks(), [if fails { "pod-failing" } else { "" }, ""], "{container} {reason}");
            assert_eq!(pods[0].is_running, !fails, "{container} {reason}");
        }
    }

    #[test]
    fn a_name_alone_does_not_make_a_component_but_a_label_does() {
        let mut pod = pod("kube-scheduler-extender", &["/start.sh"]);
        assert!(ComponentPod::new(&pod, "").is_none());
        pod["metadata"]["labels"] = json!({"component": "kube-scheduler"});
        assert_eq!(ComponentPod::new(&pod, "").unwrap().flags, None);
        pod["status"] = json!({"phase": "Failed"});
        assert!(ComponentPod::new(&pod, "").is_none());
    }
}
