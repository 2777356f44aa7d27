//! The permissions to write, which a shadow never uses and so cannot test.

use std::{collections::BTreeSet, fmt};

use client::{Client, Discovery, Path};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{
    Checked, Component, KUBE_SYSTEM, Write,
    findings::Findings,
    read::{AT_ONCE, Seen, seen},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    user: String,
    /// Nothing shows whose credentials the component has, so the user is a guess.
    is_guess: bool,
    verb: &'static str,
    group: &'static str,
    /// With any subresource.
    resource: &'static str,
    name: &'static str,
    namespace: &'static str,
}

impl Need {
    fn review(&self) -> Value {
        let Self { user, verb, group, resource, name, namespace, .. } = self;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let mut groups = vec!["system:authenticated"];
        if user.starts_with("system:serviceaccount:") {
            groups.extend(["system:serviceaccounts", "system:serviceaccounts:kube-system"]);
        }
        let attributes = json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name,
            "namespace": namespace,
        });
        json!({"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}})
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        let parts = [(" in the group ", self.group), (" named ", self.name), (" in ", self.namespace)];
        parts.iter().filter(|(_, part)| !part.is_empty()).try_for_each(|(words, part)| write!(f, "{words}{part}"))
    }
}

/// Leaves out what the server does not serve, since no role mentions that and nothing would be written there.
pub(super) fn needs(command_lines: &[(Component, Checked)], discovery: &Discovery) -> BTreeSet<Need> {
    let mut needs = BTreeSet::new();
    for (component, checked) in command_lines {
        for &Write { service_account, namespace, group, resources, names, verbs } in &checked.writes {
            let user = match service_account.filter(|_| checked.uses_service_accounts) {
                Some(account) => format!("system:serviceaccount:{KUBE_SYSTEM}:{account}"),
                None => format!("system:{component}"),
            };
            // The stock role of that user is too small for a manager without service accounts.
            let is_guess = *component == Component::ControllerManager && !checked.uses_service_accounts;
            let is_served = |resource: &&str| match resource.split('/').next().unwrap_or_default() {
                "*" | "signers" => true,
                plural => discovery.versions(group, plural).next().is_some(),
            };
            for resource in resources.split_whitespace().filter(is_served) {
                for name in names.split_whitespace().chain(names.is_empty().then_some("")) {
                    let need = |verb| Need { user: user.clone(), is_guess, verb, group, resource, name, namespace };
                    needs.extend(verbs.split_whitespace().map(need));
                }
            }
        }
    }
    needs
}

pub(super) async fn denied(client: &Client, needs: BTreeSet<Need>) -> Seen<Vec<Need>> {
    let reviews = Path::new("authorization.k8s.io", "v1", "subjectaccessreviews");
    let review = async |need: Need| {
        let answer: Value = seen(client.create(&reviews, &need.review()).json()).await?;
        Seen::Ok((answer["status"]["allowed"] != true).then_some(need))
    };
    let answers: Vec<_> = stream::iter(needs).map(review).buffered(AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

pub(super) fn judge(denied: &[Need], findings: &mut Findings) {
    for need @ Need { user, is_guess, .. } in denied {
        let finding = if *is_guess {
            let message = format!("The manager uses no service accounts. If it is {user}, it lacks these permissions.");
            findings.not_seen("permissions", message, "Try them with `kubectl auth can-i` and its kubeconfig.")
        } else {
            let next = "Grant them. The API server restores its own roles when it starts, unless they opt out.";
            findings.problem("permissions", format!("{user} lacks these permissions."), next)
        };
        finding.about([need]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_reviewed_for_each_verb_and_name_as_whoever_would_act() {
        let write = Write {
            service_account: Some("signer"),
            namespace: "",
            group: "g",
            resources: "signers unserved/status",
            names: "a b",
            verbs: "sign",
        };
        let judged = |uses_service_accounts| {
            let checked = Checked { writes: vec![write, write], uses_service_accounts, ..Checked::default() };
            let needs = needs(&[(Component::ControllerManager, checked)], &Discovery::default());
            let mut findings = Findings::default();
            judge(&Vec::from_iter(needs), &mut findings);
            findings
        };
        let problem = &judged(true).problems[0];
        assert_eq!(problem.message, "system:serviceaccount:kube-system:signer lacks these permissions.");
        assert_eq!(problem.objects, ["sign signers in the group g named a", "sign signers in the group g named b"]);
        assert_eq!(judged(false).checks(), ["", "permissions"]);
    }
}
