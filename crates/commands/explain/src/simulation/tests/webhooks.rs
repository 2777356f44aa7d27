//! Which webhooks and admission policies an answer names.

use super::*;

fn registered(kind: &str) -> Value {
    object("admissionregistration.k8s.io/v1", kind, "guard")
}

fn rules(operation: &str, group: &str, resource: &str) -> Value {
    json!([{"operations": [operation], "apiGroups": [group], "resources": [resource]}])
}

fn webhook(terms: Value) -> Value {
    registered("ValidatingWebhookConfiguration").with(json!({"webhooks": [terms]}))
}

/// Whether an apply, a drain and a delete name the guard.
fn is_named(objects: &[Value]) -> [bool; 3] {
    let cluster = [&nodes(&[4, 4])[..], &running(&workload("ReplicaSet", "old", 1), "a"), objects].concat();
    ["what-if -f MANIFESTS", "what-if --drain a", "explain delete rs/old"].map(|line| {
        Answer::of(&cluster, &[workload("Deployment", "web", 1)], line).0["warnings"].to_string().contains(" guard")
    })
}

#[test]
fn a_webhook_is_named_if_its_rules_match() {
    for (rules, named) in [
        (rules("CREATE", "", "pods"), [true, true, false]),
        (rules("CREATE", "", "pods/eviction"), [false, true, false]),
        (rules("DELETE", "", "pods"), [false, false, true]),
        (rules("*", "apps", "deployments"), [true, false, false]),
        (rules("*", "*", "*/*"), [true; 3]),
        (rules("*", "example.test", "*"), [false; 3]),
        (json!([]), [false; 3]),
    ] {
        assert_eq!(is_named(&[webhook(json!({"rules": rules}))]), named, "{rules}");
    }
}

#[test]
fn selectors_rule_a_webhook_out_only_by_what_is_known() {
    let selecting = |field: &str, key: &str, value: &str| {
        webhook(json!({"rules": rules("CREATE", "", "pods"), field: {"matchLabels": {key: value}}}))
    };
    let (meshed, namespace) = (selecting("namespaceSelector", "mesh", "on"), object("v1", "Namespace", "default"));
    assert_eq!(is_named(std::slice::from_ref(&meshed)), [true, true, false]);
    assert_eq!(is_named(&[meshed.clone(), namespace.clone()]), [false; 3]);
    assert_eq!(is_named(&[meshed, namespace.label("mesh", "on")]), [true, true, false]);
    assert_eq!(is_named(&[selecting("namespaceSelector", "kubernetes.io/metadata.name", "shop")]), [false; 3]);
    assert_eq!(is_named(&[selecting("objectSelector", "app", "web")]), [true, false, false]);
}

#[test]
fn a_policy_is_named_unless_no_binding_enforces_it() {
    for kind in ["MutatingAdmissionPolicy", "ValidatingAdmissionPolicy"] {
        let policy = registered(kind).spec(json!({"matchConstraints": {"resourceRules": rules("*", "apps", "*")}}));
        assert_eq!(is_named(std::slice::from_ref(&policy)), [true, false, true]);
        for (spec, named) in [
            (json!({"matchResources": {"excludeResourceRules": rules("DELETE", "*", "*")}}), [true, false, false]),
            (json!({"policyName": "other"}), [false; 3]),
            (json!({"validationActions": ["Audit"]}), [false; 3]),
        ] {
            let binding = registered(&format!("{kind}Binding")).spec(json!({"policyName": "guard"})).spec(spec);
            assert_eq!(is_named(&[policy.clone(), binding]), named, "{kind}");
        }
    }
}
