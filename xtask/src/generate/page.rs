//! The manual's page of controllers, flags, metrics and permissions.

use super::table::{Controller, Flag, Metric, Permission, StockDefault};

const HEAD: &str = "# Controllers

<!-- Written by `cargo xtask generate`. -->

Any controller runs when `--controllers` names it. Each has a component in `deploy/components`, which grants the
permissions below; a shadow needs only those that read. [Running](running.md) explains Leases and service accounts.

| Name | Alias | In the manager's `*` | In sternpost's own `*` | Lease | Service account |
|---|---|---|---|---|---|
";

pub(super) fn render(controllers: &[Controller]) -> String {
    HEAD.to_owned() + &controllers.iter().map(row).chain(controllers.iter().map(section)).collect::<String>()
}

fn row(Controller { name, alias, selected_by, stock_default, leases, service_account, .. }: &Controller) -> String {
    let also_in = match &**selected_by {
        "wildcard" => "Yes",
        "shadow" => "For a bare `--shadow`",
        _ => "",
    };
    let in_stock = match stock_default {
        StockDefault::On => "Yes".into(),
        StockDefault::Off => String::new(),
        StockDefault::Gated(gate) => format!("With `{gate}`"),
    };
    let lease = leases.first().map_or("By profile".into(), |lease| code(lease));
    let [alias, account] = [alias, service_account].map(|it| it.as_deref().map(code).unwrap_or_default());
    format!("| `{name}` | {alias} | {in_stock} | {also_in} | {lease} | {account} |\n")
}

fn section(controller: &Controller) -> String {
    let mut text = format!("\n## {}\n", controller.title);
    if !controller.flags.is_empty() {
        text += "\n| Flag | Default | Meaning |\n|---|---|---|\n";
    }
    for Flag { name, default, help } in &controller.flags {
        text += &format!("| `--{name}` | {} | {help} |\n", default.as_deref().unwrap_or_default());
    }
    if !controller.metrics.is_empty() {
        text += "\n| Metric | Labels | Meaning |\n|---|---|---|\n";
    }
    for Metric { name, labels, help } in &controller.metrics {
        let labels = if labels.is_empty() { String::new() } else { code(&labels.join(" ")) };
        text += &format!("| `{name}` | {labels} | {help} |\n");
    }
    text + "\n| Resources | Verbs |\n|---|---|\n" + &controller.permissions().iter().map(permission).collect::<String>()
}

fn permission(Permission { in_kube_system, group, resources, names, verbs, .. }: &Permission) -> String {
    let group = group.as_deref().filter(|group| !group.is_empty()).map(|group| format!(" of `{group}`"));
    let names = (!names.is_empty()).then(|| format!(" named {}", code(names)));
    let place = in_kube_system.then(|| " in `kube-system`".to_owned());
    let detail: String = [group, names, place].into_iter().flatten().collect();
    format!("| {}{detail} | {} |\n", code(resources), verbs.replace(' ', ", "))
}

fn code(items: &str) -> String {
    format!("`{}`", items.replace(' ', "`, `"))
}
