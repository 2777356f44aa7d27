//! Whether discovery told of every resource.

use std::{collections::HashSet, ops::ControlFlow};

use anyhow::{Result, ensure};
use controller::{Discovery, Path};
use serde_json::Value;

use super::{
    Cx,
    collection::{Listed, list},
};

/// The groups that discovery itself reports, in Kubernetes' words, so that a handover rewrites no condition.
pub(super) fn failures(served: &Discovery) -> Option<String> {
    let describe = |(group, version)| format!("{group}/{version}: stale GroupVersion discovery: {group}/{version}");
    let mut failed: Vec<_> = served.failed.iter().cloned().map(describe).collect();
    failed.sort();
    let (count, failed) = (failed.len(), failed.join(", "));
    let cause = "unable to retrieve the complete list of server APIs";
    (count > 0).then(|| format!("Discovery failed for some groups, {count} failing: {cause}: {failed}"))
}

/// A server that is starting omits CRDs and aggregated APIs and reports no failure, so their definitions are read too.
pub(super) async fn check_complete(cx: &Cx, served: &Discovery) -> Result<()> {
    check_custom_resources(cx, served).await?;
    check_aggregated_apis(cx, served).await
}

async fn check_custom_resources(cx: &Cx, served: &Discovery) -> Result<()> {
    let definitions = Path::new("apiextensions.k8s.io", "v1", "customresourcedefinitions");
    let (listed, mut unlisted) = (served.preferred().map(ToString::to_string).collect::<HashSet<_>>(), Vec::new());
    let collect = |Listed { meta: definition, .. }| {
        unlisted.extend(Some(definition.name).filter(|name| !listed.contains(name.as_str())));
        ControlFlow::Continue(())
    };
    list(cx, &definitions, collect).await?;
    for name in unlisted {
        let definition: Value = match cx.get(&definitions.clone().name(&name)).json().await {
            Err(error) if error.is_not_found() => continue,
            definition => definition?,
        };
        let is_established = items(&definition["status"]["conditions"])
            .any(|condition| condition["type"] == "Established" && condition["status"] == "True");
        let is_served = is_established && items(&definition["spec"]["versions"]).any(|it| it["served"] == true);
        ensure!(!is_served || definition["spec"]["scope"] != "Namespaced", "Discovery omits {name}");
    }
    Ok(())
}

async fn check_aggregated_apis(cx: &Cx, served: &Discovery) -> Result<()> {
    let services: Value = cx.get(&Path::new("apiregistration.k8s.io", "v1", "apiservices")).json().await?;
    let mut unlisted = Vec::new();
    for spec in items(&services["items"]).map(|it| &it["spec"]).filter(|spec| spec["service"].is_object()) {
        let [group, version] = ["group", "version"].map(|field| spec[field].as_str().unwrap_or_default());
        if !served.group_versions.iter().any(|listed| listed.0 == group && listed.1 == version) {
            unlisted.push((group, version));
        }
    }
    for (group, version) in unlisted {
        // An API may well serve nothing, as a metrics adapter without rules does. Only it can say so.
        let document = cx.get(&Path::group_version(group, version)).json::<Value>().await;
        let holds_objects = |it: &Value| it["namespaced"] == true && items(&it["verbs"]).any(|verb| verb == "delete");
        let holds_nothing = document.is_ok_and(|document| !items(&document["resources"]).any(holds_objects));
        ensure!(holds_nothing, "Discovery omits {group}/{version}");
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
