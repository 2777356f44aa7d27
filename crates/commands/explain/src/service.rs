//! `explain service`. The EndpointSlice controller's own rules say which pods serve it.

mod near_misses;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use model::{Pod, Service, Text};
use network::inspect::{self, Membership};
use serde_json::{Value, json};

use crate::cluster::{Purpose, Snapshot, Stored};
use crate::diagnosis::{Diagnosis, Question, decode_pods};
use crate::json::{items, text};
use crate::output::{Answer, Page, Warnings, count, some_of};

const CONTROLLER: &str = "endpointslice-controller.k8s.io";

struct Port {
    /// Its entry in `spec.ports`. Null for a Service that has none, and only gives addresses.
    spec: Value,
    /// The pods, or for other endpoints their addresses.
    ready: Vec<String>,
    /// How many ready endpoints the controller has published.
    published: usize,
}

impl Port {
    fn name(&self) -> &str {
        text(&self.spec["name"])
    }

    fn target(&self) -> &Value {
        self.spec.get("targetPort").unwrap_or(&self.spec["port"])
    }

    fn title(&self) -> String {
        let (number, protocol) = (&self.spec["port"], self.spec["protocol"].as_str().unwrap_or("TCP"));
        match self.name() {
            _ if self.spec.is_null() => "Its name".into(),
            "" => format!("Port {number}/{protocol}"),
            name => format!("Port {number}/{protocol} ({name})"),
        }
    }
}

pub(crate) async fn explain(question: &Question<'_>, warnings: &mut Warnings) -> Result<Answer> {
    let purpose = Purpose::Namespace(&["services", "pods", "endpointslices", "events"]);
    let mut snapshot = Snapshot::read(question.source, purpose, warnings).await?;
    snapshot.unread.require(&["services"], "what the Service selects")?;
    let stored =
        question.source.find("service", question.name, snapshot.objects.of("", "Service"), Stored::meta)?.clone();
    let (json, mut diagnosis) = (snapshot.objects.json(&stored), Diagnosis::new(&snapshot));
    let specs = Some(items(&json["spec"]["ports"])).filter(|ports| !ports.is_empty()).unwrap_or(&[Value::Null]);
    let mut ports =
        Vec::from_iter(specs.iter().map(|spec| Port { spec: spec.clone(), ready: Vec::new(), published: 0 }));
    let has_selector = json["spec"]["selector"].as_object().is_some_and(|selector| !selector.is_empty());
    if json["spec"]["type"] == "ExternalName" {
        ports.clear();
        let message =
            format!("It is an alias of {} in DNS, and needs no endpoints.", text(&json["spec"]["externalName"]));
        diagnosis.note(&stored, message).setting("spec.externalName");
    } else if has_selector {
        snapshot.unread.require(&["pods"], "which pods serve it")?;
        add_pods(&stored, &snapshot, &mut ports, &mut diagnosis)?;
        let is_behind = |port: &Port| port.published == 0 && !port.ready.is_empty();
        add_slices(&stored, &snapshot, true, &mut ports);
        if ports.iter().any(is_behind) && !snapshot.unread.lacks("endpointslices") {
            warnings.add("its EndpointSlices do not have these endpoints yet; if that lasts, check their controller");
        }
    } else {
        snapshot.unread.require(&["endpointslices"], "which endpoints it has")?;
        diagnosis.rests_on("endpointslices", "it counts as having no endpoints");
        let message = "It has no selector, so its endpoints are those of the EndpointSlices that someone makes for it.";
        diagnosis.note(&stored, message).setting("spec.selector");
        add_slices(&stored, &snapshot, false, &mut ports);
    }
    diagnosis.conclude(&mut snapshot, question, warnings).await?;

    let (name, unserved) = (stored.meta(), ports.iter().filter(|port| port.ready.is_empty()).count());
    diagnosis.causes.iter_mut().for_each(|cause| cause.blocks &= unserved > 0);
    let mut page = Page::default();
    match unserved {
        0 => page.verdict(true, format_args!("Service {name} is served.")),
        _ if unserved == ports.len() => page.verdict(false, format_args!("Service {name} has no ready endpoint.")),
        _ => page.verdict(false, format_args!("Service {name} has no ready endpoint for {}.", count(unserved, "port"))),
    }
    for port in &ports {
        let served = if port.ready.is_empty() { "none".into() } else { some_of(&port.ready) };
        page.line(1, format_args!("{}: {served}", port.title()));
    }
    diagnosis.write(&mut page, [if unserved == 0 { "Notes" } else { "Where it stands" }, "What stops it"]);
    let port = |port: &Port| json!({"name": port.spec["name"], "port": port.spec["port"], "targetPort": port.target(), "ready": port.ready});
    let ports = || Value::from_iter(ports.iter().map(port));
    let json =
        || json!({"name": name.to_string(), "served": unserved == 0, "ports": ports(), "causes": diagnosis.to_json()});
    Ok(Answer::new(question.format, unserved == 0, page, json))
}

