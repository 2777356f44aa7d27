//! The table of controllers as JSON, from which `cargo xtask generate` writes manifests and tables. It is no interface.

use std::io::Write;

use serde_json::{Value, json};

use crate::{CONTROLLERS, descriptor::Controller};

pub(crate) fn print() -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", Value::from_iter(CONTROLLERS.iter().map(describe)))?)
}

fn describe(controller: Controller) -> Value {
    let shares_its_lease = CONTROLLERS.iter().any(|it| it != controller && it.lease_group == controller.lease_group);
    let own_lease = shares_its_lease.then(|| election::own_lease_name(controller.name));
    let command = (controller.flags)(clap::Command::new("sternpost"));
    let flags = command.get_arguments().filter(|flag| !flag.is_hide_set()).map(|flag| {
        let default = flag.get_default_values().first().map(|value| value.to_string_lossy());
        json!({"name": flag.get_long(), "default": default, "help": flag.get_help().map(ToString::to_string)})
    });
    let metrics = metrics::registered_by(controller.metrics).into_iter();
    let metrics = metrics.map(|metric| json!({"name": metric.name, "labels": metric.labels, "help": metric.help}));
    json!({
        "name": controller.name,
        "alias": controller.alias,
        "title": controller.title,
        "component": controller.component.0,
        "comment": controller.component.1,
        "selectedBy": controller.selected_by,
        "stockDefault": controller.stock_default,
        "metrics": Vec::from_iter(metrics),
        "leases": Vec::from_iter(controller.lease().into_iter().chain(own_lease)),
        "serviceAccount": controller.service_account,
        "permissions": controller.permissions,
        "flags": Vec::from_iter(flags),
    })
}
