//! The pages that are served beside health and metrics.

use std::future::ready;

use serde_json::json;
use serving::{Page, Routes};

use crate::{cli::Cli, selection::Controller};

pub(crate) fn routes(cli: &Cli, selected: &[Controller], scheduling: Option<&scheduler::Configuration>) -> Routes {
    let controllers: Vec<_> = selected.iter().map(ToString::to_string).collect();
    let mut settings = json!({"sternpost": {"controllers": controllers, "shadow": cli.shadow}});
    if let Some(configuration) = scheduling {
        settings["componentconfig"] = configuration.to_public_json();
    }
    let mut routes = Routes::default();
    routes.add("/configz", move |_| ready(Ok(Page::new("application/json", settings.to_string()))));
    if selected.contains(&Controller::GarbageCollector) {
        let viewer = cli.garbage_collector.viewer.clone();
        routes.add("/debug/controllers/garbage-collector-controller/graph", move |query| {
            let viewer = viewer.clone();
            async move { Ok(Page::new("text/vnd.graphviz", viewer.dot(query.all("uid")).await?)) }
        });
    }
    routes
}
