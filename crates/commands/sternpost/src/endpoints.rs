//! The pages that are served beside health and metrics.

use std::{
    collections::BTreeMap,
    future::ready,
    sync::{Arc, OnceLock},
};

use clap::ArgMatches;
use features::Features;
use jiff::Timestamp;
use serde_json::{Value, json};
use serving::{Page, Query, Routes};

use crate::{
    cli::Cli,
    descriptor::{Controller, Settings},
};

/// The controllers that run and their rules, once the server has told its release.
pub(crate) type InForce = Arc<OnceLock<(Vec<Controller>, Features)>>;

/// `possible` are the controllers that run in some release.
pub(crate) fn routes(possible: &[Controller], in_force: &InForce, settings: &Settings, cli: &Cli) -> Routes {
    let mut routes = Routes::default();
    possible.iter().for_each(|controller| (controller.pages)(settings, &mut routes));

    let mut configuration = json!({"sternpost": {"shadow": cli.shadow}});
    if let Some(scheduling) = &settings.scheduling {
        configuration["componentconfig"] = scheduling.to_public_json();
    }
    let (possible, settled) = (possible.to_vec(), in_force.clone());
    routes.add("/configz", move |_| {
        let (mut shown, controllers) = (configuration.clone(), settled.get().map_or(&possible, |(running, _)| running));
        shown["sternpost"]["controllers"] = controllers.iter().map(|controller| controller.name).collect();
        ready(Ok(Page::new("application/json", shown.to_string())))
    });

    let (component, flags) = (cli.component.name(), settings.flags.clone());
    routes.add("/flagz", move |query| ready(Ok(z_page(&query, component, "Flagz", json!({"flags": values(&flags)})))));

    let mut paths = [routes.paths(), vec!["/statusz"]].concat();
    paths.sort_unstable();
    let (started, settled) = (Timestamp::now(), in_force.clone());
    routes.add("/statusz", move |query| {
        let status = json!({
            "startTime": format!("{started:.0}"),
            "uptimeSeconds": Timestamp::now().duration_since(started).as_secs(),
            "binaryVersion": env!("CARGO_PKG_VERSION"),
            "emulationVersion": settled.get().map(|(_, features)| features.release().to_string()),
            "paths": paths,
        });
        ready(Ok(z_page(&query, component, "Statusz", status)))
    });
    routes
}

/// Every flag that is given or has a default. The server's address is left out, as it may hold a password.
fn values(flags: &ArgMatches) -> BTreeMap<String, String> {
    let known = crate::cli::command();
    let value = |flag: &clap::Arg| {
        let values = flags.try_get_raw(flag.get_id().as_str()).ok()??;
        Some((flag.get_long()?.to_owned(), Vec::from_iter(values.map(|it| it.to_string_lossy())).join(",")))
    };
    known.get_arguments().filter(|flag| flag.get_id() != "master").filter_map(value).collect()
}

/// Plain text for people, or the `config.k8s.io` object for a caller that accepts its kind.
fn z_page(query: &Query, component: &str, kind: &str, mut fields: Value) -> Page {
    if query.accepts("application/json") && query.accepts(&format!("as={kind}")) {
        fields["apiVersion"] = "config.k8s.io/v1beta1".into();
        fields["kind"] = kind.into();
        fields["metadata"] = json!({"name": component});
        return Page::new("application/json", fields.to_string());
    }
    let entries = fields.get("flags").unwrap_or(&fields).as_object().into_iter().flatten();
    let lines: String = entries.map(|(name, value)| format!("{name}={value}\n")).collect();
    Page::new("text/plain; charset=utf-8", format!("{component} {}\n\n{lines}", kind.to_lowercase()))
}
