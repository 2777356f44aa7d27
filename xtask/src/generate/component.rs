//! A controller's Kustomize component: its flag, and its rules in the base's four roles.

use super::table::{Controller, Permission};

pub(super) fn render(controller: &Controller) -> String {
    let mut text = format!(
        "# {}
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {{kind: Deployment, name: sternpost}}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers={}
",
        controller.comment,
        controller.alias.as_ref().unwrap_or(&controller.name)
    );
    let permissions = controller.permissions();
    for (only_reads, role) in [(true, "read"), (false, "write")] {
        for (in_kube_system, kind) in [(false, "ClusterRole"), (true, "Role")] {
            let own =
                permissions.iter().filter(|it| (it.only_reads, it.in_kube_system) == (only_reads, in_kube_system));
            let rules: String = own.map(rule).collect();
            if !rules.is_empty() {
                text += &format!("  - target: {{kind: {kind}, name: {role}.sternpost}}\n    patch: |\n{rules}");
            }
        }
    }
    text
}

fn rule(Permission { group, resources, names, verbs, why, .. }: &Permission) -> String {
    let comment = if why.is_empty() { String::new() } else { format!("      # {why}.\n") };
    let mut fields = match group {
        Some(group) => vec![("apiGroups", group), ("resources", resources)],
        None => vec![("nonResourceURLs", resources)],
    };
    fields.extend((!names.is_empty()).then_some(("resourceNames", names)));
    fields.push(("verbs", verbs));
    let fields: String = fields.iter().map(|(name, items)| format!("          {name}: [{}]\n", list(items))).collect();
    format!("{comment}      - op: add\n        path: /rules/-\n        value:\n{fields}")
}

fn list(items: &str) -> String {
    let quoted = |item| if ["", "*"].contains(&item) { format!("{item:?}") } else { String::from(item) };
    Vec::from_iter(items.split(' ').map(quoted)).join(", ")
}
