//! The pages that are served beside health and metrics.

use std::future::ready;

use serde_json::json;
use serving::{Page, Routes};

use crate::descriptor::{Controller, Settings};

pub(crate) fn routes(selected: &[Controller], settings: &Settings, shadow: bool) -> Routes {
    let controllers: Vec<_> = selected.iter().map(|controller| controller.name).collect();
    let mut shown = json!({"sternpost": {"controllers": controllers, "shadow": shadow}});
    if let Some(configuration) = &settings.scheduling {
        shown["componentconfig"] = configuration.to_public_json();
    }
    let mut routes = Routes::default();
    routes.add("/configz", move |_| ready(Ok(Page::new("application/json", shown.to_string()))));
    selected.iter().for_each(|controller| (controller.pages)(settings, &mut routes));
    routes
}
