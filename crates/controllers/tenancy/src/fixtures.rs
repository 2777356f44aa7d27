//! What the tests on the simulated cluster share.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use client::{WriteGate, lock};
use controller::Context;
use simulator::{Cluster, Faults, Interception};

pub(crate) const FAULTS: Faults = Faults {
    watch_lag: Duration::from_secs(3),
    latency: Duration::from_millis(200),
    failed_writes: 0.1,
    lost_replies: 0.1,
};

pub(crate) fn cluster() -> Cluster {
    Cluster::new(jiff::Timestamp::UNIX_EPOCH)
}

pub(crate) async fn seconds(count: u64) {
    tokio::time::sleep(Duration::from_secs(count)).await;
}

/// Notes a controller's requests as `METHOD URL`, and makes some fail.
#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<Traffic>>);

#[derive(Default)]
struct Traffic {
    requests: Vec<String>,
    rules: Vec<(String, Interception)>,
}

impl Network {
    pub(crate) fn context(&self, cluster: &Cluster, faults: Faults, seed: u64) -> Context {
        let traffic = self.0.clone();
        Context::new(cluster.intercepted_client(faults, seed, move |request| {
            let request =
                format!("{} {}?{}", request.method(), request.uri().path(), request.uri().query().unwrap_or(""));
            let Traffic { requests, rules } = &mut *lock(&traffic);
            let rule = rules.iter().find(|(pattern, _)| request.contains(pattern));
            requests.push(request);
            rule.map_or(Interception::Pass, |(_, interception)| *interception)
        }))
    }

    /// Applies to the requests that contain `pattern`.
    pub(crate) fn inject(&self, pattern: &str, interception: Interception) {
        lock(&self.0).rules.push((pattern.into(), interception));
    }

    pub(crate) fn heal(&self) {
        lock(&self.0).rules.clear();
    }

    /// The requests since the last call, without watches.
    pub(crate) fn take(&self) -> Vec<String> {
        let requests = std::mem::take(&mut lock(&self.0).requests);
        requests.into_iter().filter(|request| !request.contains("watch=")).collect()
    }
}

/// A shadow that sees each change before a controller on [`slow`] can answer it.
pub(crate) fn shadow(cluster: &Cluster) -> Context {
    Context::new(cluster.client()).for_controller(&WriteGate::shadow())
}

pub(crate) fn slow(cluster: &Cluster) -> Context {
    Context::new(cluster.faulty_client(Faults { latency: Duration::from_millis(50), ..Faults::default() }, 1))
}

/// The controller's shadow has seen the cluster agree with it, and nothing else.
pub(crate) fn assert_shadow_agreed(controller: &str) {
    let (metrics, label) = (metrics::encode(), format!(r#"controller="{controller}""#));
    let series =
        metrics.lines().filter(|line| line.contains("shadow") && line.contains(&label) && !line.ends_with(" 0"));
    let series: Vec<_> = series.collect();
    assert!(series.iter().any(|line| line.contains(r#""agreed""#)), "{series:?}");
    assert!(!series.iter().any(|line| line.contains("disagreed") || line.contains("overdue")), "{series:?}");
}
