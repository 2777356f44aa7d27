//! The LimitRanger plugin, and the validation of a pod's resources that follows it.

use model::Quantity;
use serde_json::{Value, json};

use crate::json::{containers, entries, fill, items, items_mut, quantity, text};

fn limits_of<'a>(ranges: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    ranges.iter().flat_map(|range| items(&range["spec"]["limits"])).filter(move |item| item["type"] == kind)
}

pub(super) fn default_pod(pod: &mut Value, ranges: &[Value]) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in items_mut(pod, list) {
            for item in limits_of(ranges, "Container") {
                // An applied LimitRange has yet to get its own defaults.
                for (side, defaults) in
                    [("limits", &["default", "max"][..]), ("requests", &["defaultRequest", "default", "max", "min"])]
                {
                    defaults.iter().for_each(|name| fill(container, &json!({"resources": {side: item[name]}})));
                }
            }
        }
    }
}

pub(super) fn check_pod(pod: &Value, ranges: &[Value]) -> Result<(), String> {
    let spec = &pod["spec"];
    for container in containers(spec) {
        let resources = &container["resources"];
        let amount = |side: &str, name: &str| quantity(&resources[side][name]);
        validate(resources)
            .and_then(|()| limits_of(ranges, "Container").try_for_each(|item| check(item, amount)))
            .map_err(|why| format!("container {}: {why}", text(&container["name"])))?;
    }
    let total = |side: &str, name: &str| {
        let amount = |container: &Value| quantity(&container["resources"][side][name]);
        let is_lasting = |container: &&Value| container["restartPolicy"] == "Always";
        let (sidecars, steps): (Vec<_>, Vec<_>) = items(&spec["initContainers"]).iter().partition(is_lasting);
        let running = items(&spec["containers"]).iter().chain(sidecars).filter_map(amount).reduce(|a, b| a + b);
        amount(spec).or(steps.into_iter().filter_map(amount).chain(running).max())
    };
    limits_of(ranges, "Pod").try_for_each(|item| check(item, total))
}

pub(super) fn check_claim(claim: &Value, ranges: &[Value]) -> Result<(), String> {
    let requested = |_: &str, name: &str| quantity(&claim["spec"]["resources"]["requests"][name]);
    limits_of(ranges, "PersistentVolumeClaim").try_for_each(|item| check(item, requested))
}

fn validate(resources: &Value) -> Result<(), String> {
    for (name, request) in entries(&resources["requests"]) {
        let limit = &resources["limits"][name];
        let is_extended = name.contains('/') && !name.contains("kubernetes.io/");
        let (wanted, most) = (quantity(request), quantity(limit));
        let (request, limit) = (text(request), text(limit));
        if (is_extended || name.starts_with("hugepages-")) && wanted != most {
            return Err(format!("{name} cannot be overcommitted, so it needs a limit equal to its request"));
        } else if is_extended && wanted.is_some_and(|it| Quantity::from_units(it.units()) != it) {
            return Err(format!("the {name} request {request} must be a whole number"));
        } else if most.is_some() && wanted > most {
            return Err(format!("the {name} request {request} exceeds the limit {limit}"));
        }
    }
    Ok(())
}

/// `amount` is given `requests` or `limits`, and a resource.
fn check(item: &Value, amount: impl Fn(&str, &str) -> Option<Quantity>) -> Result<(), String> {
    let refuse = |what: &str, name: &str, bound: &Value| {
        Err(format!("a LimitRange sets the {what} of {name} per {} to {}", text(&item["type"]), text(bound)))
    };
    for (name, least) in entries(&item["min"]) {
        if amount("requests", name) < quantity(least) {
            return refuse("minimum", name, least);
        }
    }
    for (name, most) in entries(&item["max"]) {
        if amount("limits", name).is_none_or(|limit| Some(limit) > quantity(most)) {
            return refuse("maximum limit", name, most);
        }
    }
    for (name, most) in entries(&item["maxLimitRequestRatio"]) {
        let [request, limit, ratio] = [amount("requests", name), amount("limits", name), quantity(most)]
            .map(|amount| amount.map_or(0, |it| i128::from(it.millis())));
        if request == 0 || limit == 0 || limit * 1000 > request * ratio {
            return refuse("maximum ratio of limit to request", name, most);
        }
    }
    Ok(())
}
