//! Finds the webhooks and admission policies that a request would reach. None is run, so the answer names them.
//!
//! What is unknown, such as the outcome of `matchConditions`, counts as a match.

use std::collections::BTreeSet;

use model::{Labels, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::Admission;
use crate::cluster::Snapshot;
use crate::json::{entries, items, text};
use crate::output::first_of;
use crate::simulation::key::NAMESPACES;

const GROUP: &str = "admissionregistration.k8s.io";
const MAX_NAMED: usize = 10;
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Default)]
pub(super) struct Webhooks {
    unreached: Vec<Webhook>,
    reached: BTreeSet<String>,
}

/// A webhook, or a policy with one of its bindings.
struct Webhook {
    title: String,
    /// A request must match each.
    filters: Vec<Filter>,
}

struct Filter {
    /// If empty, any request matches.
    rules: Vec<Value>,
    excluded: Vec<Value>,
    namespaces: Selector,
    objects: Selector,
}

struct Request<'a> {
    operation: &'a str,
    group: &'a str,
    plural: &'a str,
    subresource: &'a str,
    metadata: &'a Value,
}

impl Webhooks {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        let all =
            |kind: &str| Vec::from_iter(snapshot.objects.of(GROUP, kind).iter().map(|it| snapshot.objects.json(it)));
        let title = |kind: &str, object: &Value| format!("{kind} {}", text(&object["metadata"]["name"]));
        let mut unreached = Vec::new();
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            for configuration in all(kind) {
                for webhook in items(&configuration["webhooks"]).iter().filter(|it| it["rules"][0].is_object()) {
                    let filters = vec![Filter::new(webhook, "rules")];
                    unreached.push(Webhook { title: title(kind, &configuration), filters });
                }
            }
        }
        for kind in ["MutatingAdmissionPolicy", "ValidatingAdmissionPolicy"] {
            let (bindings, are_unknown) =
                (all(&format!("{kind}Binding")), snapshot.unread.lacks(&format!("{}bindings", kind.to_lowercase())));
            for policy in all(kind) {
                let specs = bindings.iter().map(|binding| &binding["spec"]);
                let own = specs.filter(|spec| spec["policyName"] == policy["metadata"]["name"] && has_effect(spec));
                for binding in own.chain(are_unknown.then_some(&Value::Null)) {
                    let filters = [&policy["spec"]["matchConstraints"], &binding["matchResources"]];
                    let filters = filters.map(|terms| Filter::new(terms, "resourceRules")).into();
                    unreached.push(Webhook { title: title(kind, &policy), filters });
                }
            }
        }
        Self { unreached, reached: BTreeSet::new() }
    }
}

/// A validating policy's binding may only warn or audit.
fn has_effect(binding: &Value) -> bool {
    binding["validationActions"].as_array().is_none_or(|actions| actions.contains(&"Deny".into()))
}

impl Admission {
    /// Notes who would be asked about a request. `resource` is like `jobs.batch` or `pods/eviction`.
    pub(crate) fn note_request(&mut self, operation: &str, resource: &str, metadata: &Value) {
        if self.webhooks.unreached.is_empty() {
            return;
        }
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let request = Request { operation, group, plural, subresource, metadata };
        let name = text(&metadata[if resource == NAMESPACES { "name" } else { "namespace" }]);
        let namespace = self.policy("", "Namespace", "", name).map(|namespace| labels(&namespace["metadata"]));
        let is_selected = |selector: &Selector| {
            selector.requirements().iter().all(|requirement| match &namespace {
                _ if name.is_empty() => true,
                _ if requirement.key == NAME_LABEL => requirement.accepts(Some(&name.into())),
                Some(labels) => requirement.matches(labels),
                None => true,
            })
        };
        // A deletion reads no labels of most kinds.
        let own = (!self.only_deletes || metadata["labels"].is_object()).then(|| labels(metadata));
        let matches = |filter: &Filter| {
            (filter.rules.is_empty() || filter.rules.iter().any(|rule| request.matches(rule)))
                && !filter.excluded.iter().any(|rule| request.matches(rule))
                && is_selected(&filter.namespaces)
                && own.as_ref().is_none_or(|labels| filter.objects.matches(labels))
        };
        let Webhooks { unreached, reached } = &mut self.webhooks;
        reached.extend(unreached.extract_if(.., |it| it.filters.iter().all(matches)).map(|it| it.title));
    }

    pub(crate) fn webhook_warning(&self) -> Option<String> {
        let names = first_of(MAX_NAMED, &self.webhooks.reached);
        (!names.is_empty()).then(|| format!("these may refuse or change a request, and are not simulated: {names}"))
    }
}

impl Filter {
    fn new(terms: &Value, rules: &str) -> Self {
        let selector = |field: &str| {
            let selector = Deserialize::deserialize(&terms[field]).ok();
            Selector::from_api(Some(&selector.unwrap_or_default()))
                .unwrap_or_else(|_| Selector::of_labels(&Labels::default()))
        };
        Self {
            rules: items(&terms[rules]).into(),
            excluded: items(&terms["excludeResourceRules"]).into(),
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
        }
    }
}

impl Request<'_> {
    /// Versions are ignored, since by default the server converts a request to the one that a rule names.
    fn matches(&self, rule: &Value) -> bool {
        let covers = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let lists = |field: &str, value: &str| items(&rule[field]).iter().any(|it| covers(text(it), value));
        let is_resource = |pattern: &Value| {
            let (plural, subresource) = text(pattern).split_once('/').unwrap_or((text(pattern), ""));
            covers(plural, self.plural) && covers(subresource, self.subresource)
        };
        let other_scope = if text(&self.metadata["namespace"]).is_empty() { "Namespaced" } else { "Cluster" };
        lists("operations", self.operation)
            && lists("apiGroups", self.group)
            && items(&rule["resources"]).iter().any(is_resource)
            && rule["scope"] != other_scope
            && (items(&rule["resourceNames"]).is_empty() || lists("resourceNames", text(&self.metadata["name"])))
    }
}

fn labels(metadata: &Value) -> Labels {
    entries(&metadata["labels"]).map(|(key, value)| (key, text(value))).collect()
}
