//! The pages that are served beside health and metrics.

use std::{
    future::ready,
    sync::{Arc, Mutex},
};

use client::lock;
use features::Features;
use serde_json::{Value, json};
use serving::{Page, Routes};

use crate::{
    cli::Cli,
    descriptor::{Controller, Settings},
};

/// What the pages say of the controllers and the rules, which is settled only once the server has told its release.
#[derive(Clone)]
pub(crate) struct InForce(Arc<Mutex<Value>>);

impl InForce {
    pub(crate) fn set(&self, selected: &[Controller], features: Features) {
        let shown = &mut lock(&self.0)["sternpost"];
        shown["controllers"] = names(selected);
        shown["release"] = features.release().to_string().into();
    }
}

fn names(controllers: &[Controller]) -> Value {
    controllers.iter().map(|controller| controller.name).collect()
}

pub(crate) fn routes(selected: &[Controller], settings: &Settings, cli: &Cli) -> (Routes, InForce) {
    let mut shown = json!({"sternpost": {"controllers": names(selected), "shadow": cli.shadow}});
    if let Some(configuration) = &settings.scheduling {
        shown["componentconfig"] = configuration.to_public_json();
    }
    let (mut routes, in_force) = (Routes::default(), InForce(Arc::new(Mutex::new(shown))));
    let shown = in_force.0.clone();
    routes.add("/configz", move |_| ready(Ok(Page::new("application/json", lock(&shown).to_string()))));
    selected.iter().for_each(|controller| (controller.pages)(settings, &mut routes));
    (routes, in_force)
}
