//! The Helm chart's table of controllers, from which its templates make the roles.

use super::table::Controller;

pub(super) fn render(controllers: &[Controller]) -> String {
    let mut text =
        String::from("# Each controller's rules, by the role that they go in.\n# Written by `cargo xtask generate`.\n");
    for controller in controllers {
        text += &format!("{}:\n", controller.name);
        text.extend(controller.alias.iter().map(|alias| format!("  alias: {alias}\n")));
        if controller.selected_by != "nameOnly" {
            text += "  inBareShadow: true\n";
        }
        for (role, kind, permissions) in controller.roles() {
            text += &format!("  {role}{kind}:\n");
            text.extend(permissions.iter().map(|it| format!("    - {{{}}}\n", it.fields().join(", "))));
        }
    }
    text
}
