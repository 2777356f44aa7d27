//! A metric from which an alert can tell that no replica is in a position to run a controller.

use std::{sync::LazyLock, time::Instant};

use informer::Context;
use metrics::{Gauges, Probe, ScrapeHook};

use crate::descriptor::Controller;

static LEADING: LazyLock<Gauges<1>> = LazyLock::new(|| {
    let help = "1 while this replica leads the controller and its caches are full, else 0";
    metrics::gauges("sternpost_controller_leading", help, ["controller"])
});

/// The Lease alone does not tell: a controller that shares one may lack a permission, or have given way to a replica.
pub(crate) fn report(controller: Controller, context: &Context) -> ScrapeHook {
    let (gauge, gate, is_alone) =
        (LEADING.with([controller.name]), context.client().gate().clone(), context.is_alone());
    ScrapeHook::new(move || {
        let is_leading = gate.is_open()
            && is_alone.as_ref().is_none_or(|is_alone| *is_alone.borrow() == Some(true))
            && Probe::Ready.run(Instant::now()).iter().any(|it| it.name == controller.probe && it.outcome.is_ok());
        gauge.set(is_leading.into());
    })
}
