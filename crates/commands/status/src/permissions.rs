//! Reviews what the controllers need. A Lease is held whatever its holder may do, and a shadow never tries a write.

use std::{collections::BTreeSet, fmt};

use client::{Client, Discovery, Path};
use features::{Features, TABLE};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{
    Checked, Component, Holder, KUBE_SYSTEM, Permission, Product, User,
    findings::Findings,
    leases::Lease,
    read::{AT_ONCE, Seen, seen},
};

const CHECK: &str = "permissions";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    user: User,
    /// Nothing shows whose credentials the component has, so the user is a guess.
    is_guess: bool,
    verb: &'static str,
    group: &'static str,
    /// With any subresource.
    resource: &'static str,
    name: &'static str,
    namespace: String,
}

impl Need {
    fn review(&self) -> Value {
        let Self { user, verb, group, resource, name, namespace, .. } = self;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name,
            "namespace": namespace,
        });
        json!({"spec": {"user": user.username, "groups": user.groups, "resourceAttributes": attributes}})
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        let parts = [(" in the group ", self.group), (" named ", self.name), (" in ", &self.namespace)];
        parts.iter().filter(|(_, part)| !part.is_empty()).try_for_each(|(words, part)| write!(f, "{words}{part}"))
    }
}

fn user(username: String, groups: &[&str]) -> User {
    User { username, groups: groups.iter().chain(&["system:authenticated"]).map(|&group| group.into()).collect() }
}

/// Leaves out what the server does not serve, since no role mentions that and nothing would be asked there.
fn needs_of(permission: &Permission, holder: &Holder, discovery: &Discovery) -> Vec<Need> {
    let &Permission { service_account, only_reads, namespace, group, resources, names, verbs } = permission;
    let is_served = |resource: &&str| match resource.split('/').next().unwrap_or_default() {
        "*" | "signers" => true,
        plural => discovery.versions(group, plural).next().is_some(),
    };
    let acting_as = |verb| match service_account.filter(|_| holder.uses_service_accounts) {
        // The process lists and watches for every controller.
        Some(account) if !only_reads || verb == "get" => {
            let groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system"];
            user(format!("system:serviceaccount:{KUBE_SYSTEM}:{account}"), &groups)
        }
        _ => holder.user.clone(),
    };
    let mut needs = Vec::new();
    for resource in resources.split_whitespace().filter(is_served) {
        for name in names.split_whitespace().chain(names.is_empty().then_some("")) {
            needs.extend(verbs.split_whitespace().map(|verb| Need {
                user: acting_as(verb),
                is_guess: false,
                verb,
                group,
                resource,
                name,
                namespace: namespace.into(),
            }));
        }
    }
    needs
}

/// The writes that sternpost would make with these command lines.
pub(crate) fn in_stock_places(command_lines: &[(Component, Checked)], discovery: &Discovery) -> BTreeSet<Need> {
    let mut needs = BTreeSet::new();
    for &(component, Checked { uses_service_accounts, ref writes, .. }) in command_lines {
        let holder =
            Holder { user: user(format!("system:{component}"), &[]), uses_service_accounts, ..Holder::default() };
        // The stock role of that user is too small for a manager without service accounts.
        let is_guess = component == Component::ControllerManager && !uses_service_accounts;
        let all = writes.iter().flat_map(|write| needs_of(write, &holder, discovery));
        needs.extend(all.map(|need| Need { is_guess, ..need }));
    }
    needs
}

/// All that each leading sternpost needs.
pub(crate) fn of_holders(
    leases: &[Lease],
    product: &Product,
    discovery: &Discovery,
    findings: &mut Findings,
) -> BTreeSet<Need> {
    let mut needs = BTreeSet::new();
    for lease in leases.iter().filter(|lease| lease.held) {
        if lease.lacks_description() {
            let message = "The holders of these Leases do not say whose credentials they have.";
            findings.not_seen(CHECK, message, "Read their logs, or upgrade them.").about([lease.key()]);
        }
        let Some(holder) = &lease.description else { continue };
        let on = TABLE.iter().filter(|row| holder.features.contains(row.name));
        let features = on.fold(Features::default(), |features, row| features.with(row.feature, true));
        let led = lease.running.iter().flatten().filter(|name| !lease.separate.contains(name));
        for permission in led.flat_map(|name| (product.permissions)(name, features, lease.is_beside())) {
            for mut need in needs_of(&permission, holder, discovery) {
                if need.resource == "leases" && need.name.starts_with("sternpost-") {
                    need.namespace.clone_from(&lease.namespace);
                }
                needs.insert(need);
            }
        }
    }
    needs
}

pub(crate) async fn denied(client: &Client, needs: BTreeSet<Need>) -> Seen<Vec<Need>> {
    let reviews = Path::new("authorization.k8s.io", "v1", "subjectaccessreviews");
    let review = async |need: Need| {
        let answer: Value = seen(client.create(&reviews, &need.review()).json()).await?;
        Seen::Ok((answer["status"]["allowed"] != true).then_some(need))
    };
    let answers: Vec<_> = stream::iter(needs).map(review).buffered(AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

pub(crate) fn judge(denied: Seen<Vec<Need>>, findings: &mut Findings) {
    for need in findings.require(CHECK, "review the controllers' permissions", denied).unwrap_or_default() {
        let user = &need.user.username;
        let finding = if need.is_guess {
            let message = format!("The manager uses no service accounts. If it is {user}, it lacks these permissions.");
            findings.not_seen(CHECK, message, "Try them with `kubectl auth can-i` and its kubeconfig.")
        } else {
            let next = "Grant them. The API server restores its own roles when it starts, unless they opt out.";
            findings.problem(CHECK, format!("{user} lacks these permissions."), next)
        };
        finding.about([need]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_reviewed_for_each_verb_and_name_as_whoever_would_act() {
        let write = Permission {
            only_reads: false,
            service_account: Some("signer"),
            namespace: "",
            group: "g",
            resources: "signers unserved/status",
            names: "a b",
            verbs: "sign",
        };
        let judged = |uses_service_accounts| {
            let checked = Checked { writes: vec![write, write], uses_service_accounts, ..Checked::default() };
            let needs = in_stock_places(&[(Component::ControllerManager, checked)], &Discovery::default());
            let mut findings = Findings::default();
            judge(Ok(Vec::from_iter(needs)), &mut findings);
            findings
        };
        let problem = &judged(true).problems[0];
        assert_eq!(problem.message, "system:serviceaccount:kube-system:signer lacks these permissions.");
        assert_eq!(problem.objects, ["sign signers in the group g named a", "sign signers in the group g named b"]);
        assert_eq!(judged(false).checks(), ["", "permissions"]);
    }
}
