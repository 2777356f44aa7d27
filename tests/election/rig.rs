use serde_json::{Value, json};
use testbed::{
    ControlPlane, Process, Proxy, When,
    objects::{self, Edit},
    paths,
};

use crate::support::{BINARY, scheduler_config};

/// Lease duration, renew deadline and retry period.
pub(crate) type Timings = [&'static str; 3];
/// Nothing expires and nobody polls, so only a watch can notice a release.
pub(crate) const GLACIAL: Timings = ["10m", "9m", "5m"];
/// Nothing expires, and the leader renews often.
pub(crate) const EAGER: Timings = ["10m", "9m", "200ms"];
/// Short enough to wait out. On a busy machine, the Lease may be lost early.
pub(crate) const BRISK: Timings = ["9s", "7s", "500ms"];

/// The node `a`, a namespace for Leases and pods, and a scheduler profile of the same name.
pub(crate) struct Scene<'a> {
    pub(crate) plane: &'a ControlPlane,
    pub(crate) name: &'static str,
}

pub(crate) struct Replica {
    pub(crate) process: Process,
    pub(crate) proxy: Proxy,
}

impl<'a> Scene<'a> {
    pub(crate) async fn new(plane: &'a ControlPlane, name: &'static str) -> Self {
        plane.api().create_namespace(name).await;
        plane.api().create(paths::NODES, objects::node("a")).await;
        Self { plane, name }
    }

    pub(crate) async fn scheduler(&self, timings: Timings) -> Replica {
        self.replica(Proxy::start(self.plane).await, timings, &[])
    }

    pub(crate) fn replica(&self, proxy: Proxy, timings: Timings, flags: &[&str]) -> Replica {
        self.replica_with_profiles(proxy, timings, flags, &[self.name])
    }

    pub(crate) fn replica_with_profiles(
        &self,
        proxy: Proxy,
        timings: Timings,
        flags: &[&str],
        names: &[&str],
    ) -> Replica {
        let profiles = Vec::from_iter(names.iter().map(|name| json!({"schedulerName": name})));
        let config = scheduler_config(self.plane.sandbox(), json!({"profiles": profiles}));
        let namespace = format!("--leader-elect-resource-namespace={}", self.name);
        let process = sternpost(&proxy, timings, &[&[&*config, &namespace], flags].concat());
        Replica { process, proxy }
    }

    pub(crate) fn lease_path(&self) -> String {
        paths::lease(self.name, &format!("sternpost-{}", self.name))
    }

    pub(crate) async fn lease(&self) -> Value {
        self.plane.api().get(&self.lease_path()).await
    }

    pub(crate) async fn add_pod(&self, name: &str) {
        let pod = objects::pod(name).with(json!({"spec": {"schedulerName": self.name}}));
        self.plane.api().create(&paths::pods(self.name), pod).await;
    }

    pub(crate) async fn place(&self, name: &str) {
        self.add_pod(name).await;
        self.plane.api().until_bound(self.name, name).await;
    }
}

impl Replica {
    pub(crate) async fn leading(self) -> Self {
        self.process.until_logged("leading").await;
        self
    }

    pub(crate) async fn standing_by(self) -> Self {
        self.proxy.until_watching(&When::watch("*/leases")).await;
        self
    }

    pub(crate) fn bindings(&self) -> usize {
        self.proxy.count(&When::post("*/binding"))
    }
}

pub(crate) fn sternpost(proxy: &Proxy, timings: Timings, flags: &[&str]) -> Process {
    let common = ["--controllers=scheduler", "--secure-port=0", &proxy.kubeconfig_flag()];
    let timings = timing_flags(timings);
    let all = common.into_iter().chain(timings.iter().map(String::as_str)).chain(flags.iter().copied());
    Process::run(BINARY, all)
}

pub(crate) fn timing_flags([lease, renew, retry]: Timings) -> [String; 3] {
    [("lease-duration", lease), ("renew-deadline", renew), ("retry-period", retry)]
        .map(|(name, value)| format!("--leader-elect-{name}={value}"))
}

pub(crate) fn holder(lease: &Value) -> &str {
    objects::text(&lease["spec"]["holderIdentity"])
}
