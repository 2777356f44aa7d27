//! `explain volume`.

use anyhow::{Result, bail};
use attach_detach::{Handling, Inspection, NextStep, NodeReport, Object};
use model::storage::{Claim, PersistentVolume};
use model::{Pod, Text};
use serde_json::{Value, json};

use crate::cluster::unread::{CLAIMS, STORAGE_CLASSES, VOLUMES};
use crate::cluster::{Purpose, Snapshot, Source};
use crate::output::{Answer, Format, Page, Warnings, some_of};

const NODES: usize = 10;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// A PersistentVolume, or pvc/NAME
    #[arg(value_name = "PV|pvc/NAME")]
    name: String,

    /// Answer for a controller that runs with this flag
    #[arg(long)]
    disable_force_detach_on_timeout: bool,
}

impl Args {
    pub(crate) fn named(kind: &str, name: &str) -> Self {
        Self { name: format!("{kind}/{name}"), disable_force_detach_on_timeout: false }
    }
}

pub(crate) async fn explain(args: &Args, source: &Source, format: Format, warnings: &mut Warnings) -> Result<Answer> {
    let (kind, name) = args.name.split_once('/').unwrap_or(("pv", &args.name));
    let by_claim = match kind.to_lowercase().as_str() {
        "pv" | "persistentvolume" | "persistentvolumes" => false,
        "pvc" | "persistentvolumeclaim" | "persistentvolumeclaims" => true,
        _ => bail!("expected a PersistentVolume's name or pvc/NAME, not {:?}", args.name),
    };
    let snapshot = Snapshot::read(source, Purpose::Attaching, warnings).await?;
    let mut name = Text::from(name);
    if by_claim {
        snapshot.unread.require(&[CLAIMS], "which volume the claim has")?;
        let claim = source.find("persistentvolumeclaim", &name, &snapshot.claims, |claim| &claim.meta)?;
        let Some(volume) = &claim.volume_name else {
            snapshot.unread.require(&[STORAGE_CLASSES], "what would bind the claim")?;
            return Ok(unbound(claim, &snapshot, format));
        };
        name = volume.clone();
    }
    snapshot.unread.require(&VOLUMES, "where the volume is")?;
    let volume = source.find("persistentvolume", &name, &snapshot.volumes, |volume| &volume.meta)?;
    let objects = (snapshot.nodes.iter().cloned().map(Object::Node))
        .chain(snapshot.pods.iter().filter(|pod| !pod.volumes.is_empty()).cloned().map(Object::Pod))
        .chain(snapshot.claims.iter().cloned().map(Object::Claim))
        .chain(snapshot.volumes.iter().cloned().map(Object::Volume))
        .chain(snapshot.drivers.iter().cloned().map(Object::Driver))
        .chain(snapshot.csi_nodes.iter().cloned().map(Object::CsiNode))
        .chain(snapshot.attachments.iter().cloned().map(Object::Attachment));
    let options = attach_detach::Options {
        disable_force_detach_on_timeout: args.disable_force_detach_on_timeout,
        ..Default::default()
    };
    let inspection = attach_detach::inspect(objects, volume, &options);
    Ok(answer(volume, inspection, &snapshot, format))
}

fn users<'a>(snapshot: &'a Snapshot, namespace: &'a Text, claim: &'a str) -> impl Iterator<Item = &'a Pod> {
    let uses =
        move |pod: &&Pod| pod.volumes.iter().any(|v| v.claim_name(&pod.meta.name).is_some_and(|name| *name == *claim));
    snapshot
        .pods
        .iter()
        .map(|pod| &**pod)
        .filter(move |pod| pod.meta.namespace == *namespace && !pod.finished)
        .filter(uses)
}

fn unbound(claim: &Claim, snapshot: &Snapshot, format: Format) -> Answer {
    let name = &claim.class;
    let waiting = match (snapshot.classes.iter().find(|class| *class.meta.name == **name), &claim.selected_node) {
        _ if name.is_empty() => "a matching PersistentVolume, since it has no storage class".to_owned(),
        (None, _) => format!("the StorageClass {name}, which was not found, or a PersistentVolume of that class"),
        (Some(class), Some(node)) => format!("{} to make a volume for {node}", class.provisioner),
        (Some(class), None) if class.waits_for_consumer => {
            format!("its first pod to be placed, as class {name} demands")
        }
        (Some(class), None) if class.can_provision() => format!("{} to make a volume", class.provisioner),
        (Some(_), None) => format!("a matching PersistentVolume, since class {name} has no provisioner"),
    };
    let mut page = Page::default();
    page.verdict(false, format_args!("Claim {} has no volume.", claim.meta));
    page.line(1, format_args!("It waits for {waiting}."));
    let pods = some_of(users(snapshot, &claim.meta.namespace, &claim.meta.name).map(|pod| &pod.meta));
    page.line(1, if pods.is_empty() { "No pod uses it.".into() } else { format!("Wanted by {pods}.") });
    let json =
        json!({"volume": null, "claim": claim.meta.to_string(), "settled": false, "message": waiting, "nodes": []});
    Answer::new(format, false, page, || json)
}

