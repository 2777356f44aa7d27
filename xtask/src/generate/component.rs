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
    for (role, kind, permissions) in controller.roles() {
        text += &format!("  - target: {{kind: {kind}, name: {role}.sternpost}}\n    patch: |\n");
        text.extend(permissions.iter().map(rule));
    }
    text
}

fn rule(permission: &Permission) -> String {
    let comment = if permission.why.is_empty() { String::new() } else { format!("      # {}.\n", permission.why) };
    let fields: String = permission.fields().iter().map(|field| format!("          {field}\n")).collect();
    format!("{comment}      - op: add\n        path: /rules/-\n        value:\n{fields}")
}
