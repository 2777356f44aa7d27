//! The Leases of the scheduler and the controllers, and the guards that are recorded on them.

use std::time::Duration;

use client::{Client, Path};
use controller::SECOND_CONTROLLER;
use election::{HOLDER, RUNNING_CONTROLLERS, SEPARATE_CONTROLLERS};
use explain::Page;
use jiff::Timestamp;
use model::Format;
use serde::Serialize;
use serde_json::Value;
use stock_manager::STERNPOST_SUFFIX;

use crate::{
    Component, Holder,
    findings::Findings,
    read::{Seen, list, text},
};

const OWN_PREFIX: &str = "sternpost-";
/// A leader renews every 2 s by default.
const RENEWAL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Program {
    Stock,
    Sternpost,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Lease {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// It has a holder that renews it.
    pub(crate) held: bool,
    pub(crate) holder: Option<String>,
    pub(crate) program: Option<Program>,
    since: Option<Timestamp>,
    renewed: Option<Timestamp>,
    /// What a sternpost says that it runs.
    #[serde(skip)]
    pub(crate) running: Option<Vec<String>>,
    #[serde(skip)]
    pub(crate) description: Option<Holder>,
    /// The members of its group that have Leases of their own.
    #[serde(skip)]
    pub(crate) separate: Vec<String>,
    /// Why its controller has stopped itself.
    #[serde(skip)]
    guard: Option<String>,
}

impl Lease {
    pub(crate) fn new(object: &Value, now: Timestamp) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let (name, time) = (text(&metadata["name"]), |field| text(&spec[field]).parse::<Timestamp>().ok());
        let annotation = |key| metadata["annotations"][key].as_str();
        let names = |key| annotation(key).map(|list| Vec::from_iter(list.split(',').map(str::to_owned)));
        let holder = Some(text(&spec["holderIdentity"])).filter(|holder| !holder.is_empty());
        let program = holder.map(|holder| match holder.ends_with(STERNPOST_SUFFIX) || name.starts_with(OWN_PREFIX) {
            true => Program::Sternpost,
            false => Program::Stock,
        });
        let (renewed, seconds) = (time("renewTime"), spec["leaseDurationSeconds"].as_i64().unwrap_or_default());
        Self {
            namespace: text(&metadata["namespace"]).into(),
            name: name.into(),
            held: holder.is_some() && renewed.is_some_and(|at| now.duration_since(at).as_secs().abs() < seconds),
            holder: holder.map(str::to_owned),
            program,
            since: time("acquireTime").filter(|_| holder.is_some()),
            renewed,
            // A stock holder leaves its predecessor's annotations as they are.
            running: names(RUNNING_CONTROLLERS).filter(|_| program == Some(Program::Sternpost)),
            description: annotation(HOLDER)
                .filter(|_| program == Some(Program::Sternpost))
                .and_then(|text| serde_json::from_str(text).ok()),
            separate: names(SEPARATE_CONTROLLERS).unwrap_or_default(),
            guard: annotation(SECOND_CONTROLLER).map(str::to_owned),
        }
    }

    pub(crate) fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The host name that starts the holder's identity.
    pub(crate) fn host(&self) -> &str {
        self.holder.as_deref().and_then(|holder| holder.split('_').next()).unwrap_or_default()
    }

    /// The holder, in a few words.
    pub(crate) fn leader(&self) -> String {
        let program = if self.program == Some(Program::Sternpost) { "sternpost" } else { "stock" };
        format!("{program} on {}", self.host())
    }

    pub(crate) fn is_beside(&self) -> bool {
        self.name.starts_with(OWN_PREFIX)
    }

    /// A sternpost describes itself in its first renewal.
    pub(crate) fn lacks_description(&self) -> bool {
        self.held && self.program == Some(Program::Sternpost) && self.description.is_none()
    }

    fn has_expired(&self) -> bool {
        self.holder.is_some() && !self.held
    }

    pub(crate) fn write(&self, page: &mut Page) {
        let time = |word, time: Option<Timestamp>| time.map(|time| format!(", {word} {time:.0}")).unwrap_or_default();
        let state = match &self.holder {
            None => "free".to_owned(),
            Some(_) if self.held => format!("{}{}", self.leader(), time("since", self.since)),
            Some(_) => format!("expired; was {}{}", self.leader(), time("until", self.renewed)),
        };
        page.line(1, format_args!("{}: {state}", self.name));
    }
}

