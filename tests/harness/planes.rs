//! The shared control planes. Each starts when a scenario finds none idle, and serves one scenario at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use serde_json::json;
use testbed::{Baseline, Builder, ControlPlane};
use tokio::runtime::Runtime;

pub(crate) const MIGRATION_GATES: &str = "StorageVersionMigrator=true,StorageVersionAPI=true";

/// What a control plane serves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Apis {
    /// The alpha APIs of storage migration too. Its `audit-log-path` records everyone outside `system:masters`.
    Migration,
    Default,
}

impl Apis {
    pub(crate) fn builder(self) -> Builder {
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}]});
        match self {
            Self::Default => ControlPlane::builder(),
            Self::Migration => ControlPlane::builder()
                .feature_gates(MIGRATION_GATES)
                .runtime_config("storagemigration.k8s.io/v1alpha1=true,internal.apiserver.k8s.io/v1alpha1=true")
                .file("audit-policy-file", policy.to_string())
                .file("audit-log-path", ""),
        }
    }
}

pub(super) struct SharedPlane {
    pub(super) plane: ControlPlane,
    apis: Apis,
    baseline: Baseline,
    /// Its clients' connections live here, whichever thread has it.
    runtime: Runtime,
}

impl SharedPlane {
    fn start(apis: Apis) -> Self {
        let runtime = super::runner::runtime();
        let plane = runtime.block_on(apis.builder().start());
        Self { baseline: runtime.block_on(plane.baseline()), plane, apis, runtime }
    }

    fn reset(&self) -> bool {
        if let Some(log) = self.plane.flag("audit-log-path") {
            // The server appends, so it goes on at the new end.
            std::fs::write(log, "").unwrap();
        }
        catch_unwind(AssertUnwindSafe(|| self.runtime.block_on(self.plane.reset(&self.baseline)))).is_ok()
    }
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<SharedPlane>>);

impl Pool {
    /// An empty control plane. Scenarios come in order of their APIs, so an idle one with others is of no more use.
    pub(super) fn take(&self, apis: Apis) -> SharedPlane {
        let idle = self.0.lock().unwrap().pop();
        idle.filter(|idle| idle.apis == apis && idle.reset()).unwrap_or_else(|| SharedPlane::start(apis))
    }

    pub(super) fn give_back(&self, plane: SharedPlane) {
        self.0.lock().unwrap().push(plane);
    }
}