fn answer(
    volume: &PersistentVolume,
    Inspection { handling, nodes }: Inspection,
    snapshot: &Snapshot,
    format: Format,
) -> Answer {
    let is_settled = |report: &NodeReport| matches!(report.next_step, NextStep::Attached | NextStep::LeftAlone);
    let settled = nodes.iter().all(is_settled) && !matches!(handling, Handling::Unsupported(_));
    let mut page = Page::default();
    page.verdict(settled, format_args!("Volume {} is {}.", volume.name, if settled { "settled" } else { "waiting" }));
    let message = match &handling {
        Handling::Attached { exclusive: true, .. } => "It attaches to one node at a time.".into(),
        Handling::Attached { exclusive: false, .. } => "It attaches to any number of nodes.".into(),
        Handling::MountedOnly => "It is mounted without being attached.".into(),
        Handling::Unsupported(why) => format!("It cannot be attached: {why}."),
    };
    page.line(1, &message);
    let claim = volume.claim.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name));
    let pods = volume.claim.iter().flat_map(|claim| users(snapshot, &claim.namespace, &claim.name));
    let pods =
        some_of(pods.map(|pod| format!("{} on {}", pod.meta, pod.node_name.as_deref().unwrap_or("no node yet"))));
    page.line(
        1,
        match &claim {
            None => "No claim is bound to it.".into(),
            Some(claim) if pods.is_empty() => format!("No pod uses its claim, {claim}."),
            Some(claim) => format!("Its claim, {claim}, is used by {pods}."),
        },
    );
    let (calm, busy): (Vec<_>, Vec<_>) = nodes.iter().partition(|report| is_settled(report));
    for report in busy.iter().chain(&calm).take(NODES) {
        let node = snapshot.nodes.iter().find(|node| node.name == report.node);
        let health = node.map_or(" (deleted)", |node| if node.ready { "" } else { " (not ready)" });
        let not = |is_so| if is_so { "" } else { "not " };
        let pods = some_of(&report.wanted_by);
        let wanted = if pods.is_empty() { "not wanted".into() } else { format!("wanted by {pods}") };
        let (attached, in_use) = (not(is_attached(report)), not(report.in_use));
        page.heading(format_args!("{}{health}: {wanted}, {attached}attached, {in_use}in use", report.node));
        page.line(1, next_step(&report.next_step).1);
        if report.next_step == NextStep::Attached && !health.is_empty() {
            page.line(1, "no force detach can start while a pod here wants the volume");
        }
    }
    page.more(0, nodes.len(), NODES);
    let nodes: Vec<_> = nodes.iter().map(to_json).collect();
    let json = json!({"volume": volume.name, "claim": claim, "settled": settled, "message": message, "nodes": nodes});
    Answer::new(format, settled, page, || json)
}

fn is_attached(report: &NodeReport) -> bool {
    report.attachment.as_ref().map_or(report.listed, |(_, attached)| *attached)
}

/// A stable name, and words.
fn next_step(next_step: &NextStep) -> (&'static str, String) {
    const TAINT: &str = "the node is tainted node.kubernetes.io/out-of-service";
    let driver = |verb, error: &Option<Text>| match error {
        Some(error) => format!("waits for the driver to {verb}, which says: {error}"),
        None => format!("waits for the driver to {verb}"),
    };
    match next_step {
        NextStep::Attached => ("Attached", "stays attached".into()),
        NextStep::WillAttach => ("WillAttach", "waits for the controller to start attaching".into()),
        NextStep::AwaitsNodes(nodes) => ("AwaitsNodes", format!("waits for the volume to leave {}", some_of(nodes))),
        NextStep::AwaitsAttach(error) => ("AwaitsAttach", driver("attach", error)),
        NextStep::AwaitsUnmount(patience) => {
            let never = format!("no force detach is timed, but one comes as soon as {TAINT}");
            let force = patience.map_or(never, |patience| {
                let minutes = patience.as_secs() / 60;
                format!("a force detach comes {minutes} minutes after the last pod here went, or as soon as {TAINT}")
            });
            ("AwaitsUnmount", format!("waits for the kubelet to unmount; {force}"))
        }
        NextStep::WillForceDetach => {
            ("WillForceDetach", "a force detach is due now: the node is out of service".into())
        }
        NextStep::WillDetach => ("WillDetach", "waits for the controller to start detaching".into()),
        NextStep::AwaitsDetach(error) => ("AwaitsDetach", driver("detach", error)),
        NextStep::LeftAlone => ("LeftAlone", "not the controller's to attach or detach".into()),
    }
}

fn to_json(report: &NodeReport) -> Value {
    let (state, message) = next_step(&report.next_step);
    let force_after = match report.next_step {
        NextStep::AwaitsUnmount(patience) => patience.map(|patience| patience.as_secs()),
        NextStep::WillForceDetach => Some(0),
        _ => None,
    };
    json!({
        "name": report.node,
        "wantedBy": report.wanted_by,
        "attachment": report.attachment.as_ref().map(|(name, _)| name),
        "attached": is_attached(report),
        "inUse": report.in_use,
        "state": state,
        "message": message,
        "forceDetachWithinSeconds": force_after,
    })
}
