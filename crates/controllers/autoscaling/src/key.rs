//! An autoscaler in the workqueue.

use std::fmt;

use controller::{Flow, ObjectKey};
use ownership::group_of;

use crate::record::Autoscaler;

/// Autoscalers that need the same APIs share a pool of workers, so an API that hangs delays no others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) object: ObjectKey,
    pool: Flow,
}

impl From<&Autoscaler> for Key {
    fn from(Autoscaler { meta, spec, .. }: &Autoscaler) -> Self {
        let needs = |kinds: &[&str]| spec.metrics.iter().any(|metric| kinds.contains(&&*metric.kind));
        let metrics_apis =
            [needs(&["Resource", "ContainerResource"]), needs(&["Pods", "Object"]), needs(&["External"])];
        let target = &spec.scale_target_ref;
        Self { object: meta.into(), pool: Flow::of((metrics_apis, group_of(&target.api_version), &target.kind)) }
    }
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        self.object.flow()
    }

    fn pool(&self) -> Flow {
        self.pool
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}
