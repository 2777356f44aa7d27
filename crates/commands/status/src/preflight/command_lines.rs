//! The components' flags, gates and configuration: as they run now, and as kubeadm would write them next.

use std::{collections::BTreeSet, path::Path};

use client::Client;
use explain::some_of;
use model::Release;
use serde_json::Value;

use crate::{
    Checked, CommandLine, Component, Product,
    controllers::MANAGED,
    findings::Findings,
    pods::{ComponentPod, one_word_each},
    read::{Seen, config_map, items, text},
};

#[derive(Debug, PartialEq)]
pub(super) struct Source {
    name: String,
    component: Component,
    flags: Vec<String>,
    is_local: bool,
}

/// The `ClusterConfiguration`, which is null where kubeadm did not make the cluster.
pub(super) async fn read_kubeadm(client: &Client) -> Seen<Value> {
    let Some(yaml) = config_map(client, "kubeadm-config").await?.remove("ClusterConfiguration") else {
        return Ok(Value::Null);
    };
    serde_saphyr::from_str(&yaml).map_err(|error| error.to_string())
}

/// They are a map in v1beta3, and a list since.
fn extra_args(kubeadm: &Value, component: Component) -> Vec<String> {
    let section = if component == Component::Scheduler { "scheduler" } else { "controllerManager" };
    let args = &kubeadm[section]["extraArgs"];
    let listed = items(args).iter().map(|arg| (text(&arg["name"]), &arg["value"]));
    let mapped = args.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let flag = |(name, value): (&str, &Value)| match value {
        Value::String(_) | Value::Null => format!("--{name}={}", text(value)),
        other => format!("--{name}={other}"),
    };
    one_word_each(&Vec::from_iter(listed.chain(mapped).map(flag)))
}

pub(super) fn sources(pods: &[ComponentPod], kubeadm: &Value, findings: &mut Findings) -> Vec<Source> {
    let mut sources = Vec::new();
    for component in Component::ALL {
        let pods = Vec::from_iter(pods.iter().filter(|pod| pod.component == Some(component)));
        if pods.is_empty() {
            let next = format!("Try its flags on `sternpost {component} --shadow`. {MANAGED}");
            findings.not_seen("flags", format!("No pod shows the flags of {component}."), &next);
        }
        for ComponentPod { name, flags, is_local, .. } in pods.iter().copied() {
            let name = format!("pod {name}");
            match flags.clone() {
                Some(flags) => sources.push(Source { name, component, flags, is_local: *is_local }),
                None => {
                    let message = format!("A script or a variable hides the flags of {component}.");
                    let next = format!("Try them on `sternpost {component} --shadow`.");
                    findings.not_seen("flags", message, &next).about([name]);
                }
            }
        }
        // An upgrade lays them over kubeadm's own flags, which a pod has too.
        let extra = extra_args(kubeadm, component);
        let running = sources.iter().filter(|it| it.component == component).max_by_key(|it| it.is_local);
        let (flags, is_local) = running.map_or((&[][..], false), |it| (&it.flags, it.is_local));
        if !extra.iter().all(|flag| flags.contains(flag)) {
            let is_kept = |flag: &&String| !extra.iter().any(|it| it.split('=').next() == flag.split('=').next());
            let flags = flags.iter().filter(is_kept).chain(&extra).cloned().collect();
            sources.push(Source { name: "ConfigMap kubeadm-config".into(), component, flags, is_local });
        }
    }
    sources
}

pub(super) fn check(
    sources: &[Source],
    product: &Product,
    release: Release,
    scheduler_config: Option<&Path>,
    findings: &mut Findings,
) -> Vec<(Component, Checked)> {
    let (mut all, mut unread) = (Vec::new(), BTreeSet::new());
    for &Source { ref name, component, ref flags, is_local } in sources {
        let checked = (product.check)(&CommandLine {
            component: Some(component),
            flags,
            release,
            reads_files: is_local,
            scheduler_config,
        });
        for refusal in &checked.refusals {
            let message = format!("In the place of {component}, sternpost would not start: {refusal}");
            findings.problem("flags", message, "Remove or change that, or keep this component stock.").about([name]);
        }
        if let Some(cause) = &checked.unread_config {
            let message = format!("Cannot read the scheduler's configuration: {cause}");
            findings.not_seen("flags", message, "Pass a copy of the file with --config.").about([name]);
        }
        unread.extend(checked.has_unread_files.then_some(name));
        all.push((component, checked));
    }
    if !unread.is_empty() {
        let sources = some_of(unread);
        findings
            .warnings
            .push(format!("the keys and other files of {sources} are checked only on their nodes, as root"));
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(extra_args: Value) -> Vec<String> {
        let flags = Some(["--v=2", "--controllers=*", "--controllers=a"].map(str::to_owned).into());
        let pod = ComponentPod { component: Some(Component::ControllerManager), flags, ..ComponentPod::default() };
        let mut findings = Findings::default();
        let sources = sources(&[pod], &json!({"controllerManager": {"extraArgs": extra_args}}), &mut findings);
        assert_eq!(findings.checks(), ["", "flags"], "the scheduler has no pod");
        sources.iter().skip(1).map(|source| source.flags.join(" ")).collect()
    }

    #[test]
    fn kubeadms_flags_are_laid_over_a_pods_unless_it_has_them() {
        assert_eq!(lines(json!([{"name": "controllers", "value": "*,a"}])), [""; 0]);
        let expected = ["--v=2 --controllers=b --controllers=c"];
        assert_eq!(lines(json!([{"name": "controllers", "value": "b,c"}])), expected);
        assert_eq!(lines(json!({"controllers": "b,c"})), expected);
        assert_eq!(lines(json!({"v": 4})), ["--controllers=* --controllers=a --v=4"]);
    }
}