/// `named` has the keys of Leases that command lines name.
pub(crate) async fn read(client: &Client, namespaces: &[&str], named: &[&str]) -> Seen<Vec<Lease>> {
    let mut leases = read_once(client, namespaces, named).await?;
    // This machine's clock may differ from the holder's, so a Lease that changes is held whatever its time says.
    if leases.iter().any(|lease| lease.has_expired() || lease.lacks_description()) {
        tokio::time::sleep(RENEWAL).await;
        let earlier = std::mem::replace(&mut leases, read_once(client, namespaces, named).await?);
        for lease in leases.iter_mut().filter(|lease| lease.has_expired()) {
            lease.held = earlier.iter().any(|it| it.key() == lease.key() && it.renewed != lease.renewed);
        }
    }
    Ok(leases)
}

async fn read_once(client: &Client, namespaces: &[&str], named: &[&str]) -> Seen<Vec<Lease>> {
    let mut leases = Vec::new();
    for namespace in namespaces {
        let path = Path::new("coordination.k8s.io", "v1", "leases").namespace(namespace);
        list(client, &path, Format::Json, |_, object| {
            let lease = Lease::new(&serde_json::from_slice(object)?, client.now());
            let is_ours = lease.is_beside() || lease.program == Some(Program::Sternpost);
            if is_ours || Component::ALL.iter().any(|it| it.name() == lease.name) || named.contains(&&*lease.key()) {
                leases.push(lease);
            }
            Ok(())
        })
        .await?;
    }
    Ok(leases)
}

pub(crate) fn judge(leases: &[Lease], findings: &mut Findings) {
    for lease @ Lease { namespace, name, .. } in leases {
        if let Some(evidence) = &lease.guard {
            let message = format!("The controller of {name} has stopped, because it saw a second one: {evidence}");
            let command = format!("kubectl -n {namespace} annotate lease {name} {SECOND_CONTROLLER}-");
            findings.problem("guard", message, &format!("Turn off one of the two, then run `{command}`."));
        }
        if lease.has_expired() && lease.is_beside() {
            let message = "The holders of these Leases have stopped without handing them on.";
            let next = "Read those replicas' logs. If they are gone for good, delete the Leases.";
            findings.problem("lease-expired", message, next).about([lease.key()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

    fn object(name: &str, holder: &str, renewed: i64) -> Value {
        let renewed = Timestamp::from_second(renewed).unwrap();
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
        json!({"metadata": {"name": name, "annotations": {RUNNING_CONTROLLERS: "a,b"}}, "spec": spec})
    }

    #[test]
    fn the_holder_or_the_name_tells_the_program_and_only_sternposts_list_counts() {
        for (name, holder, program, says_what_it_runs) in [
            ("kube-scheduler", "n1_id", Some(Program::Stock), false),
            ("kube-scheduler", "n1_id_sternpost", Some(Program::Sternpost), true),
            ("kube-scheduler", "", None, false),
            ("sternpost-ttl", "n1_id", Some(Program::Sternpost), true),
        ] {
            let lease = Lease::new(&object(name, holder, 0), Timestamp::UNIX_EPOCH);
            assert_eq!((lease.program, lease.running.is_some()), (program, says_what_it_runs), "{name} {holder}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_with_another_clock_is_told_from_one_that_has_stopped() {
        let cluster = simulator::Cluster::new(Timestamp::from_second(1000).unwrap());
        for (name, renewed) in [("other", 0), ("sternpost-ahead", 2000), ("sternpost-behind", 0), ("sternpost-ok", 999)]
        {
            cluster.create(LEASES, object(name, "n1_id", renewed)).unwrap();
        }
        let renew = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            cluster.patch(&format!("{LEASES}/sternpost-behind"), object("sternpost-behind", "n1_id", 2)).unwrap();
        };
        let client = cluster.client();
        let (leases, mut findings) = (tokio::join!(read(&client, &["kube-system"], &[]), renew).0, Findings::default());
        let leases = leases.unwrap();
        assert_eq!(Vec::from_iter(leases.iter().map(|lease| lease.held)), [false, true, true]);
        judge(&leases, &mut findings);
        assert_eq!(findings.problems[0].objects, ["kube-system/sternpost-ahead"]);
    }
}