fn add_pods(stored: &Stored, snapshot: &Snapshot, ports: &mut [Port], diagnosis: &mut Diagnosis) -> Result<()> {
    diagnosis.rests_on("pods", "it counts as selecting none");
    let (service_parts, pod_parts) = inspect::parts();
    let service: Service = snapshot.objects.decode(stored, service_parts)?;
    let all = snapshot.objects.in_namespace("", "Pod", &service.meta.namespace);
    let selected = all.iter().filter(|it| it.pod().is_some_and(|pod| service.selector.matches(&pod.labels)));
    let pods = decode_pods(snapshot, selected, pod_parts)?;
    if !pods.is_empty() {
        diagnosis.rests_on("nodes", "a pod's node counts as healthy");
    }
    let has_node = |name: &Text| snapshot.unread.lacks("nodes") || snapshot.node(name).is_some();
    let (mut lacking, mut other_family) = (BTreeMap::<usize, Vec<&Arc<Pod>>>::new(), Vec::new());
    for pod in &pods {
        let names = match inspect::membership(&service, pod, has_node) {
            Membership::Ready(names) => names,
            Membership::OtherFamily => {
                other_family.push(pod);
                continue;
            }
            Membership::NotReady if pod.finished && pods.iter().any(|pod| !pod.finished) => continue,
            Membership::NotReady => {
                diagnosis.suspect([pod], true);
                continue;
            }
        };
        for (at, port) in ports.iter_mut().enumerate() {
            match port.spec.is_null() || names.iter().any(|name| *name == port.name()) {
                true => port.ready.push(pod.meta.name.to_string()),
                false => lacking.entry(at).or_default().push(pod),
            }
        }
    }
    if !other_family.is_empty() {
        diagnosis.add_pods(other_family, "It has no address of the Service's IP families.").blocks_if(true);
    }
    for (at, pods) in lacking {
        let (port, protocol) = (&ports[at], ports[at].spec["protocol"].as_str().unwrap_or("TCP"));
        let message =
            format!("{} targets a {protocol} port named {}, which no container has.", port.title(), port.target());
        diagnosis.add_pods(pods, message).blocks_if(port.ready.is_empty());
    }
    for (at, port) in ports.iter().enumerate() {
        note_undeclared(stored, snapshot, at, port, diagnosis);
    }
    near_misses::note(stored, &service.selector, all, pods.iter().all(|pod| pod.finished), diagnosis);
    Ok(())
}

/// A pod may listen on a port that it does not declare, but if it declares others, that is likely a slip.
fn note_undeclared(service: &Stored, snapshot: &Snapshot, at: usize, port: &Port, diagnosis: &mut Diagnosis) {
    let pod = port.ready.first().and_then(|name| snapshot.objects.get("", "Pod", &service.meta().namespace, name));
    let Some(pod) = pod.filter(|_| port.target().is_number()).map(|pod| snapshot.objects.json(pod)) else { return };
    let containers = ["containers", "initContainers"].into_iter().flat_map(|field| items(&pod["spec"][field]));
    let declared = Vec::from_iter(containers.flat_map(|it| items(&it["ports"])).map(|it| &it["containerPort"]));
    if !declared.is_empty() && !declared.contains(&port.target()) {
        let (title, target, name) = (port.title(), port.target(), text(&pod["metadata"]["name"]));
        let message = format!("{title} targets {target}, but {name} declares only {}.", some_of(declared));
        diagnosis.note(service, message).setting(format!("spec.ports[{at}].targetPort"));
    }
}

/// With `has_selector`, the controller's own slices are only counted, since its rules have been applied to the pods.
fn add_slices(service: &Stored, snapshot: &Snapshot, has_selector: bool, ports: &mut [Port]) {
    let slices = snapshot.objects.in_namespace("discovery.k8s.io", "EndpointSlice", &service.meta().namespace);
    for slice in slices.iter().map(|slice| snapshot.objects.json(slice)) {
        let labels = &slice["metadata"]["labels"];
        if labels["kubernetes.io/service-name"] != *service.meta().name {
            continue;
        }
        let ready = items(&slice["endpoints"]).iter().filter(|it| it["conditions"]["ready"] != false);
        let has = |port: &Port| {
            port.spec.is_null() || items(&slice["ports"]).iter().any(|it| text(&it["name"]) == port.name())
        };
        for port in ports.iter_mut().filter(|port| has(port)) {
            port.published += ready.clone().count();
            if !has_selector || labels["endpointslice.kubernetes.io/managed-by"] != CONTROLLER {
                port.ready.extend(ready.clone().map(|endpoint| text(&endpoint["addresses"][0]).to_owned()));
            }
        }
    }
}
