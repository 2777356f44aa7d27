//! A rollback that is asked for by annotation. `kubectl rollout undo` needs none of this: it changes the template.

use controller::{Event, Path, Requeue, Result, Write};
use model::{Deployment, Encoded, Encoding, Owner, ReplicaSet, Rollout};
use ownership::subject;
use serde_json::{Value, json};

use super::{
    annotations::{ROLLBACK_TO, is_copied},
    replica_sets::ReplicaSets,
    templates::take_template,
};

/// Revision 0 is the one before the current.
pub(super) fn requested(rollout: &Rollout) -> Option<i64> {
    rollout.metadata.annotations().get(ROLLBACK_TO)?.parse().ok()
}

pub(super) async fn perform(sets: &ReplicaSets<'_>, revision: i64) -> Result<Requeue> {
    let (cx, deployment) = (sets.cx, sets.deployment);
    let found = match revision {
        0 => sets.old_sets().filter(|set| set.number() > 0).max_by_key(|set| set.number()),
        _ => sets.all.iter().find(|set| set.number() == revision),
    };
    // The stock role allows no patch, so the object is read whole, and nothing in it is lost.
    let mut object: Value = cx.get(&Path::of::<Deployment>().object(&deployment.meta)).json().await?;
    if object["metadata"]["resourceVersion"] != sets.rollout.metadata.resource_version() {
        return Ok(Requeue::SOON);
    }
    let (name, mut annotations) = (deployment.meta.name.as_str(), sets.rollout.metadata.annotations());
    annotations.remove(ROLLBACK_TO);
    let warning = |reason, message: String| Event::warning(subject(deployment), reason, message);
    let event = match found {
        None => {
            let what = if revision == 0 { "last revision" } else { "the revision to rollback to" };
            warning("DeploymentRollbackRevisionNotFound", format!("Unable to find {what}."))
        }
        Some(set) if set.size.is_new => warning(
            "DeploymentRollbackTemplateUnchanged",
            format!("The rollback revision contains the same template as current deployment {name:?}"),
        ),
        Some(set) => {
            let mut whole: Value = cx.get(&Path::of::<ReplicaSet>().object(&set.meta)).json().await?;
            object["spec"]["template"] = take_template(&mut whole);
            annotations.retain(|key, _| !is_copied(key));
            annotations.extend(set.annotations.clone().into_iter().filter(|(key, _)| is_copied(key)));
            let message = format!("Rolled back deployment {name:?} to revision {}", set.number());
            Event::normal(subject(deployment), "DeploymentRollback", message)
        }
    };
    object["metadata"]["annotations"] = json!(annotations);
    let (api_version, kind, bytes) = (Deployment::API_VERSION, Deployment::KIND, object.to_string().into_bytes());
    let object = Encoded { api_version, kind, encoding: Encoding::Json, bytes };
    cx.write(Write::update(deployment, object, "roll the Deployment back")).await?;
    cx.event(event);
    Ok(Requeue::OnChange)
}
