//! Creates or updates a workload, and brings in what it owns.

use anyhow::{Context, Result, ensure};
use garbage_collector::ObjectId;
use model::{OwnerRef, Uid};
use serde_json::{Value, json};

use super::fresh_uid;
use crate::cluster::Stored;
use crate::json::{fill, merge, number, text};
use crate::simulation::key::{DAEMON_SETS, DEPLOYMENTS, JOBS, Key, NODES, REPLICA_SETS, STATEFUL_SETS, WORKLOADS};
use crate::simulation::{Group, MAX_PODS, Origin, Simulation, complete};
use crate::what_if::nodes::reference;
use crate::what_if::validation::{check_update, has_same_template};

/// Lets a workload act, as the manifest has it or else as it is. Returns false if there is neither.
pub(crate) fn apply_workload(simulation: &mut Simulation<'_>, key: &Key, manifest: Option<Value>) -> Result<bool> {
    let index = simulation.index;
    // Helm deletes a hook before it makes it again.
    let is_hook = manifest.as_ref().is_some_and(|it| it["metadata"]["annotations"]["helm.sh/hook"].is_string());
    let stored = index.get(key).filter(|_| !is_hook).map(|stored| index.json(stored));
    let mut live = simulation.get(key).filter(|_| !is_hook).or(stored).unwrap_or_default();
    let has_template = live["spec"]["template"]["spec"]["containers"][0].is_object();
    let Some(mut object) = manifest.or_else(|| has_template.then(|| live.clone())) else { return Ok(false) };

    // The snapshot may lack a workload that its dependents name.
    let kind = WORKLOADS.iter().find(|(_, resource)| key.resource == *resource).map_or("", |(kind, _)| kind);
    let named = index.owners(kind, &key.namespace, &key.name).into_iter().find(|it| it.name == key.name && !is_hook);
    let uid = live["metadata"]["uid"].as_str().map(Uid::from).or(named.map(|owner| owner.uid.clone()));
    let owner = OwnerRef {
        api_version: text(&object["apiVersion"]).into(),
        kind: kind.into(),
        name: key.name.clone(),
        uid: uid.unwrap_or_else(|| fresh_uid(key).as_str().into()),
        ..OwnerRef::default()
    };
    if named.is_some() && live.is_null() {
        simulation.warn(format!("{} has pods but was not read, so its template counts as changed", key.title()));
    }
    simulation.admission().tracker.apply(owner.uid.clone(), key);
    if key.resource == DAEMON_SETS {
        index.all(NODES).iter().for_each(|node| simulation.load(node));
    }
    simulation.load_dependents(key, &owner, &object);
    let sets = if key.resource == DEPLOYMENTS { take_over_replica_sets(simulation, key, &owner)? } else { Vec::new() };
    let is_active = |stored: &&&Stored| stored.pod().is_some_and(|pod| pod.is_active());
    let pods = sets.iter().chain([&owner]).flat_map(|it| index.dependents(&ObjectId::of_owner(it))).filter(is_active);
    let replicas = live["spec"]["replicas"].as_u64().unwrap_or(pods.count().max(1) as u64);
    let replicas = (key.resource != JOBS && key.resource != DAEMON_SETS).then_some(replicas);

    let created = simulation.cluster.now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    fill(&mut object, &json!({"metadata": live["metadata"], "spec": {"replicas": replicas}, "status": live["status"]}));
    fill(&mut object, &json!({"metadata": {"uid": owner.uid, "creationTimestamp": created}}));
    complete(&key.resource, &mut object);
    let wanted = number(&object["spec"]["replicas"]);
    ensure!(wanted <= MAX_PODS as i64, "{} asks for more than the limit of {MAX_PODS} pods", key.title());
    if has_template {
        complete(&key.resource, &mut live);
        update(simulation, key, &live, &mut object)?;
    }
    simulation.put(key.clone(), object);
    Ok(true)
}

fn update(simulation: &Simulation<'_>, key: &Key, live: &Value, object: &mut Value) -> Result<()> {
    check_update(key, live, object).context("the API server would refuse it")?;
    let is_same = has_same_template(&live["spec"], &object["spec"]);
    if is_same {
        merge(object, json!({"spec": {"template": null}}));
        merge(object, json!({"spec": {"template": live["spec"]["template"]}}));
    } else {
        // A DaemonSet's pods are up to date while they match this number, which the server would raise.
        merge(object, json!({"metadata": {"annotations": {"deprecated.daemonset.template.generation": null}}}));
    }
    // Without its revisions, the controller could not tell that its pods are up to date.
    if is_same
        && matches!(&*key.resource, STATEFUL_SETS | DAEMON_SETS)
        && simulation.index.snapshot.unread.lacks("controllerrevisions")
    {
        merge(object, json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}));
    }
    merge(object, json!({"metadata": {"generation": number(&live["metadata"]["generation"]).saturating_add(1)}}));
    Ok(())
}

/// Returns the Deployment's ReplicaSets. The pods of one that was not read are simply deleted.
fn take_over_replica_sets(simulation: &mut Simulation<'_>, key: &Key, deployment: &OwnerRef) -> Result<Vec<OwnerRef>> {
    simulation.start(Group::Deployments)?;
    let (index, prefix) = (simulation.index, format!("{}-", key.name));
    let owned =
        index.dependents(&ObjectId::of_owner(deployment)).iter().filter(|it| it.resource().kind == "ReplicaSet");
    let pods = |set: &OwnerRef| index.dependents(&ObjectId::of_owner(set)).iter().filter_map(|stored| stored.pod());
    // The name of a ReplicaSet gives its Deployment away.
    let is_unread = |set: &&OwnerRef| {
        let hash = pods(set).next().and_then(|pod| pod.labels.get_str("pod-template-hash"));
        hash.is_some_and(|hash| set.name.strip_prefix(&prefix) == Some(hash))
            && index.get(&Key::new(REPLICA_SETS, &key.namespace, &set.name)).is_none()
    };
    let unread = index.owners("ReplicaSet", &key.namespace, &prefix).into_iter().filter(is_unread).cloned();
    let sets: Vec<_> = owned.map(|stored| reference(stored)).chain(unread).collect();
    for set in &sets {
        simulation.admission().tracker.apply(set.uid.clone(), key);
        if !simulation.load_workload(&key.namespace, set) {
            pods(set).for_each(|pod| simulation.disrupt(pod, Origin::Applied));
            let title = key.title();
            simulation.warn(format!("the ReplicaSets of {title} were not read, so its pods are replaced all at once"));
        }
    }
    Ok(sets)
}
